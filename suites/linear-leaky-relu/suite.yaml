# On `onednn`, Linear + [BatchNorm] + LeakyReLU is one int8 primitive; on `exact` the LeakyReLU stays apart.
# PyTorch added this fusion as a feature (pytorch#88668). It was no bug there.
model: model.onnxtxt
weights: {seed: 1}
calibration: {seed: 2, samples: 64}
inputs: {seed: 3, samples: 32}
backend: onednn
expect:
  findings: []
