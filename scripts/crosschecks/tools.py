#!/usr/bin/env python3
"""Checks the verdict on files that real tools convert: PyTorch, NNCF, AIMET, Quark, ONNX Runtime and others.

A healthy file must pass with few warnings, unless ONNX Runtime shows that it is ruined or invalid. A planted
fault must come first, at its tensor and with its cause. By default a seeded slice runs, with the tools that
install quickly; the full set also has `qcheck tune` repair a ruined file.
Tools and converted files are kept in ~/.cache/qcheck.
"""

import argparse
import itertools
import json
import os
import random
import re
import shlex
import shutil
import sys
import tempfile
import zlib
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # before ONNX Runtime loads

import numpy as np
import onnx
import onnx_ir as ir
from candidates import CAUSE_SHARE, TENSOR_SHARE, judge, run_qcheck
from support import repair, tool_faults, tool_files
from support.cases import POOR_CHOICES, Expectation
from support.editing import attribute
from support.literal import Arrays, run_literally, sqnr_db
from support.tool_faults import Run
from support.tool_files import Cache, Conversion

MOST_WARNINGS = 5
RUINED_DB = 10
# Two runs of a quantized file round ties apart, so one that passes may measure a little less here.
SURELY_RUINED_DB = 9
RUIN = ("output-ruined", *POOR_CHOICES)
# Faults planted in each file. The full run plants all that have a place in a seeded model.
FAULTS_IN_SLICE, FAULTS_IN_TRAINED = 6, 3
RUINED_BY_DEFAULT = Conversion("ort", "ort-qdq", "mobilenetv3", "script")
# Files that their tool gets wrong, with the cause. On some CPUs Quark rounds one depthwise weight with a
# scale of 2 and then stores 1, so that its largest, 99.1, reads as 50.
TOOLS_OWN_FAULTS = {("quark-pow2", "mobilenetv3"): "weight-qparams"}
NEEDED = {"healthy": 1, "tensor": TENSOR_SHARE, "cause": CAUSE_SHARE, "repaired": 1}
COLUMNS = ("healthy", "tensor", "cause", "outright", "alone", "repaired")


def choose(seed: int, *, full: bool) -> list[Conversion]:
    """In the slice, models and exporters take turns. In the full set both write each seeded model."""
    chosen = []
    for (recipe, model), group in itertools.groupby(
        tool_files.every_conversion(), lambda c: (c.recipe, c.model)
    ):
        pair, seeded = list(group), model in tool_files.SEEDED
        if full and seeded:
            chosen += pair
        elif full or (seeded and pair[0].tool not in tool_files.SLOW_TO_INSTALL):
            turn = seed + zlib.crc32(recipe.encode()) + (tool_files.SEEDED + tool_files.TRAINED).index(model)
            if full or turn % 4 < 2:
                chosen.append(RUINED_BY_DEFAULT if RUINED_BY_DEFAULT in pair else pair[turn % len(pair)])
    return chosen


def lowest_sqnr(source: Run, outputs: Arrays) -> float:
    """Over the outputs, and the parts of them that a Concat brought in."""
    figures = []
    for name in (value.name for value in source.model.graph.output):
        ours, theirs = source.values[name], outputs[name]
        figures.append(sqnr_db(theirs, ours))
        for node in source.model.graph.node:
            if node.op_type == "Concat" and name in node.output:
                axis = attribute(node, "axis")
                cuts = np.cumsum([source.values[part].shape[axis] for part in node.input])[:-1]
                figures += map(sqnr_db, np.split(theirs, cuts, axis), np.split(ours, cuts, axis))
    return min(-np.inf if np.isnan(figure) else figure for figure in figures)


def in_running_order(model: onnx.ModelProto) -> onnx.ModelProto:
    """Quark leaves its nodes out of order, which ONNX Runtime does not mind."""
    loaded = ir.serde.deserialize_model(model)
    loaded.graph.sort()
    return ir.serde.serialize_model(loaded)


