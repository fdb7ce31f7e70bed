"""Tells a quantization bug from quantization loss, and names the node and the cause."""

from qcheck import testing
from qcheck._command import QcheckError
from qcheck._result import Finding, Result, load
from qcheck._run import run

__all__ = ["Finding", "QcheckError", "Result", "load", "run", "testing"]
