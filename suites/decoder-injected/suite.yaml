# The decoder with the wrong kind of rotary pairs in one layer, a common mistake of converters.
model: ../decoder/model.onnxtxt
candidate: int4.onnxtxt
weights: {seed: 1}
inputs: {seed: 2, samples: 8, dims: {S: 12, T: 12}, range: {ids: [0, 95], mask: [1, 1]}}
decode: 3
expect:
  findings: [attribute-changed]
