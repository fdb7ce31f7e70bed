# Depthwise, grouped and dilated convolutions, ReLU6, a gate, and a BatchNorm epsilon that is not the default.
model: model.onnxtxt
weights: {seed: 1}
calibration: {seed: 2, samples: 32}
inputs: {seed: 3, samples: 8}
expect:
  min_sqnr_db: 15
