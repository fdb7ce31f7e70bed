# Two qconfigs that are built separately and are equal must fuse.
# A real bug in PyTorch (pytorch#63384): qconfigs held functools.partial objects, which Python compares by
# identity, so equal qconfigs seemed to differ and fusion was refused with an error.
# The backend is `exact`, as fbgemm's 8-bit weights could saturate on some CPUs, which is not the subject here.
model: model.onnxtxt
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
expect:
  fused: {LinearReLU: 1}
  findings: []
