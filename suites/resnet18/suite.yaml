# The full ResNet-18, float against int8, with seeded weights and data: it needs no download.
model: model.onnxtxt
weights: {seed: 1}
calibration: {seed: 2, samples: 10}
inputs: {seed: 3, samples: 8}
expect:
  max_abs_error: 2
  min_sqnr_db: 22
