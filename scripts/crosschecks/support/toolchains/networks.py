"""The float models that the tools convert. Their folder is NAME.SEED, and may hold a link to photos."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional

from support import architectures
from support.toolchains.jobs import Source

WIDTH, HEADS, PATCHES = 32, 4, 16
SAMPLES, CALIBRATION_SAMPLES = 16, 64


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(WIDTH)
        self.qkv, self.out = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.feed = nn.Sequential(
            nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 2 * WIDTH), nn.GELU(), nn.Linear(2 * WIDTH, WIDTH)
        )

    def forward(self, x: Tensor) -> Tensor:
        heads = self.qkv(self.norm(x)).reshape(-1, PATCHES + 1, 3, HEADS, WIDTH // HEADS)
        heads = heads.permute(2, 0, 3, 1, 4)
        # Seeded weights give wider scores than trained ones, hence a smaller factor than the usual.
        weights = (heads[0] @ heads[1].transpose(2, 3) * 0.125).softmax(-1)
        x = x + self.out((weights @ heads[2]).transpose(1, 2).reshape(-1, PATCHES + 1, WIDTH))
        y: Tensor = x + self.feed(x)
        return y


class VisionTransformer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.patches = nn.Conv2d(3, WIDTH, 4, 4)
        self.token = nn.Parameter(torch.randn(1, 1, WIDTH) / 2)
        self.places = nn.Parameter(torch.randn(1, PATCHES + 1, WIDTH) / 2)
        self.blocks = nn.Sequential(Block(), Block(), nn.LayerNorm(WIDTH))
        self.head = nn.Linear(WIDTH, 10)

    def forward(self, x: Tensor) -> Tensor:
        x = self.patches(x).flatten(2).transpose(1, 2)
        x = torch.cat([self.token.expand(x.shape[0], -1, -1), x], 1) + self.places
        y: Tensor = self.head(self.blocks(x)[:, 0])
        return y


SEEDED: dict[str, Callable[[], nn.Module]] = {
    "resnet": architectures.resnet,
    "mobilenet": architectures.mobilenet,
    "vit": VisionTransformer,
    "detector": architectures.Detector,
}
# The name on the model hub, the side of an image, and what else timm needs to build it for that side.
TRAINED: dict[str, tuple[str, int, dict[str, Any]]] = {
    "mobilenetv3": ("mobilenetv3_small_100.lamb_in1k", 224, {}),
    "resnet18": ("resnet18.a1_in1k", 96, {}),
    "vittiny": ("vit_tiny_patch16_224.augreg_in21k_ft_in1k", 96, {"img_size": 96}),
}


def pictures(photos: Path, count: int, side: int) -> Tensor:
    """Without photos, noise that has as much contrast at every scale, as photos do."""
    if not photos.exists():
        sizes = (2, 4, 8, 16, 32, 64)
        layers = [torch.randn(count, 1, size, size) + torch.randn(count, 3, size, size) / 2 for size in sizes]
        resized = [functional.interpolate(layer, size=side, mode="bilinear") for layer in layers]
        return (torch.stack(resized).sum(0) / 2).clamp(-2, 2.4)
    files = sorted(photos.glob("*.jpg"))
    if len(files) < count:
        raise ValueError(f"{photos.resolve()} has {len(files)} .jpg files; {count} are needed")
    prepare = timm.data.create_transform(side)
    return torch.stack(
        [prepare(Image.open(files[i]).convert("RGB")) for i in torch.randperm(len(files))[:count]]
    )


def build(source: Source) -> nn.Module:
    name, seed = source.folder.name.split(".")
    torch.manual_seed(int(seed))
    if name in TRAINED:
        hub_name, side, options = TRAINED[name]
        network: nn.Module = timm.create_model(hub_name, pretrained=True, **options).eval()
        images = pictures(source.folder / "photos", CALIBRATION_SAMPLES + SAMPLES, side)
    else:
        network, images = SEEDED[name](), architectures.images(CALIBRATION_SAMPLES + SAMPLES)["image"]
        architectures.make_lifelike(network, {"image": images[SAMPLES:]})
    np.savez(source.folder / "inputs.npz", image=images[:SAMPLES].numpy())
    np.savez(source.folder / "calibration.npz", image=images[SAMPLES:].numpy())
    return network


def load(source: Source) -> nn.Module:
    network: nn.Module = torch.load(source.folder / "network.pt", weights_only=False)
    return network


def export(network: nn.Module, source: Source, target: Path, *, fold: bool = True) -> None:
    dynamo = source.exporter == "dynamo"
    torch.onnx.export(
        network,
        (torch.from_numpy(source.data("inputs")["image"][:2]),),
        target,
        input_names=["image"],
        output_names=["scores", "boxes"] if source.folder.name.startswith("detector") else ["logits"],
        dynamic_axes=None if dynamo else {"image": {0: "batch"}},
        dynamic_shapes=[{0: "batch"}] if dynamo else None,
        opset_version=18 if dynamo else 17,
        do_constant_folding=fold,
        dynamo=dynamo,
        external_data=False,
        verbose=False,
    )


def float_model(source: Source, target: Path) -> None:
    """One model keeps its BatchNorm nodes, for the tools to fold or to quantize."""
    if not (source.folder / "network.pt").exists():
        torch.save(build(source), source.folder / "network.pt")
    export(load(source), source, target, fold=not source.folder.name.startswith("resnet."))
