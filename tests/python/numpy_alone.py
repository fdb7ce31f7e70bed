"""The README's lines, where nothing but qcheck and numpy is installed."""

from pathlib import Path

import numpy as np

import qcheck


def write_model(name, bias):
    Path(name).write_text(
        "m (float[N,2] x) => (y) <float[2,3] w = {0.5, -1, 2, 0.25, 1.5, -0.3}, "
        f"float[3] b = {{1, {bias}, 0.5}}> {{ y = Gemm (x, w, b) }}"
    )
    return name


x = np.random.default_rng(1).normal(size=(32, 2)).astype(np.float32)
model, faulty = write_model("model.onnxtxt", -2), write_model("faulty.onnxtxt", -1.5)
result = qcheck.run(model, candidate=faulty, inputs=x)
assert (result.verdict, result.findings[0].cause) == ("fail", "bias-mismatch"), result
qcheck.testing.assert_equivalent(model, None, x)
