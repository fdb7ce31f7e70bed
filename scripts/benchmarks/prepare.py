"""Writes the files that scripts/benchmark measures on. Each step is a process of its own.

Usage: prepare.py job FOLDER CALIBRATION SAMPLES [PHOTOS]
       prepare.py tenfold|candidate|resnet50 FOLDER
"""

import itertools
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
import torchvision
from PIL import Image
from torchvision.transforms import functional

SIDE = 224
MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]


def photos(folder: Path) -> Iterator[torch.Tensor]:
    paths = sorted(path for path in folder.rglob("*") if path.suffix.lower() in (".jpg", ".jpeg", ".png"))
    if not paths:
        sys.exit(f"{folder}: there is no JPEG or PNG file in this folder")
    for path in itertools.cycle(paths):
        with Image.open(path) as image:
            square = functional.center_crop(functional.resize(image.convert("RGB"), 256), SIDE)
        yield functional.normalize(functional.to_tensor(square), MEAN, STD)


def seeded_images() -> Iterator[torch.Tensor]:
    """Noise at several scales, so that neighbouring pixels are alike, as in a photo."""
    generator = torch.Generator().manual_seed(1)
    while True:
        layers = [torch.randn(1, 3, side, side, generator=generator) for side in (4, 14, 56, SIDE)]
        enlarged = [torch.nn.functional.interpolate(layer, SIDE, mode="bilinear") for layer in layers]
        yield torch.cat(enlarged).sum(0) / 2


def take(images: Iterator[torch.Tensor], count: int) -> torch.Tensor:
    return torch.stack(list(itertools.islice(images, count)))


def seeded_network(name: str, images: torch.Tensor) -> torch.nn.Module:
    """Untrained, with BatchNorms that are far from the identity and fit these images."""
    torch.manual_seed(1)
    network: torch.nn.Module = torchvision.models.get_model(name)
    for norm in network.modules():
        if isinstance(norm, torch.nn.BatchNorm2d):
            norm.momentum = None  # a plain mean over the batches
            norm.weight.copy_(0.5 + torch.rand_like(norm.weight))
            norm.bias.copy_(torch.randn_like(norm.bias) / 5)
    for batch in images.split(8):
        network(batch)
    return network.eval()


def export(network: torch.nn.Module, path: Path) -> None:
    """Leaves the BatchNorms unfused: folding them is part of every tool's job."""
    torch.onnx.export(
        network,
        (torch.zeros(1, 3, SIDE, SIDE),),
        path,
        input_names=["image"],
        output_names=["logits"],
        dynamic_axes={"image": {0: "N"}, "logits": {0: "N"}},
        opset_version=17,
        do_constant_folding=False,
        dynamo=False,
    )


def job(folder: Path, calibration_count: str, count: str, photo_folder: str | None = None) -> None:
    images = photos(Path(photo_folder)) if photo_folder else seeded_images()
    calibration = take(images, int(calibration_count))
    np.save(folder / "calibration.npy", calibration.numpy())
    np.save(folder / "inputs.npy", take(images, int(count)).numpy())
    network = seeded_network("resnet18", calibration)
    torch.save(network.state_dict(), folder / "resnet18.pt")
    export(network, folder / "resnet18.onnx")


def tenfold(folder: Path) -> None:
    np.save(folder / "inputs-tenfold.npy", np.tile(np.load(folder / "inputs.npy"), (10, 1, 1, 1)))


def candidate(folder: Path) -> None:
    from peers import quantize_with_onnxruntime

    quantize_with_onnxruntime(folder, folder / "candidate-float.onnx", folder / "candidate.onnx")


def resnet50(folder: Path) -> None:
    images = torch.from_numpy(np.load(folder / "calibration.npy")[:8])
    export(seeded_network("resnet50", images), folder / "resnet50.onnx")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    torch.set_grad_enabled(False)
    if sys.argv[1] == "job":
        job(Path(sys.argv[2]), *sys.argv[3:])
    else:
        {"tenfold": tenfold, "candidate": candidate, "resnet50": resnet50}[sys.argv[1]](Path(sys.argv[2]))
