#!/usr/bin/env python3
"""Runs the test cases of the installed onnx package, which are newer than the system's.

Usage: onnx_cases.py QCHECK
"""

import os
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx.backend.test.case import node

TEST = "test_reference_ops_conformance"


def as_proto(value: Any) -> onnx.TensorProto:
    return value if isinstance(value, onnx.TensorProto) else onnx.numpy_helper.from_array(np.asarray(value))


def write_cases(root: Path) -> None:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases = node.collect_testcases()
    for case in cases:
        assert case.model and case.data_sets
        ends = [*case.model.graph.input, *case.model.graph.output]
        if not all(value.type.HasField("tensor_type") for value in ends):
            continue
        data = root / "node" / case.name / "test_data_set_0"
        data.mkdir(parents=True, exist_ok=True)
        onnx.save(case.model, data.with_name("model.onnx"))
        for role, values in zip(("input", "output"), case.data_sets[0], strict=True):
            for index, value in enumerate(values):
                (data / f"{role}_{index}.pb").write_bytes(as_proto(value).SerializeToString())


def main() -> int:
    build = Path(sys.argv[1]).parent
    subprocess.run(["cmake", "--build", build, "--target", TEST], check=True, stdout=subprocess.DEVNULL)
    with tempfile.TemporaryDirectory() as folder:
        write_cases(Path(folder))
        return subprocess.run(
            [build / "tests" / TEST], env={**os.environ, "QCHECK_ONNX_TESTDATA": folder}, check=False
        ).returncode


if __name__ == "__main__":
    sys.exit(main())
