"""The installed package, in one process with its users' other libraries. scripts/check-wheel runs this."""

import copy
import gc
import os
import signal
import subprocess
import sys
import threading
import time
import weakref
from pathlib import Path

import h5py
import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
import torch
from onnxruntime import quantization

import qcheck

RNG = np.random.default_rng(3)
X = RNG.normal(0.5, 1, (24, 4, 6, 6)).astype(np.float32)
WEIGHT, BIAS = RNG.normal(0, 0.3, (4, 4, 3, 3)), RNG.normal(0, 1, 4)


def network(bias=BIAS):
    model = onnx.parser.parse_model("""
        <ir_version: 9, opset_import: ["" : 17]> m (float[N,4,6,6] x) => (float[N,4,4,4] y) {
            [conv] sums = Conv (x, w, b)
            [relu] y = Relu (sums) }""")
    for name, values in {"w": WEIGHT, "b": bias}.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(values.astype(np.float32), name))
    return model


def quantize(model, path):
    class Reader(quantization.CalibrationDataReader):
        batches = iter([{"x": X}])

        def get_next(self):
            return next(self.batches, None)

    quantization.quantize_static(model, path, Reader(), reduce_range=True)
    return onnx.load(path)


@pytest.fixture
def healthy(tmp_path):
    return quantize(network(), tmp_path / "healthy.onnx")


@pytest.fixture
def faulty(tmp_path):
    return quantize(network(BIAS + np.array([0, 0.7, 0, 0])), tmp_path / "faulty.onnx")


def run_in_onnxruntime(model, x):
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": x})[0]


def reproduces(run, scratch):
    command = [sys.executable, "-m", "qcheck", "repro", run, "--out", scratch / "case"]
    return subprocess.run(command, check=False).returncode == 0


def test_a_finding_names_its_cause_and_node(faulty):
    result = qcheck.run(network(), candidate=faulty, inputs=X)
    assert (result.verdict, bool(result)) == ("fail", False)
    assert (result.findings[0].cause, result.findings[0].nodes[0]) == ("bias-mismatch", "conv")
    assert "error[bias-mismatch]" in str(result)
    assert "bias-mismatch" in result._repr_html_()


def test_figures_and_tensors_are_those_of_onnxruntime(healthy, tmp_path):
    result = qcheck.run(network(), healthy, X, runtime="onnxruntime", out=tmp_path / "run", keep=24)
    floats, rounded = run_in_onnxruntime(network(), X), run_in_onnxruntime(healthy, X)
    sqnr = 10 * np.log10((floats**2).sum() / ((floats - rounded) ** 2).sum())
    assert result.verdict == "pass"
    assert pd.DataFrame(result.rows).set_index("tensor").cumulative_sqnr_db["y"] == pytest.approx(
        sqnr, abs=0.1
    )
    stored = qcheck.load(tmp_path / "run")
    assert stored.json == result.json
    np.testing.assert_allclose(stored.tensors("y")["float"], floats, atol=1e-5)
    with h5py.File(tmp_path / "run" / "activations.h5") as log:
        assert len(log) > 0


@pytest.mark.parametrize(
    "data",
    [
        lambda: {"x": X},
        lambda: torch.from_numpy(X),
        lambda: ({"x": X[first : first + 5]} for first in range(0, 24, 5)),
        lambda: torch.utils.data.DataLoader(torch.utils.data.TensorDataset(torch.from_numpy(X)), 7),
    ],
)
def test_each_form_of_data_gives_the_same_run(healthy, data):
    assert qcheck.run(network(), healthy, data()).rows == qcheck.run(network(), healthy, X).rows


def test_an_iterable_is_not_held_whole(healthy):
    seen = []

    def batches():
        for _ in range(20):
            batch = X.copy()
            seen.append(weakref.ref(batch))
            assert sum(each() is not None for each in seen) <= 3
            yield batch

    assert qcheck.run(network(), healthy, batches()).json["coverage"]["samples"] == 20 * len(X)


def test_a_module_is_checked_and_left_unchanged():
    module = torch.nn.Sequential(torch.nn.Conv2d(4, 4, 3), torch.nn.BatchNorm2d(4), torch.nn.ReLU()).eval()
    changed = copy.deepcopy(module)
    changed[0].bias.data[1] += 0.5
    before = copy.deepcopy(module.state_dict())
    finding = qcheck.run(module, changed, X).findings[0]
    assert (finding.cause, finding.nodes[0]) == ("bias-mismatch", "0")
    torch.testing.assert_close(module.state_dict(), before, rtol=0, atol=0)


def test_an_assertion_gives_the_diagnostic_and_keeps_the_run(healthy, faulty, tmp_path):
    qcheck.testing.assert_equivalent(network(), healthy, X)
    with pytest.raises(AssertionError, match=r"error\[bias-mismatch\]") as failure:
        qcheck.testing.assert_equivalent(network(), faulty, X)
    [report] = [line.split()[1] for line in str(failure.value).splitlines() if line.startswith("report: ")]
    gc.collect()
    assert qcheck.load(Path(report).parent).verdict == "fail"
    assert reproduces(Path(report).parent, tmp_path)


def test_bad_input_leaves_the_earlier_run_its_files(faulty, tmp_path):
    out = tmp_path / "run"
    for _ in range(2):
        qcheck.run(network(), faulty, X, out=out)
    with pytest.raises(qcheck.QcheckError):
        qcheck.run(network(), faulty, X[:, :3], out=out)
    assert len(list(out.glob(".qcheck-given*"))) == 1
    assert reproduces(out, tmp_path)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"model": "missing.onnx", "inputs": X}, "missing.onnx"),
        ({"inputs": X[:, :3]}, r"\[N, ?4, ?6, ?6\]"),
        ({"inputs": X, "qconfg": "x86"}, "qconfg"),
        ({"inputs": X, "qconfig": "x68"}, "x68"),
        ({"inputs": ["a cat"]}, "array of numbers"),
        ({"inputs": iter([])}, "no samples"),
        ({"model": 3, "inputs": X}, "not int"),
    ],
)
def test_bad_input_raises_the_message(arguments, message):
    with pytest.raises(qcheck.QcheckError, match=message):
        qcheck.run(**{"model": network()} | arguments)


def children():
    return [
        int(pid)
        for task in Path("/proc/self/task").iterdir()
        for pid in (task / "children").read_text().split()
    ]


def signal_a_long_run(send):
    def wait_and_send():
        while not children():
            time.sleep(0.01)
        time.sleep(0.2)
        send()

    threading.Thread(target=wait_and_send, daemon=True).start()
    qcheck.run("suites/resnet18", inputs={"seed": 1, "samples": 20000})


def test_ctrl_c_stops_the_run():
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored
    with pytest.raises(KeyboardInterrupt):
        signal_a_long_run(lambda: os.kill(os.getpid(), signal.SIGINT))
    assert not children()


def test_a_run_that_the_kernel_kills_is_an_exception():
    with pytest.raises(qcheck.QcheckError, match="memory"):
        signal_a_long_run(lambda: os.kill(children()[0], signal.SIGKILL))


def test_the_command_keeps_its_exit_status(tmp_path):
    command = [sys.executable, "-m", "qcheck", "run", "suites/mlp", "--inject", "scale-weights"]
    assert subprocess.run(command, cwd=tmp_path, capture_output=True, check=False).returncode == 1
