# ResNet-18 with the ImageNet weights of timm/resnet18.a1_in1k, fetched once into the user's cache.
# Noise stands in for data until --inputs and --calibration name folders of photos.
model: ../resnet18/model.onnxtxt
weights:
  url: https://huggingface.co/timm/resnet18.a1_in1k/resolve/main/model.safetensors
  sha256: 80c49dee3da4822c009c5a7fe591e9223c5a2cfcf95a4067ca4dfb5a7b89c612
calibration: {seed: 2, samples: 10}
inputs: {seed: 3, samples: 8}
preprocess: {resize: 256, crop: 224, divide: 255, mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225]}
