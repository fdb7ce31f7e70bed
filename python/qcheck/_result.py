"""A stored run, as result.json and the command tell it."""

import dataclasses
import html
import json
import os
import tempfile
from pathlib import Path
from typing import Any, Literal

from numpy.typing import NDArray

from qcheck._arrays import read_batches, stack_batches
from qcheck._command import QcheckError, call


@dataclasses.dataclass(frozen=True)
class Finding:
    """`qcheck explain CAUSE` says more about each cause."""

    cause: str
    severity: Literal["error", "warning", "note"]
    stage: str
    tensor: str | None
    nodes: list[str]
    message: str
    details: list[str]
    help: str | None
    evidence: dict[str, Any] = dataclasses.field(repr=False)
    expected: bool = dataclasses.field(repr=False)


def _flat(row: dict[str, Any]) -> dict[str, Any]:
    flat = {key: value for key, value in row.items() if not isinstance(value, dict)}
    for key, group in row.items():
        if isinstance(group, dict):
            flat |= {f"{key}_{inner}": value for inner, value in group.items()}
    return flat


class Result:
    """What a run found. It prints as the command does, and a notebook shows its report."""

    def __init__(self, folder: Path, printed: str, file: str = "result.json") -> None:
        self.folder = folder
        self.json: dict[str, Any] = json.loads((folder / file).read_bytes())
        self.verdict: Literal["pass", "fail", "inconclusive"] = self.json["verdict"]
        self.findings = [
            Finding(**{field.name: found.get(field.name) for field in dataclasses.fields(Finding)})
            for found in self.json["findings"]
        ]
        self._printed = printed.rstrip()

    @property
    def rows(self) -> list[dict[str, Any]]:
        """A flat dict for each node, as `pandas.DataFrame` takes them."""
        return [_flat(row) for row in self.json["nodes"]]

    def tensors(self, node: str) -> dict[str, NDArray[Any]]:
        """The logged samples of a node or tensor, as real values: "float", "quantized", "shadow" and any
        "recorded"."""
        if json.loads((self.folder / "result.json").read_bytes())["run_id"] != self.json["run_id"]:
            raise QcheckError(f"{self.folder} holds a later run by now; give each run its own `out`")
        with tempfile.TemporaryDirectory() as scratch:
            call("show", "--out", scratch, "--", self.folder, node)
            return {lane.name: stack_batches(read_batches(lane)) for lane in sorted(Path(scratch).iterdir())}

    def __repr__(self) -> str:
        return self._printed

    def __bool__(self) -> bool:
        """Or `assert qcheck.run(...)` could never fail."""
        return self.verdict == "pass"

    def _repr_html_(self) -> str | None:
        """In a frame, so that the report's styles stay its own."""
        report = self.folder / "report.html"
        if not report.exists():
            return None
        page = html.escape(report.read_text(encoding="utf-8"))
        style = "width:100%;height:48em;border:0"
        return f'<iframe srcdoc="{page}" sandbox="allow-scripts" style="{style}"></iframe>'


def load(run: str | os.PathLike[str]) -> Result:
    """Opens a run's folder, or its result.json."""
    path = Path(run).absolute()
    printed = call("show", path)
    return Result(path, printed) if path.is_dir() else Result(path.parent, printed, path.name)
