# A decoder with 4-bit weights in blocks. It reads 12 tokens, and then decodes 3 from its cache.
model: model.onnxtxt
candidate: int4.onnxtxt
weights: {seed: 1}
inputs: {seed: 2, samples: 8, dims: {S: 12, T: 12}, range: {ids: [0, 95], mask: [1, 1]}}
decode: 3
