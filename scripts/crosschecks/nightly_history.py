#!/usr/bin/env python3
"""Plays a fortnight of scripts/nightly, and checks which night is the baseline after each.

Usage: nightly_history.py QCHECK
"""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

from support.claims import report

ROOT = Path(__file__).resolve().parents[2]
NAME = "<b>|'`false`\"net"  # must stay text in Markdown, gnuplot and SVG
COARSE = "qconfig: {activation: {bits: 7}}"
FAULT = "inject: shift-one-bias@bn3"
SMALL_LOSS = "qconfig: {name: {head: {weight: {per_channel: false}}}}"


class Night(NamedTuple):
    what: str
    keys: str  # added to the suite
    status: int
    pinned: bool  # it becomes the baseline
    says: str = ""
    flags: tuple[str, ...] = ()
    has_gnuplot: bool = True


NIGHTS = [
    Night("a fault on the first night", FAULT, 1, False, "bias-mismatch at act3"),
    Night("the first pass", COARSE, 0, True, "its first baseline"),
    Night("a gain", "", 0, True, "now the baseline"),
    Night("other threads", "", 0, False, flags=("--", "--threads", "3")),
    Night("a loss within the bound", SMALL_LOSS, 0, False),
    Night("a quiet fault", FAULT, 1, False, "    first divergence: act3"),
    Night("a loss", COARSE, 1, False, "regression at features"),
    Night("the same loss again", COARSE, 1, False, "`F....FFF`"),
    Night("accepting another suite", COARSE, 1, False, flags=("--accept", "other")),
    Night("accepting a fault", FAULT, 1, False, flags=("--accept", "*")),
    Night("a broken suite", "nonsense: 1", 2, False, "**broken**"),
    Night("a wrong flag", "", 2, False, "No suite ran", ("--", "--nonsense")),
    Night("accepting the loss", COARSE, 0, True, flags=("--accept", "*net")),
    Night("a night without gnuplot", COARSE, 0, False, has_gnuplot=False),
    Night("the night after", COARSE, 0, False),
]


def run_id(run: Path) -> str | None:
    path = run / "result.json"
    return str(json.loads(path.read_text())["run_id"]) if path.exists() else None


def play(qcheck: str, folder: Path, number: int, night: Night) -> Iterator[str]:
    suite, history = folder / NAME, folder / "history"
    suite.mkdir(exist_ok=True)
    (suite / "suite.yaml").write_text(
        f"model: {json.dumps(str(ROOT / 'suites/mlp/model.onnxtxt'))}\nweights: {{seed: 1}}\n"
        f"calibration: {{seed: 2, samples: 256}}\ninputs: {{seed: 3, samples: 64}}\n{night.keys}\n"
    )
    before = run_id(history / "baseline" / NAME)
    options = ["--qcheck", qcheck, "--history", str(history), "--name", f"n{number}", "--nights", "2"]
    command = [sys.executable, str(ROOT / "scripts/nightly"), str(suite), *options, *night.flags]
    environment = None if night.has_gnuplot else os.environ | {"PATH": str(folder)}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    if done.returncode != night.status:
        yield f"exit {done.returncode}, not {night.status}\n{done.stdout}{done.stderr}"
    wanted = run_id(history / "nights" / f"n{number}" / NAME) if night.pinned else before
    if run_id(history / "baseline" / NAME) != wanted:
        yield f"it did {'not ' if night.pinned else ''}become the baseline"
    summary = (history / "summary.md").read_text()
    if night.says not in summary or any(NAME in line for line in summary.splitlines() if line[:4] != "    "):
        yield f"the summary should say {night.says!r}, and escape names:\n{summary}"
    older = {path.name for path in (history / "nights").iterdir()} - {f"n{number}", f"n{number - 1}"}
    if older and night.says != "No suite ran":  # a command that is not understood deletes nothing
        yield "old nights were kept"
    if not night.has_gnuplot:
        if "gnuplot is not installed" not in done.stderr or (history / "trends.svg").exists():
            yield f"it should drop the old plots, and say how to get new ones:\n{done.stderr}"
        return
    plots = ElementTree.parse(history / "trends.svg")
    if sum(NAME.replace("'", "?") in (text.text or "") for text in plots.iter()) != 3:
        yield "the three plots should bear the suite's name"
    red_dots = plots.findall(".//{*}use[@color='rgb(215,  25,  28)']")
    red_nights = [other for other in NIGHTS[: number + 1] if other.status and other.says != "No suite ran"]
    if len(red_dots) != 3 * len(red_nights):
        yield f"the three plots have {len(red_dots)} red dots for {len(red_nights)} red nights"


def main() -> int:
    if len(sys.argv) != 2:
        print(__doc__, file=sys.stderr)
        return 2
    failed = False
    with tempfile.TemporaryDirectory() as folder:
        for number, night in enumerate(NIGHTS):
            failed |= report(night.what, play(sys.argv[1], Path(folder), number, night))
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
