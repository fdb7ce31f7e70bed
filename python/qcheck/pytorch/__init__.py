"""PyTorch modules: each is exported, and also run, so that the program can hold the export against it."""

from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import torch

from qcheck import _data
from qcheck._arrays import Array, Spool, read_batches
from qcheck._command import QcheckError, call
from qcheck._run import as_text
from qcheck.pytorch.modules import Subject

BATCH = 16


def _as_the_program_reads(data: Any, preprocess: Any, folder: Path) -> Iterator[Array]:
    """Images, ranges and preprocessing are the program's work, which it does for a model of one Identity."""
    folder.mkdir()
    path = data if _data.is_path(data) else _data.save(data, folder / "given")
    of_images = preprocess is not None or not any(
        Path(path).name.partition("[")[0].endswith(ending)
        for ending in (".npy", ".npz", ".h5", ".safetensors")
    )
    model = folder / "identity.onnxtxt"
    model.write_text(f"m (float[{'N,C,H,W' if of_images else ''}] input) => (y) {{ y = Identity (input) }}")
    steps = [] if preprocess is None else [f"--preprocess={as_text(preprocess)}"]
    call("eval", model, f"--inputs={path}", *steps, f"--out={folder}/read/")
    return read_batches(folder / "read" / "y")


def _readable(data: Any, preprocess: Any, folder: Path) -> Any:
    if _data.is_seeded(data):
        raise QcheckError(
            "a PyTorch module does not tell its inputs' shapes; pass samples, such as torch.randn(...)"
        )
    if preprocess is None and not _data.is_path(data):
        return data
    if preprocess is None and Path(data).is_file() and Path(data).suffix == ".npy":
        return np.load(data, mmap_mode="r")
    if preprocess is None and Path(data).is_file() and Path(data).suffix == ".npz":
        return np.load(data)
    return _as_the_program_reads(data, preprocess, folder)


def _in_pieces(whole: dict[str, Array], size: int) -> Iterator[dict[str, Array]]:
    count = max((len(array) for array in whole.values() if array.ndim), default=1)
    for first in range(0, count, size):
        yield {
            name: array[first : first + size] if array.ndim and len(array) == count else array
            for name, array in whole.items()
        }


def _subjects(model: Any, candidate: Any) -> dict[str, Subject]:
    given = {"model": model, "candidate": candidate}
    kinds = (torch.nn.Module, torch.export.ExportedProgram)
    return {role: Subject(role, each) for role, each in given.items() if isinstance(each, kinds)}


def export_job(model: Any, options: dict[str, Any], folder: Path) -> Any:
    """Gives the model, as a path if it was a module, and changes the options to match."""
    subjects = _subjects(model, options.get("candidate"))
    key = "inputs" if "inputs" in options else "calibration"
    if key not in options:
        raise QcheckError("there is no data to run on; pass `inputs`")
    preprocess = options.pop("preprocess", None)
    if key == "inputs" and "calibration" in options and preprocess is not None:
        options["calibration"] = _readable(options["calibration"], preprocess, folder / "calibration-read")
    data = _readable(options[key], preprocess, folder / "inputs-read")
    lead = next(iter(subjects.values()))
    size = lead.fixed_batch or int(options.get("batch", BATCH))
    whole = _data.batches(data, lead.parameters_for(data))
    batches = (piece for batch in whole for piece in _in_pieces(batch, size))
    if (first := next(batches, None)) is None:
        raise QcheckError("the data has no samples; if it is a generator, it may have been used up")
    names = [name for name in lead.parameters if name in first]
    example = [first[name] for name in names]
    for subject in subjects.values():
        subject.name_inputs(names, lead)
        subject.name_outputs(example, lead)

    inputs = Spool(folder / key)
    outputs = {role: Spool(folder / f"{role}-outputs") for role in subjects}
    for batch in chain([first], batches):
        inputs.add(batch)
        for role, subject in subjects.items():
            outputs[role].add(subject.run([batch[name] for name in names]))
    for role, subject in subjects.items():
        subject.export(example, inputs.varying_axes, folder / f"{role}.onnx")
    options[key] = inputs.finish()
    if (
        key == "inputs"
        and "calibration" in options
        and not _data.is_path(options["calibration"])
        and not _data.is_seeded(options["calibration"])
    ):
        calibration = Spool(folder / "calibration")
        for batch in _data.batches(options["calibration"], names):
            calibration.add(batch)
        options["calibration"] = calibration.finish()
    if "candidate" in subjects:
        options["candidate"] = folder / "candidate.onnx"
        if subjects["candidate"].is_dynamic:
            options["batch"] = len(first[names[0]])
        if "runtime" not in options:
            options.setdefault("recorded", outputs["candidate"].finish(by_sample=inputs.is_ragged))
    if "model" not in subjects:
        return model
    options.setdefault("expected", outputs["model"].finish(by_sample=inputs.is_ragged))
    return folder / "model.onnx"
