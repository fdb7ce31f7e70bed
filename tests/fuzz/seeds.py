"""Writes the fuzzer's starting files: `seeds.py TARGET FOLDER`, and its dictionary, FOLDER.dict."""

import io
import json
import re
import struct
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import model_seeds
import numpy as np
from numpy.typing import NDArray

ROOT = Path(__file__).resolve().parents[2]


def words(globs: list[str]) -> set[bytes]:
    """The keywords that a reader's source compares with."""
    sources = b"".join(path.read_bytes() for glob in globs for path in ROOT.glob(glob))
    return set(re.findall(rb'"([\w.]{2,32})"', sources))


def array_sets() -> Iterator[dict[str, NDArray[Any]]]:
    pixels = np.arange(36).reshape(3, 3, 2, 2)
    for dtype in ["<f4", ">f8", "<f2", "u1", ">i2", "<i8", "?"]:
        yield {"x": pixels.astype(dtype), "labels": np.arange(3)}
    yield {"x": np.asfortranarray(pixels.astype("f4"))}
    yield {"image": np.ones((3, 2, 2, 3), "f4"), "y": np.eye(3, dtype="u1")}
    yield {"x": np.ones((3, 2, 2), "f4")}
    yield {"x": np.ones((2, 2, 1, 2, 2), "f4")}
    yield {"x": np.ones((2, 3), "i4"), "mask": np.ones((2, 3), "?"), "scale": np.array(2.0)}


def numpy_seeds() -> Iterator[bytes]:
    for arrays in [*array_sets(), {"x": np.array(["text"]), "z": np.zeros((0, 2))}]:
        for save in (np.savez, np.savez_compressed):
            file = io.BytesIO()
            save(file, allow_pickle=False, **arrays)
            yield file.getvalue()
        for version in (1, 2, 3):
            file = io.BytesIO()
            np.lib.format.write_array(file, next(iter(arrays.values())), (version, 0))
            yield file.getvalue()


def safetensors_seeds() -> Iterator[bytes]:
    for arrays in array_sets():
        table: dict[str, Any] = {"__metadata__": {"format": "pt"}}
        data = b""
        for name, array in arrays.items():
            kind = array.dtype.kind
            table[name] = {
                "dtype": "BOOL" if kind == "b" else f"{kind.upper()}{8 * array.itemsize}",
                "shape": array.shape,
                "data_offsets": [len(data), len(data) + array.nbytes],
            }
            data += array.tobytes()
        for header in (json.dumps(table), json.dumps(table).replace('"F16', '"BF16')):
            yield struct.pack("<Q", len(header)) + header.encode() + data


def label_seeds() -> Iterator[bytes]:
    rows = list(zip(["17.png", "cat/a.jpg", "b.JPEG", "photos\\dog\\a.jpg"], "0312", strict=True))
    yield b"0\n3.0\n1\n2.000e+00\n"
    for separator in ",;\t| ":
        table = "".join(f'"{name}"{separator}{label}\n' for name, label in rows)
        yield table.encode()
        for encoding in ("utf-8-sig", "utf-16", "cp1252"):
            yield f"# née\r\nTitle\r\n\r\nfile{separator}Class ID\r\n{table}".encode(encoding)


SUITE = """\
format: 1
model: m.onnx
weights: {url: "https://example.invalid/w.npz", sha256: %s}
calibration: &noise {seed: 2, samples: 10, dims: {seq: 4}, range: {ids: [0, 9]}}
inputs: *noise
labels: labels.csv
preprocess: {resize: [8, 9], crop: 4, filter: bicubic, channels: bgr, divide: 255, mean: [1, 2, 3], std: 2}
backend: exact
leaf: [a.*, b]
keep: all
inject: drop-bias@conv
qconfig:
  global: null
  op_type:
    Linear: fbgemm
    Relu: {activation: {observer: percentile, percentile: 99.9, dtype: uint8, bits: 7},
           weight: {observer: minmax, symmetric: true, per_channel: false}}
  name: {"/head/*": null}
  float_from: ["459"]
expect:
  fused: {LinearReLU: 1}
  max_abs_error: {y: 2}
  min_agreement: 90
  findings: [bias-mismatch@y]
""" % ("ab" * 32)


def suite_seeds() -> Iterator[bytes]:
    yield SUITE.encode()
    yield SUITE.replace("\n", "\r\n").encode("utf-16")
    for entry in re.split(r"\n(?=\w)", SUITE)[2:]:
        yield f"model: m.onnx\n{entry}\n".encode()
    yield b"model: m\ncandidate: c\nrecorded: r\ninputs: x.npy[1:]\npreprocess: {letterbox: 8, fill: 0}\n"
    yield from (path.read_bytes() for path in sorted(ROOT.glob("suites/*/suite.yaml")))


MODEL_SOURCES = ["reference/onnx/*.c", "reference/ops/*.c", "quantized/import*.c"]
TARGETS: dict[str, tuple[Callable[[], Iterator[bytes]], list[str]]] = {
    "onnx": (model_seeds.binaries, MODEL_SOURCES),
    "onnx-text": (model_seeds.texts, MODEL_SOURCES),
    "numpy": (numpy_seeds, ["harness/data/npy.c", "harness/data/labels.c"]),
    "safetensors": (safetensors_seeds, ["harness/data/safetensors.c", "harness/data/labels.c"]),
    "suite": (suite_seeds, ["harness/suite/*.c", "quantized/config/qconfig.c"]),
    "labels": (label_seeds, ["harness/data/label*.c", "harness/data/csv.c", "harness/data/files.c"]),
}
NUMBERS = [b"-1", b"0", b"2147483648", b"4294967296", b"9223372036854775807", b"1e999", b"nan", b"inf"]


def main() -> None:
    (seeds, sources), folder = TARGETS[sys.argv[1]], Path(sys.argv[2])
    folder.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(seeds()):
        (folder / f"seed-{number}").write_bytes(seed)
    lines = (f'"{word.decode()}"\n' for word in sorted(words(sources)) + NUMBERS)
    folder.with_suffix(".dict").write_text("".join(lines))


if __name__ == "__main__":
    main()
