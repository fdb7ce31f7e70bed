#!/usr/bin/env python3
"""Holds qcheck's readers against files that numpy, h5py, safetensors, onnx and Pillow wrote.

A model that passes its input on shows what it was fed. That must be what those libraries give, to the bit.

Usage: data_files.py QCHECK
"""

import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import onnx
import safetensors.numpy
from numpy.typing import NDArray
from PIL import Image, ImageOps
from support.claims import report

Array = NDArray[Any]
RANDOM = np.random.default_rng(1)
MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]


@dataclass
class Case:
    data: Path
    expected: Array
    shape: str = "N,3,H,W"
    preprocess: dict[str, Any] = field(default_factory=dict)


def arrays(folder: Path) -> Iterator[Case]:
    # Large enough that a range skips through a member, and exact in float16.
    clean = RANDOM.integers(-999, 999, (21, 3, 24, 20)).astype(np.float32) / 8
    forms: dict[str, Array] = {dtype: clean.astype(dtype) for dtype in ("f2", "f8")}
    forms["big-endian"] = clean.astype(">f4")
    forms["fortran"] = np.asfortranarray(clean.astype(">f8"))
    forms["nhwc"] = clean.transpose(0, 2, 3, 1).copy()
    for name, array in forms.items():
        stem = folder / name
        np.save(stem, array)
        np.savez(stem, x=array, names=np.array(["a", "b"]))
        np.savez_compressed(f"{stem}.deflated", array, labels=np.arange(21))
        with h5py.File(f"{stem}.h5", "w") as file:
            file.create_dataset("val/images", data=array, chunks=True, compression="gzip", shuffle=True)
            file["title"] = "text"
        safetensors.numpy.save_file({"x": np.ascontiguousarray(array)}, f"{stem}.safetensors")
        for ending in ("npy", "npz", "deflated.npz", "h5", "safetensors"):
            yield Case(Path(f"{stem}.{ending}[9:]"), clean[9:], "N,3,24,20")
    yield Case(folder / "f8.npz", clean, "4,3,24,20")
    np.save(folder / "one", clean[0])
    yield Case(folder / "one.npy", clean[:1])
    for number in range(11):
        (folder / f"sets/test_data_set_{number}").mkdir(parents=True)
        tensor = onnx.numpy_helper.from_array(clean[2 * number : 2 * number + 2])
        onnx.save_tensor(tensor, folder / f"sets/test_data_set_{number}/input_0.pb")
    yield Case(folder / "sets", clean)


def photo(width: int, height: int) -> Image.Image:
    return Image.fromarray(RANDOM.integers(0, 256, (height, width, 3), np.uint8))


def planes(image: Image.Image) -> Array:
    return np.atleast_3d(np.asarray(image, np.float32)).transpose(2, 0, 1)[None]


def images(folder: Path) -> Iterator[Case]:
    image = photo(37, 26)
    for mode in ("RGB", "L", "CMYK"):
        image.convert(mode).save(folder / f"{mode}.JPEG")
    for mode in ("RGB", "L", "1", "P", "LA", "RGBA"):
        image.convert(mode).save(folder / f"{mode}.png")
    image.save(folder / "progressive.jpg", progressive=True)
    image.save(folder / "really-png.jpg", "PNG")
    for orientation in range(1, 9):
        exif = Image.Exif()
        exif[0x112] = orientation
        image.save(folder / f"turned-{orientation}.{'jpg' if orientation % 3 else 'png'}", exif=exif)
    for path in sorted(folder.iterdir()):
        upright = ImageOps.exif_transpose(Image.open(path))
        yield Case(path, planes(upright.convert("RGB")), preprocess={"divide": 1})
    deep = RANDOM.integers(0, 1 << 16, (5, 7), np.uint16)
    Image.fromarray(deep).save(folder / "16-bit.png")
    yield Case(folder / "16-bit.png", deep[None, None], "N,1,H,W", {"divide": 1})


def preprocessing(folder: Path) -> Iterator[Case]:
    image, path = photo(53, 38), folder / "photo.png"
    image.save(path)
    np.save(folder / "pixels", np.asarray(image))
    for name in ("bilinear", "bicubic", "nearest", "lanczos", "box"):
        for height, width in ((16, 21), (50, 71)):
            resized = image.resize((width, height), Image.Resampling[name.upper()])
            yield Case(path, planes(resized), preprocess={"resize": [height, width], "filter": name})
    cropped = planes(image.resize((33, 24), Image.Resampling.BILINEAR).crop((6, 2, 26, 22)))
    mean, std = (np.array(values, np.float32).reshape(3, 1, 1) for values in (MEAN, STD))
    boxed = Image.new("RGB", (32, 32), (114, 114, 114))
    boxed.paste(image.resize((32, 23), Image.Resampling.BILINEAR), (0, 4))
    for data in (path, folder / "pixels.npy"):
        usual = {"resize": 24, "crop": 20, "divide": 255, "mean": MEAN, "std": STD}
        expected = (cropped / 255 - mean) / std
        yield Case(data, expected, "N,3,20,20", usual)
        yield Case(data, expected.transpose(0, 2, 3, 1), "1,20,20,3", usual)
        yield Case(data, planes(boxed), "N,3,32,32", {"letterbox": 32})
        yield Case(data, planes(image)[:, ::-1], preprocess={"channels": "bgr"})
        yield Case(data, planes(image.convert("L")), "N,1,H,W", {"channels": "grey"})


def problem_with(qcheck: str, case: Case, folder: Path) -> str | None:
    model, out = folder / "model.onnxtxt", folder / "out.h5"
    model.write_text(f"g (float[{case.shape}] x) => (y) {{ y = Identity (x) }}")
    flags = ["--preprocess", json.dumps(case.preprocess)] if case.preprocess else []
    command = [qcheck, "eval", str(model), "--inputs", str(case.data), "--out", str(out), *flags]
    run = subprocess.run(command, capture_output=True, text=True, check=False)
    if run.returncode != 0:
        return run.stderr.strip()
    with h5py.File(out) as file:
        fed = file["y"][()]
    if fed.shape != case.expected.shape:
        return f"the shape is {fed.shape}, not {case.expected.shape}"
    return None if np.array_equal(fed, case.expected) else f"off by {np.abs(fed - case.expected).max()}"


def main() -> int:
    if len(sys.argv) != 2:
        print(__doc__, file=sys.stderr)
        return 2
    failed = False
    for group in (arrays, images, preprocessing):
        with tempfile.TemporaryDirectory() as name:
            cases = list(group(Path(name)))
            problems = [
                f"{case.data.name} {case.preprocess}: {problem}"
                for case in cases
                if (problem := problem_with(sys.argv[1], case, Path(name)))
            ]
        failed |= report(f"{len(cases)} of {group.__name__}", problems)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
