"""Intel's NNCF."""

from functools import partial
from pathlib import Path
from typing import Any

import nncf
import onnx

from support.toolchains.jobs import Source, serve


def quantize(source: Source, target: Path, **options: Any) -> None:
    samples = source.calibration_samples()
    model = nncf.quantize(onnx.load(source.model), nncf.Dataset(samples), subset_size=len(samples), **options)
    onnx.save(model, target)


if __name__ == "__main__":
    serve({"nncf": quantize, "nncf-smooth": partial(quantize, model_type=nncf.ModelType.TRANSFORMER)})
