# BatchNorm folded into a ConvTranspose with as many inputs as outputs, skip connections through Concat,
# and operators whose qparams are shared (MaxPool, Resize) or fixed (Sigmoid).
model: model.onnxtxt
weights: {seed: 1}
calibration: {seed: 2, samples: 32}
inputs: {seed: 3, samples: 8}
expect:
  min_sqnr_db: 15
