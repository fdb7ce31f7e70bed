"""Small networks of the kinds that users bring, with weights and statistics far from their defaults."""

import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

SAMPLES, CALIBRATION_SAMPLES = 8, 48
VOCABULARY, TOKENS, WIDTH, HEADS = 50, 10, 24, 3


def block(
    inputs: int, outputs: int, size: int, *after: nn.Module, stride: int = 1, groups: int = 1
) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, size, stride, size // 2, groups=groups, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs, eps=1e-3), *after)


class Residual(nn.Module):
    def __init__(
        self, body: nn.Module, shortcut: nn.Module | None = None, after: nn.Module | None = None
    ) -> None:
        super().__init__()
        self.body, self.shortcut, self.after = body, shortcut or nn.Identity(), after or nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.after(self.body(x) + self.shortcut(x))
        return y


class Excite(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.gate = nn.Sequential(
            nn.AdaptiveAvgPool2d(1),
            nn.Conv2d(channels, 8, 1),
            nn.ReLU(),
            nn.Conv2d(8, channels, 1),
            nn.Hardsigmoid(),
        )

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = x * self.gate(x)
        return y


def resnet() -> nn.Module:
    return nn.Sequential(
        block(3, 8, 3, nn.ReLU()),
        nn.MaxPool2d(3, 2, 1),
        Residual(nn.Sequential(block(8, 8, 3, nn.ReLU()), block(8, 8, 3)), after=nn.ReLU()),
        Residual(
            nn.Sequential(block(8, 16, 3, nn.ReLU(), stride=2), block(16, 16, 3)),
            block(8, 16, 1, stride=2),
            nn.ReLU(),
        ),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(16, 10),
    )


def mobilenet() -> nn.Module:
    return nn.Sequential(
        block(3, 8, 3, nn.Hardswish(), stride=2),
        Residual(
            nn.Sequential(
                block(8, 16, 1, nn.ReLU6()), block(16, 16, 3, nn.ReLU6(), groups=16), block(16, 8, 1)
            )
        ),
        block(8, 16, 1, nn.SiLU()),
        block(16, 16, 5, nn.Hardswish(), stride=2, groups=16),
        Excite(16),
        block(16, 16, 1),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(16, 16),
        nn.Hardswish(),
        nn.Linear(16, 10),
    )


def mlp() -> nn.Module:
    return nn.Sequential(
        *(nn.Linear(20, 32), nn.BatchNorm1d(32), nn.ReLU()),
        *(nn.Linear(32, 32), nn.LeakyReLU(0.1)),
        *(nn.Linear(32, 32), nn.ReLU()),
        *(nn.Linear(32, 32, bias=False), nn.Tanh()),
        *(nn.Linear(32, 6), nn.Softmax(-1)),
    )


class UNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.first = block(3, 8, 3, nn.LeakyReLU(0.2))
        self.second = nn.Sequential(nn.MaxPool2d(2), block(8, 8, 3, nn.ReLU()))
        self.bottom = nn.Sequential(
            nn.AvgPool2d(2), block(8, 8, 3, nn.ReLU()), nn.ConvTranspose2d(8, 8, 2, 2)
        )
        self.rise = nn.Sequential(block(16, 8, 3, nn.ReLU()), nn.Upsample(size=16, mode="bilinear"))
        self.head = nn.Sequential(nn.Conv2d(16, 8, 3, padding=1), nn.ReLU(), nn.Conv2d(8, 2, 1), nn.Sigmoid())

    def forward(self, x: Tensor) -> Tensor:
        first = self.first(x)
        second = self.second(first)
        risen = self.rise(torch.cat([second, self.bottom(second)], 1))
        y: Tensor = self.head(torch.cat([risen, first], 1))
        return y


class Detector(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.stages = nn.ModuleList(
            [block(3, 8, 3, nn.ReLU(), stride=2), block(8, 8, 3, nn.ReLU(), stride=2)]
        )
        self.scores = nn.ModuleList(nn.Conv2d(8, 8, 3, padding=1) for _ in range(2))
        self.boxes = nn.ModuleList(nn.Conv2d(8, 8, 3, padding=1) for _ in range(2))

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        scores, boxes = [], []
        for stage, score, box in zip(self.stages, self.scores, self.boxes, strict=True):
            x = stage(x)
            scores.append(score(x).permute(0, 2, 3, 1).reshape(x.shape[0], -1, 2))
            boxes.append(box(x).permute(0, 2, 3, 1).reshape(x.shape[0], -1, 4))
        found = torch.cat(boxes, 1)
        return torch.cat(scores, 1).softmax(2), torch.cat(
            [found[..., :2] * 0.1 + 0.5, (found[..., 2:] * 0.2).exp()], 2
        )


class EncoderLayer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.query, self.key, self.value, self.out = (nn.Linear(WIDTH, WIDTH) for _ in range(4))
        self.feed = nn.Sequential(nn.Linear(WIDTH, 2 * WIDTH), nn.GELU(), nn.Linear(2 * WIDTH, WIDTH))
        self.first, self.second = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        query, key, value = (
            layer(x).reshape(x.shape[0], TOKENS, HEADS, -1).transpose(1, 2)
            for layer in (self.query, self.key, self.value)
        )
        weights = functional.softmax(query @ key.transpose(2, 3) / (WIDTH / HEADS) ** 0.5 + mask, -1)
        x = self.first(x + self.out((weights @ value).transpose(1, 2).reshape(x.shape[0], TOKENS, WIDTH)))
        y: Tensor = self.second(x + self.feed(x))
        return y


class Encoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.words, self.norm = nn.Embedding(VOCABULARY, WIDTH), nn.LayerNorm(WIDTH)
        self.places = nn.Parameter(torch.randn(TOKENS, WIDTH) / 2)
        self.layers = nn.ModuleList(EncoderLayer() for _ in range(2))

    def forward(self, ids: Tensor, mask: Tensor) -> Tensor:
        x: Tensor = self.norm(self.words(ids) + self.places)
        # A mask that an 8-bit range can hold; one of -10000 ruins a statically quantized model.
        bias = (1 - mask[:, None, None, :].float()) * -20
        for layer in self.layers:
            x = layer(x, bias)
        return x


def images(count: int) -> dict[str, Tensor]:
    coarse = functional.interpolate(torch.randn(count, 3, 3, 3), size=16, mode="bilinear")
    return {"image": coarse + torch.randn(count, 3, 16, 16) / 2 + 0.3}


def features(count: int) -> dict[str, Tensor]:
    return {"features": torch.randn(count, 20) + 0.3}


def sentences(count: int) -> dict[str, Tensor]:
    mask = (torch.arange(TOKENS) < torch.randint(4, TOKENS + 1, (count, 1))).long()
    return {"ids": torch.randint(1, VOCABULARY, (count, TOKENS)) * mask, "mask": mask}


ARCHITECTURES: dict[str, tuple[Callable[[], nn.Module], Callable[[int], dict[str, Tensor]]]] = {
    "resnet": (resnet, images),
    "mobilenet": (mobilenet, images),
    "unet": (UNet, images),
    "mlp": (mlp, features),
    "detector": (Detector, images),
    "encoder": (Encoder, sentences),
}


def make_lifelike(network: nn.Module, samples: dict[str, Tensor]) -> None:
    """Weights that keep the signal's size, biases that matter, and the statistics of real activations."""
    for module in network.modules():
        if isinstance(module, nn.Conv2d | nn.ConvTranspose2d | nn.Linear):
            nn.init.normal_(module.weight, 0, 1.2 / module.weight[0].numel() ** 0.5)
        elif isinstance(module, nn.BatchNorm1d | nn.BatchNorm2d | nn.LayerNorm):
            nn.init.uniform_(module.weight, 0.6, 1.9)
        else:
            continue
        if module.bias is not None:
            nn.init.normal_(module.bias, 0.1, 0.4)
        if isinstance(module, nn.BatchNorm1d | nn.BatchNorm2d):
            module.momentum = 1
    with torch.no_grad():
        network.train()(*samples.values())
    network.eval()


def export(name: str, folder: Path, seed: int, *, dynamo: bool) -> None:
    """Writes model.onnx, inputs.npz and calibration.npz. The older exporter leaves BatchNorm unfused."""
    torch.set_num_threads(1)
    torch.manual_seed(seed)
    build, draw = ARCHITECTURES[name]
    network, calibration, inputs = build(), draw(CALIBRATION_SAMPLES), draw(SAMPLES)
    make_lifelike(network, calibration)
    for file, arrays in (("calibration.npz", calibration), ("inputs.npz", inputs)):
        np.savez(folder / file, allow_pickle=False, **{key: array.numpy() for key, array in arrays.items()})
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            network,
            tuple(inputs.values()),
            folder / "model.onnx",
            input_names=list(inputs),
            dynamic_axes=None if dynamo else {key: {0: "batch"} for key in inputs},
            dynamic_shapes=[{0: "batch"}] * len(inputs) if dynamo else None,
            opset_version=18 if dynamo else 17,
            do_constant_folding=name == "encoder",
            dynamo=dynamo,
            external_data=False,
            verbose=False,
        )
