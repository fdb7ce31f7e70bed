"""Faults to plant in a converted language model. Each edits one node."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import numpy_helper

from support.editing import attribute

Change = Callable[[NDArray[Any]], NDArray[Any]]


@dataclass(frozen=True)
class Site:
    model: onnx.ModelProto
    node: onnx.NodeProto

    def change(self, operand: int, how: Change) -> None:
        (stored,) = (t for t in self.model.graph.initializer if t.name == self.node.input[operand])
        array = numpy_helper.to_array(stored)
        stored.CopyFrom(numpy_helper.from_array(how(array).reshape(array.shape), stored.name))

    def change_rows(self, how: Change) -> None:
        """Of a MatMulNBits: its codes and scales alike, with a row for each output channel."""
        for operand in (1, 2):
            self.change(operand, lambda array: how(array.reshape(attribute(self.node, "N"), -1)))

    def change_scales(self, how: Change) -> None:
        self.change(2, lambda scales: how(scales.reshape(attribute(self.node, "N"), -1)))

    def set(self, name: str, value: float) -> None:
        kept = [each for each in self.node.attribute if each.name != name]
        del self.node.attribute[:]
        self.node.attribute.extend([*kept, onnx.helper.make_attribute(name, value)])


def swap_keys_and_values(array: NDArray[Any], axis: int, parts: int) -> NDArray[Any]:
    *queries, keys, values = np.split(array, parts, axis)
    return np.concatenate([*queries, values, keys], axis)


def reorder_fused_projections(site: Site) -> None:
    for operand in (1, 2):
        site.change(operand, lambda array: swap_keys_and_values(array, -1, 3))


def drop_zero_points(site: Site) -> None:
    del site.node.input[3:]


def is_square_product(site: Site) -> bool:
    weights = [t.dims for t in site.model.graph.initializer if t.name == site.node.input[1]]
    return bool(weights) and weights[0][0] == weights[0][1]


@dataclass(frozen=True)
class Fault:
    cause: str
    operators: tuple[str, ...]
    plant: Callable[[Site], None]
    fits: Callable[[Site], bool] = lambda _: True


PACKED, ENCODER, DECODER = ("MatMulNBits",), ("Attention",), ("GroupQueryAttention",)
NORMS = ("SkipLayerNormalization", "SkipSimplifiedLayerNormalization")
FAULTS = {
    "nibbles": Fault("weight-layout", PACKED, lambda s: s.change(1, lambda b: b << 4 | b >> 4)),
    "transposed": Fault("weight-layout", ("MatMul",), lambda s: s.change(1, np.transpose), is_square_product),
    "qkv-order": Fault("weight-layout", ENCODER, reorder_fused_projections),
    # SmolLM2 has three heads of queries for each of keys, so five equal parts.
    "packed-qkv-order": Fault(
        "weight-layout",
        PACKED,
        lambda s: s.change_rows(lambda rows: swap_keys_and_values(rows, 0, 5)),
        lambda s: "qkv" in s.node.name,
    ),
    "late-scales": Fault(
        "weight-qparams", PACKED, lambda s: s.change_scales(lambda a: np.roll(a, 1, axis=1))
    ),
    "block-size": Fault(
        "weight-qparams", PACKED, lambda s: s.change_scales(lambda a: a[:, np.arange(a.shape[1]) // 2])
    ),
    "zero-points": Fault("weight-qparams", PACKED, drop_zero_points, lambda s: any(s.node.input[3:4])),
    "heads": Fault("attribute-changed", ENCODER, lambda s: s.set("num_heads", 6)),
    "scale": Fault("attribute-changed", ENCODER + DECODER, lambda s: s.set("scale", 0.1)),
    "causal": Fault("attribute-changed", ENCODER, lambda s: s.set("unidirectional", 1)),
    "epsilon": Fault("attribute-changed", NORMS, lambda s: s.set("epsilon", 1e-4)),
    "rotary": Fault("attribute-changed", DECODER, lambda s: s.set("rotary_interleaved", 1)),
    "window": Fault("attribute-changed", DECODER, lambda s: s.set("local_window_size", 8)),
}


def plant(name: str, model: onnx.ModelProto, draws: np.random.Generator) -> onnx.NodeProto | None:
    """Gives the node that it changed, or None if the fault fits none."""
    fault = FAULTS[name]
    sites = [Site(model, node) for node in model.graph.node if node.op_type in fault.operators]
    if not (sites := list(filter(fault.fits, sites))):
        return None
    site = sites[draws.integers(len(sites))]
    fault.plant(site)
    return site.node
