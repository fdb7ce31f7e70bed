"""The benchmark's job in the two tools that qcheck is measured against: calibrate ResNet-18, quantize it
to int8, and give the error of every node. Each imports only its own libraries, as imports are timed too.

Usage: peers.py pytorch|onnxruntime FOLDER THREADS
"""

import copy
import logging
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

BATCH = 8


def read_batches(path: Path) -> Iterator[NDArray[np.float32]]:
    samples = np.load(path, mmap_mode="r")
    for first in range(0, len(samples), BATCH):
        yield np.array(samples[first : first + BATCH])


def report(**tables: dict[str, Any]) -> None:
    """A tool that compared nothing would look fast."""
    for name, table in tables.items():
        if not table:
            sys.exit(f"the comparison of {name} is empty")
        print(f"{name}: {len(table)} rows")


def numeric_suite(folder: Path, threads: int) -> None:
    import torch
    import torchvision
    from torch.ao import quantization
    from torch.ao.ns import _numeric_suite_fx as suite
    from torch.ao.ns.fx.utils import compute_sqnr
    from torch.ao.quantization.quantize_fx import convert_fx, fuse_fx, prepare_fx

    torch.set_num_threads(threads)
    torch.set_grad_enabled(False)
    network = torchvision.models.resnet18()
    network.load_state_dict(torch.load(folder / "resnet18.pt"))
    reference = fuse_fx(copy.deepcopy(network.eval()))
    mapping = quantization.get_default_qconfig_mapping("x86")
    observed = prepare_fx(network, mapping, (torch.zeros(1, 3, 224, 224),))
    for batch in read_batches(folder / "calibration.npy"):
        observed(torch.from_numpy(batch))
    subject = convert_fx(observed)

    logger = suite.OutputLogger
    weights = suite.extract_weights("float", reference, "int8", subject)
    taps = suite.add_loggers("float", copy.deepcopy(reference), "int8", copy.deepcopy(subject), logger)
    shadowed = suite.add_shadow_loggers("float", reference, "int8", subject, logger)
    for batch in read_batches(folder / "inputs.npy"):
        for model in (taps[0], taps[1], shadowed):
            model(torch.from_numpy(batch))
    tables = {
        "weights": weights,
        "cumulative": suite.extract_logger_info(taps[0], taps[1], logger, "int8"),
        "shadow": suite.extract_shadow_logger_info(shadowed, logger, "int8"),
    }
    for table in tables.values():
        suite.extend_logger_results_with_comparison(table, "float", "int8", compute_sqnr, "sqnr")
    report(**tables)


class Feed:
    """Batches in the two ways that ONNX Runtime's tools read them."""

    def __init__(self, path: Path) -> None:
        self.feeds = ({"image": batch} for batch in read_batches(path))

    def __iter__(self) -> Iterator[dict[str, NDArray[np.float32]]]:
        return self.feeds

    def get_next(self) -> dict[str, NDArray[np.float32]] | None:
        return next(self.feeds, None)


def quantize_with_onnxruntime(folder: Path, reference: Path, subject: Path) -> None:
    from onnxruntime import quantization

    logging.disable(logging.WARNING)
    quantization.quant_pre_process(folder / "resnet18.onnx", reference)
    quantization.quantize_static(reference, subject, Feed(folder / "calibration.npy"), per_channel=True)


def qdq_loss_debug(folder: Path, threads: int) -> None:
    """It has no shadow run, and its quantizer takes no thread count."""
    import onnxruntime
    from onnxruntime.quantization import qdq_loss_debug as debugger

    reference, subject = folder / "peer-float.onnx", folder / "peer-int8.onnx"
    quantize_with_onnxruntime(folder, reference, subject)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL  # its default
    options.intra_op_num_threads = threads

    def activations(model: Path) -> Any:
        tapped = model.with_suffix(".tapped.onnx")
        debugger.modify_model_output_intermediate_tensors(model, tapped)
        return debugger.collect_activations(str(tapped), Feed(folder / "inputs.npy"), options)

    pairs = debugger.create_activation_matching(activations(subject), activations(reference))
    report(
        weights=debugger.compute_weight_error(debugger.create_weight_matching(str(reference), str(subject))),
        cumulative=debugger.compute_activation_error(pairs),
    )


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    {"pytorch": numeric_suite, "onnxruntime": qdq_loss_debug}[sys.argv[1]](
        Path(sys.argv[2]), int(sys.argv[3])
    )
