"""For tests."""

import shutil
import tempfile
from typing import Any

from qcheck._result import Result
from qcheck._run import run


def assert_equivalent(model: Any, candidate: Any, inputs: Any, **options: Any) -> Result:
    """Raises an AssertionError with the diagnostic, unless `qcheck.run` passes. A run that failed stays on
    the disk, for the commands that the diagnostic names."""
    __tracebackhide__ = True  # pytest then shows the caller's line
    result = run(model, candidate, inputs, **options)
    if result.verdict == "pass":
        return result
    diagnostic = str(result)
    if options.get("out") is None:
        kept = tempfile.mkdtemp(prefix="qcheck-failed-")
        shutil.copytree(result.folder, kept, dirs_exist_ok=True)
        diagnostic = diagnostic.replace(str(result.folder), kept)
    raise AssertionError(diagnostic)
