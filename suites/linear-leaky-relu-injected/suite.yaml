# linear-leaky-relu with a fault of our own making: the fused node loses its slope.
model: ../linear-leaky-relu/model.onnxtxt
weights: {seed: 1}
calibration: {seed: 2, samples: 64}
inputs: {seed: 3, samples: 32}
backend: onednn
inject: drop-leaky-slope@normed.leaky
expect:
  fused: {LinearLeakyReLU: 2}
  findings: [activation-changed@normed.leaky]