def measure(source: Run, model: onnx.ModelProto, inputs: Arrays) -> tuple[float | None, str]:
    """The lowest SQNR in ONNX Runtime, or None if it refuses the file; and the same in words."""
    try:
        outputs = run_literally(model, inputs)
    except tool_faults.REFUSALS as refusal:
        return None, f"ONNX Runtime refuses it: {' '.join(str(refusal).split())[:200]}"
    decibels = lowest_sqnr(source, outputs)
    return decibels, f"{decibels:.1f} dB in ONNX Runtime"


def is_right_verdict(decibels: float | None, code: int, findings: list[dict[str, Any]]) -> bool:
    """For a file as its tool wrote it."""
    errors = {finding["cause"] for finding in findings if finding["severity"] == "error"}
    if decibels is None:
        return code == 1 and errors == {"invalid-model"}
    if code == 0:
        warnings = sum(finding["severity"] == "warning" for finding in findings)
        return decibels >= SURELY_RUINED_DB and warnings <= MOST_WARNINGS
    says_ruined = any(finding["cause"] == "output-ruined" for finding in findings)
    return code == 1 and decibels < RUINED_DB and says_ruined and errors <= set(RUIN)


class Trial:
    """Writes each case as a suite, runs qcheck on it, and keeps the score."""

    def __init__(self, options: argparse.Namespace, scratch: Path) -> None:
        self.options, self.scratch = options, scratch
        self.cache = Cache(options.seed, options.photos)
        self.suites: Path = options.keep or scratch / "suites"
        self.right, self.total = Counter[tuple[str, str]](), Counter[tuple[str, str]]()
        self.remarks: list[str] = []

    def wanted(self, name: str) -> bool:
        return bool(re.search(self.options.only, name))

    def write_suite(self, name: str, conversion: Conversion, candidate: onnx.ModelProto) -> Path:
        folder, model = self.suites / name, self.cache.path(conversion.float_model)
        folder.mkdir(parents=True, exist_ok=True)
        onnx.save(candidate, folder / "candidate.onnx")
        suite = {
            "model": str(model),
            "inputs": str(model.with_name("inputs.npz")),
            "candidate": "candidate.onnx",
        }
        (folder / "suite.yaml").write_text(json.dumps(suite))
        return folder

    def run(self, folder: Path) -> tuple[int, list[dict[str, Any]], str]:
        code, result, complaint = run_qcheck(
            self.options.qcheck.resolve(), [str(folder)], self.scratch / "run"
        )
        if not self.options.keep:
            shutil.rmtree(folder)
        findings = result["findings"]
        errors = [f"{f['cause']}@{f['tensor']}" for f in findings if f["severity"] == "error"]
        warnings = sum(f["severity"] == "warning" for f in findings)
        return (
            code,
            findings,
            ", ".join(filter(None, [f"exit {code}", *errors[:3], f"{warnings} warnings", complaint])),
        )

    def score(self, conversion: Conversion, name: str, marks: dict[str, bool], story: str) -> None:
        self.total.update((conversion.recipe, column) for column in marks)
        self.right.update((conversion.recipe, column) for column, passed in marks.items() if passed)
        if wrong := [column for column in NEEDED if not marks.get(column, True)]:
            command = [
                sys.executable,
                sys.argv[0],
                str(self.options.qcheck),
                "--seed",
                str(self.options.seed),
            ]
            command += ["--photos", str(self.options.photos)] if self.options.photos else []
            command += ["--full"] * self.options.full + ["--only", f"^{name}$", "--keep", "missed"]
            print(f"{name} [{', '.join(wrong)}]: {story}\n    {shlex.join(command)}", flush=True)

    def check(self, conversion: Conversion) -> None:
        if not self.cache.path(conversion).exists():
            story = f"the tool could not convert it; see {self.cache.error(conversion)}"
            self.score(conversion, conversion.name, {"healthy": False}, story)
            return
        inputs = dict(np.load(self.cache.folder(conversion) / "inputs.npz"))
        source = Run.of(onnx.load(self.cache.path(conversion.float_model)), inputs)
        model = onnx.load(self.cache.path(conversion))
        decibels, about = measure(source, model, inputs)
        if self.wanted(conversion.name):
            code, findings, said = self.run(self.write_suite(conversion.name, conversion, model))
            right = is_right_verdict(decibels, code, findings)
            if cause := TOOLS_OWN_FAULTS.get((conversion.recipe, conversion.model)):
                right |= code == 1 and findings[0]["cause"] == cause
            self.score(conversion, conversion.name, {"healthy": right}, f"{about}; {said}")
        if conversion == RUINED_BY_DEFAULT and self.wanted(name := f"{conversion.name}.tune"):
            suite = self.write_suite(name, conversion, model)
            calibration = dict(np.load(self.cache.folder(conversion) / "calibration.npz"))
            right, story = repair.check(self.options.qcheck, suite, source, inputs, calibration)
            self.score(conversion, name, {"repaired": right}, story)
            self.remarks.append(f"{name}: {story}")
        if decibels is not None and decibels >= RUINED_DB:  # else it fails without a fault
            for fault, spoilt, tensors in self.plants(conversion, source, in_running_order(model), inputs):
                self.check_plant(conversion, fault, spoilt, tensors)

    def plants(
        self, conversion: Conversion, source: Run, model: onnx.ModelProto, inputs: Arrays
    ) -> Iterator[tuple[str, onnx.ModelProto, list[str]]]:
        faults = [fault for fault in tool_faults.FAULTS if self.wanted(f"{conversion.name}.{fault}")]
        random.Random(f"{self.options.seed} {conversion.name}").shuffle(faults)
        left = len(faults) if self.options.full else FAULTS_IN_SLICE
        left = FAULTS_IN_TRAINED if conversion.model in tool_files.TRAINED else left
        if not faults:
            return
        healthy = Run.of(model, inputs)
        for fault in faults:
            draws = np.random.default_rng(
                [self.options.seed, zlib.crc32(f"{conversion.name}.{fault}".encode())]
            )
            if left and (planted := tool_faults.plant(fault, source, healthy, inputs, draws)):
                left -= 1
                yield fault, *planted

    def check_plant(
        self, conversion: Conversion, fault: str, model: onnx.ModelProto, tensors: list[str]
    ) -> None:
        name, cause = f"{conversion.name}.{fault}", tool_faults.FAULTS[fault][0]
        code, findings, said = self.run(self.write_suite(name, conversion, model))
        marks = judge(Expectation([], cause, tensors), code, findings)
        self.score(conversion, name, marks, f"wanted {cause}@{tensors[0]}; {said}")

    def summarise(self) -> bool:
        for counter in (self.right, self.total):
            for (_, column), count in list(counter.items()):
                counter["all", column] += count
        print(f"{'':16}", *(f"{column:>10}" for column in COLUMNS))
        for recipe in dict.fromkeys(recipe for recipe, _ in self.total):
            cells = (f"{self.right[recipe, column]}/{self.total[recipe, column]}" for column in COLUMNS)
            print(f"{recipe:16}", *(f"{cell:>10}" for cell in cells))
        for remark in self.remarks:
            print(remark)
        shares = {c: self.right["all", c] / self.total["all", c] for c in NEEDED if self.total["all", c]}
        print(
            ", ".join(f"{c} {share:.1%} (needs {NEEDED[c]:.0%})" for c, share in shares.items())
            or "No case ran"
        )
        return bool(shares) and all(share >= NEEDED[column] for column, share in shares.items())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("qcheck", type=Path)
    parser.add_argument(
        "--full", action="store_true", help="every tool, exporter and fault, and trained models"
    )
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument(
        "--only", default="", help="a regular expression for the cases' names, RECIPE-MODEL-EXPORTER[.FAULT]"
    )
    parser.add_argument("--keep", type=Path, help="leave each case here as a suite")
    parser.add_argument(
        "--photos", type=Path, help="80 or more .jpg files for the trained models (default: noise)"
    )
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        trial = Trial(options, Path(scratch))
        endings = ["", *(f".{fault}" for fault in tool_faults.FAULTS)]
        conversions = [
            conversion
            for conversion in choose(options.seed, full=options.full)
            if any(trial.wanted(conversion.name + ending) for ending in endings)
            or (conversion == RUINED_BY_DEFAULT and trial.wanted(f"{conversion.name}.tune"))
        ]
        trial.cache.fill(conversions)
        for conversion in conversions:
            trial.check(conversion)
    return 0 if trial.summarise() else 1


if __name__ == "__main__":
    sys.exit(main())
