# conv-bn-fold with PyTorch's bug put back: the Conv that had no bias loses the folded one.
model: ../conv-bn-fold/model.onnxtxt
weights: {seed: 1}
calibration: {seed: 2, samples: 64}
inputs: {seed: 3, samples: 32}
inject: drop-folded-bias@unbiased.conv
expect:
  findings: [bias-mismatch@unbiased.conv]
