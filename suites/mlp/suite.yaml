# Gemm and MatMul + Add with BatchNorm, Relu and LeakyRelu. The weights are square, so that a transposed
# one still runs.
model: model.onnxtxt
weights: {seed: 1}
calibration: {seed: 2, samples: 256}
inputs: {seed: 3, samples: 64}
expect:
  min_sqnr_db: 22
