# No observer survives convert, and every reader of an observed value sees the dequantized one.
# PyTorch reworked how observers are removed in a refactor (pytorch#30360). It was no bug there.
model: model.onnxtxt
weights: {seed: 1}
calibration: {seed: 2, samples: 64}
inputs: {seed: 3, samples: 32}
expect:
  findings: []
