"""From the forms in which people hold data to named batches."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from qcheck._arrays import Array, Spool, is_tensor, to_array
from qcheck._command import QcheckError

LABELS = "labels"
LABEL_KEYS = ("labels", "label", "target", "y")
SOLE_INPUT = "input"


def is_path(value: object) -> bool:
    return isinstance(value, str | os.PathLike)


def is_seeded(value: object) -> bool:
    return isinstance(value, Mapping) and isinstance(value.get("seed"), int)


def is_one_batch(data: object) -> bool:
    return isinstance(data, np.ndarray | Mapping | tuple) or is_tensor(data)


def _named(batch: Any, names: Sequence[str] | None) -> dict[str, Array]:
    """Without `names`, the program binds the arrays itself."""
    if isinstance(batch, Mapping):
        arrays = {key: to_array(batch[key]) for key in batch if names is None or key in names}
        label = next((key for key in LABEL_KEYS if key in batch and key not in arrays), None)
        return arrays | ({LABELS: to_array(batch[label])} if label else {})
    parts = [to_array(part) for part in batch] if isinstance(batch, tuple | list) else [to_array(batch)]
    names = [SOLE_INPUT] if names is None else names
    if len(parts) == len(names) + 1 and parts[-1].ndim == 1 and parts[-1].dtype.kind in "iu":
        names = [*names, LABELS]
    if len(parts) > len(names):
        raise QcheckError(f"a batch has {len(parts)} parts; give a dict of just the inputs, by their names")
    return dict(zip(names, parts, strict=False))


def batches(data: Any, names: Sequence[str] | None) -> Iterator[dict[str, Array]]:
    if not is_one_batch(data) and not isinstance(data, Iterable):
        raise QcheckError(
            f"data is a path, an array, a dict of arrays or an iterable, not {type(data).__name__}"
        )
    for batch in [data] if is_one_batch(data) else data:
        yield _named(batch, names)


def save(data: Any, folder: Path) -> Path:
    spool = Spool(folder)
    for batch in batches(data, None):
        spool.add(batch)
    return spool.finish()
