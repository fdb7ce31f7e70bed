#!/usr/bin/env python3
"""Checks --candidate and --recorded on what ONNX Runtime makes of several architectures.

Healthy files and recordings must pass. A planted fault must come first, at its tensor and with its cause.
By default a seeded slice of the cases runs.
"""

import argparse
import itertools
import json
import random
import re
import subprocess
import sys
import tempfile
import zlib
from collections import Counter
from pathlib import Path
from typing import Any

from support import cases
from support.cases import Case, Expectation

TENSOR_SHARE, CAUSE_SHARE = 0.98, 0.95
SLICE = {
    "healthy": 50,
    "rewrite": 12,
    "tuned": 4,
    "overflow": 2,
    "file": 90,
    "float": 45,
    "recording": 24,
    "device": 9,
    "sparse": 6,
    "kernel": 19,
    "integer": 12,
    "precision": 6,
    "declared": 6,
}
FULL = {"file": 1200, "float": 600}


def choose(seed: int, *, full: bool) -> list[Case]:
    """Takes each kind's variants in turn, so that even a slice has them all."""
    chosen = []
    for kind, every in cases.every_case(both_exporters=full).items():
        random.Random(seed).shuffle(every)
        variants = [
            [case for case in every if case.variant == name] for name in sorted({c.variant for c in every})
        ]
        in_turn = [case for row in itertools.zip_longest(*variants) for case in row if case]
        chosen += in_turn[: (FULL if full else SLICE).get(kind)]
    return chosen


def run_qcheck(qcheck: Path, arguments: list[str], out: Path) -> tuple[int, dict[str, Any], str]:
    command = [str(qcheck), "run", *arguments, "--keep", "0", "--threads", "1", "--out", str(out)]
    # An empty PATH hides gnuplot; plots would take most of the time.
    done = subprocess.run(command, capture_output=True, text=True, check=False, env={"PATH": "/nonexistent"})
    result = (
        json.loads((out / "result.json").read_text()) if done.returncode in (0, 1, 3) else {"findings": []}
    )
    return done.returncode, result, done.stderr.strip()


def judge(expected: Expectation, code: int, findings: list[dict[str, Any]]) -> dict[str, bool]:
    """A cause is right too if the finding says that the files cannot tell it from its own; not `outright`."""
    if expected.cause is None:
        return {"pass": code == 0}
    if (
        expected.cause in cases.POOR_CHOICES
    ):  # these may stay warnings, beside those that the healthy file has
        findings = [f for f in findings if f["severity"] == "error" or f["tensor"] in expected.tensors]
        findings = [f for f in findings if f["severity"] == "error" or f["cause"] in cases.POOR_CHOICES]
    elif code != 1:
        findings = []
    first = findings[0] if findings else {"tensor": "", "cause": ""}
    admits_doubt = any("cannot tell" in line and expected.cause in line for line in first.get("details", []))
    return {
        "tensor": first["tensor"] in expected.tensors
        or (first["cause"] == expected.cause and expected.cause in ("invalid-model", "reduced-precision")),
        "cause": first["cause"] == expected.cause or admits_doubt,
        "outright": first["cause"] == expected.cause,
        "alone": sum(finding["severity"] == "error" for finding in findings) <= 1,
    }


def summarise(right: Counter[tuple[str, str]], total: Counter[tuple[str, str]], skipped: int) -> bool:
    for kind in SLICE:
        print(
            f"{kind:10}",
            *(f"{test} {right[k, test]}/{n}" for (k, test), n in total.items() if k == kind),
            sep="  ",
        )
    print(f"{skipped} cases had no place for their fault, or ONNX Runtime could not make them")
    shares = {}
    for test in ("pass", "tensor", "cause"):
        count = sum(n for (_, name), n in total.items() if name == test)
        shares[test] = sum(n for (_, name), n in right.items() if name == test) / count if count else 1
    print(", ".join(f"{test} {share:.1%}" for test, share in shares.items()))
    return (
        bool(total)
        and shares["pass"] == 1
        and shares["tensor"] >= TENSOR_SHARE
        and shares["cause"] >= CAUSE_SHARE
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("qcheck", type=Path)
    parser.add_argument(
        "--full", action="store_true", help="both exporters, every healthy case and many more faults"
    )
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--only", default="", help="a regular expression for the names of the cases")
    parser.add_argument("--work", type=Path, help="keep the files here, and use those that are there")
    arguments = parser.parse_args()
    right, total, skipped = Counter[tuple[str, str]](), Counter[tuple[str, str]](), 0
    with tempfile.TemporaryDirectory() as scratch:
        workshop = cases.Workshop((arguments.work or Path(scratch)) / str(arguments.seed), arguments.seed)
        for case in choose(arguments.seed, full=arguments.full):
            if not re.search(arguments.only, case.name):
                continue
            expected = workshop.make(case, zlib.crc32(case.name.encode()))
            if expected is None:
                skipped += 1
                continue
            code, result, complaint = run_qcheck(
                arguments.qcheck.resolve(), expected.arguments, Path(scratch) / "run"
            )
            verdicts = judge(expected, code, result["findings"])
            total.update((case.kind, test) for test in verdicts)
            right.update((case.kind, test) for test, passed in verdicts.items() if passed)
            if not all(passed for test, passed in verdicts.items() if test != "outright"):
                found = [
                    f"{f['cause']}@{f['tensor']}" for f in result["findings"] if f["severity"] == "error"
                ]
                wrong = ", ".join(test for test, passed in verdicts.items() if not passed)
                wanted = f"{expected.cause}@{expected.tensors[:1]}" if expected.cause else "a pass"
                print(
                    f"{case.name} [{wrong}]: wanted {wanted}; exit {code}", *found[:3], complaint, flush=True
                )
    return 0 if summarise(right, total, skipped) else 1


if __name__ == "__main__":
    sys.exit(main())
