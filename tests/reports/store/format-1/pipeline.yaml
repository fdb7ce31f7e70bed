format: 1
model: model.onnxtxt
weights: {seed: 1}
calibration: {seed: 2, samples: 32, dims: {H: 4}, range: {image: [-2, 2]}}
inputs: {seed: 3, samples: 4, dims: {H: 4}, range: {image: [-2, 2]}}
labels: labels.txt
qconfig:
  global: {activation: {observer: minmax, dtype: uint8, bits: 7}, weight: {per_channel: false, bits: 7}}
  op_type: {GlobalAveragePool: default}
  name: {"*.flatten": null}
backend: exact
inject: drop-folded-bias@bn
leaf: head
keep: all
expect:
  fused: {ConvReLU: 1}
  findings: [bias-mismatch@relu]
  min_sqnr_db: 3
  max_abs_error: {/head/scores: 2}
  min_agreement: 25
  max_top1_drop: 75
