"""Arrays on their way to the program and back, a batch at a time."""

import shutil
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np
from numpy.typing import NDArray

from qcheck._command import QcheckError

Array = NDArray[Any]


def is_tensor(value: object) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def to_array(value: Any) -> Array:
    if is_tensor(value):
        value = value.detach().cpu()
        value = value.dequantize() if value.is_quantized else value
        value = value.float() if str(value.dtype) == "torch.bfloat16" else value
    try:
        array = np.asarray(value)
    except (TypeError, ValueError) as error:
        raise QcheckError(f"the data holds a {type(value).__name__} that is no array: {error}") from error
    if array.dtype.kind not in "biuf":
        raise QcheckError(f"the data holds a {type(value).__name__}, where an array of numbers is needed")
    return array


def read_batches(folder: Path) -> Iterator[Array]:
    """As `qcheck eval` and `qcheck show` write them."""
    for file in sorted(folder.iterdir(), key=lambda file: int(file.stem)):
        yield np.load(file)


def stack_batches(batches: Iterator[Array]) -> Array:
    """Batches of different shapes give an array of objects."""
    parts = list(batches)
    if len({part.shape[1:] for part in parts}) == 1:
        return np.concatenate([np.atleast_1d(part) for part in parts]) if len(parts) > 1 else parts[0]
    ragged = np.empty(len(parts), object)
    ragged[:] = parts
    return ragged


class Spool:
    """Writes batches as a folder of .npy files: one for each tensor, or for each sample of it, if the
    batches differ in shape."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True)
        self.folder = folder
        self._layouts: dict[str, list[tuple[np.dtype[Any], tuple[int, ...]]]] = {}

    def _file(self, name: str, ending: str) -> Path:
        return self.folder / (quote(name, safe="").replace(".", "%2E") + ending)

    def add(self, batch: Mapping[str, Array]) -> None:
        if self._layouts and batch.keys() != self._layouts.keys():
            raise QcheckError(
                f"one batch has {list(self._layouts)}, and another {list(batch)}; make them alike"
            )
        for name, array in batch.items():
            self._layouts.setdefault(name, []).append((array.dtype, array.shape))
            with self._file(name, ".bytes").open("ab") as file:
                array.tofile(file)

    def _join(self, name: str) -> None:
        dtype, shape = self._layouts[name][0]
        rows = (sum(each[0] for _, each in self._layouts[name]),) if shape else ()
        header = {"descr": dtype.str, "fortran_order": False, "shape": rows + shape[1:]}
        with self._file(name, ".bytes").open("rb") as source, self._file(name, ".npy").open("wb") as target:
            np.lib.format.write_array_header_1_0(target, header)
            if shape:
                shutil.copyfileobj(source, target)
            else:
                target.write(source.read(dtype.itemsize))

    def _split(self, name: str) -> None:
        folder, count = self._file(name, ""), 0
        folder.mkdir()
        with self._file(name, ".bytes").open("rb") as source:
            for dtype, shape in self._layouts[name]:
                for sample in np.fromfile(source, dtype, int(np.prod(shape))).reshape(shape or 1):
                    np.save(folder / f"{count}.npy", sample[None])
                    count += 1

    def finish(self, *, by_sample: bool = False) -> Path:
        if not self._layouts:
            raise QcheckError("the data has no samples; if it is a generator, it may have been used up")
        for name in self._layouts:
            (self._split if by_sample or self.is_ragged else self._join)(name)
            self._file(name, ".bytes").unlink()
        return self.folder

    @property
    def varying_axes(self) -> dict[str, list[int]]:
        """Besides the first."""
        sizes = {
            name: zip(*(shape for _, shape in each), strict=False) for name, each in self._layouts.items()
        }
        return {
            name: [axis for axis, seen in enumerate(sizes[name]) if axis and len(set(seen)) > 1]
            for name in sizes
        }

    @property
    def is_ragged(self) -> bool:
        return any(len({(dtype, shape[1:]) for dtype, shape in each}) > 1 for each in self._layouts.values())
