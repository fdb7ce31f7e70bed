format: 1
model: model.onnxtxt
weights: {seed: 1}
inputs: {seed: 3, samples: 4, dims: {H: 4}, range: {image: [-2, 2]}}
labels: labels.txt
candidate: candidate.onnx
recorded: recorded.h5
backend: exact
keep: all
