"""What the modules of this folder share: their command line, and the files of a model's folder."""

import json
import sys
import traceback
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from support.literal import Arrays


@dataclass(frozen=True)
class Source:
    folder: Path
    exporter: str  # "script" or "dynamo"

    @property
    def model(self) -> Path:
        return self.folder / f"{self.exporter}.onnx"

    def data(self, name: str) -> Arrays:
        return dict(np.load(self.folder / f"{name}.npz"))

    def calibration_samples(self) -> list[Arrays]:
        return [{"image": image[None]} for image in self.data("calibration")["image"]]


Recipe = Callable[[Source, Path], None]


def serve(recipes: Mapping[str, Recipe]) -> None:
    """A job is [recipe, folder, exporter, target] in JSON. One that fails leaves TARGET.error instead."""
    for job in sys.argv[1:]:
        recipe, folder, exporter, target = json.loads(job)
        unfinished = Path(target).with_suffix(".unfinished.onnx")
        try:
            recipes[recipe](Source(Path(folder), exporter), unfinished)
            unfinished.rename(target)
        except Exception:
            Path(f"{target}.error").write_text(traceback.format_exc())
