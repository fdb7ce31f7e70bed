"""Microsoft's onnxconverter-common."""

from pathlib import Path

import onnx
from onnxconverter_common import float16

from support.toolchains.jobs import Source, serve


def halve(source: Source, target: Path) -> None:
    onnx.save(float16.convert_float_to_float16(onnx.load(source.model), keep_io_types=True), target)


if __name__ == "__main__":
    serve({"float16": halve})
