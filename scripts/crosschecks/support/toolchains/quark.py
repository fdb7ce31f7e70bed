"""AMD's Quark."""

import copy
from functools import partial
from pathlib import Path

from quark.onnx import ModelQuantizer
from quark.onnx.quantization.config import Config, get_default_config

from support.converters import Reader
from support.toolchains.jobs import Source, serve


def quantize(source: Source, target: Path, preset: str, *, equalize: bool) -> None:
    config = copy.deepcopy(get_default_config(preset))
    config.include_cle = equalize
    quantizer = ModelQuantizer(Config(global_quant_config=config))
    quantizer.quantize_model(str(source.model), str(target), Reader(source.data("calibration")))


if __name__ == "__main__":
    serve(
        {
            "quark-int8": partial(quantize, preset="A8W8", equalize=False),
            "quark-pow2": partial(quantize, preset="XINT8", equalize=False),
            "quark-equalized": partial(quantize, preset="A8W8", equalize=True),
        }
    )
