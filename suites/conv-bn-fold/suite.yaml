# Folding a BatchNorm must create the bias of a Conv that has none.
# A real bug in PyTorch (pytorch#27403): the folded bias was lost there. Its test passed all the same, because a
# fresh BatchNorm makes that bias zero. Such weights give `vacuous-check`; the seeded ones are far from them.
model: model.onnxtxt
weights: {seed: 1}
calibration: {seed: 2, samples: 64}
inputs: {seed: 3, samples: 32}
expect:
  fused: {Conv: 3}
  findings: []
