"""Starts the program. In a process of its own, its libraries cannot clash with those of torch or h5py, and
nothing that ends it ends the interpreter."""

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

VERDICT_CODES = (0, 1, 3)


class QcheckError(Exception):
    """qcheck could not run. The message names the place and the remedy."""


def program() -> str:
    return os.environ.get("QCHECK_PROGRAM") or str(Path(__file__).parent / "native" / "bin" / "qcheck")


def environment() -> dict[str, str]:
    """Runtimes are the packages of this Python."""
    return {"QCHECK_PYTHON": sys.executable, **os.environ}


def _complaint(process: "subprocess.Popen[str]") -> str:
    """What comes before it, such as a long run's progress, is passed on."""
    assert process.stderr
    for line in process.stderr:
        if line.startswith("error: "):
            return (line.removeprefix("error: ") + process.stderr.read()).rstrip()
        sys.stderr.write(line)
    return ""


def call(*words: str | os.PathLike[str]) -> str:
    """Gives what the command prints."""
    with (
        tempfile.TemporaryFile("w+", encoding="utf-8", errors="replace") as printed,
        subprocess.Popen(
            [program(), *words],
            env=environment(),
            stdin=subprocess.DEVNULL,
            stdout=printed,
            stderr=subprocess.PIPE,
            encoding="utf-8",
            errors="replace",
        ) as process,
    ):
        try:
            with contextlib.suppress(OSError):  # so that, if memory runs out, the kernel picks the child
                Path(f"/proc/{process.pid}/oom_score_adj").write_text("1000")
            complaint = _complaint(process)
            code = process.wait()
        finally:
            process.kill()
        if code < 0:
            raise QcheckError(
                f"qcheck died of signal {-code} ({signal.strsignal(-code)}); "
                "if memory ran out, give it more, or a smaller `batch`"
            )
        if code not in VERDICT_CODES:
            raise QcheckError(complaint or f"qcheck exited with status {code}")
        printed.seek(0)
        return printed.read()
