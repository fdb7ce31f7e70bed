# observer-removal with a fault of our own making: the observer of a value with two readers sees no data.
model: ../observer-removal/model.onnxtxt
weights: {seed: 1}
calibration: {seed: 2, samples: 64}
inputs: {seed: 3, samples: 32}
inject: skip-observer@stem
expect:
  findings: [uncalibrated@stem]
