# partial-equality with PyTorch's bug put back: qconfigs are compared by identity, so the pair stays unfused.
model: ../partial-equality/model.onnxtxt
weights: {seed: 1}
calibration: {seed: 2, samples: 256}
inputs: {seed: 3, samples: 256}
backend: exact
qconfig:
  global: null
  op_type:
    Linear: fbgemm
    Relu:
      activation: {observer: histogram, dtype: uint8, bits: 7}
      weight: {observer: minmax, dtype: int8, bits: 8, symmetric: true, per_channel: true}
inject: qconfig-identity
expect:
  fused: {LinearReLU: 0}
  findings: [fusion-missed@relu]
