"""How a crosscheck says that something does not hold."""

import sys
from collections.abc import Iterable
from pathlib import Path


def require(holds: object, claim: str) -> None:
    if not holds:
        sys.exit(f"{Path(sys.argv[0]).stem}: not so: {claim}")


def report(what: str, problems: Iterable[str]) -> bool:
    """Prints how a case went, and gives whether it failed."""
    found = list(problems)
    print(f"{'FAIL' if found else 'ok  '} {what}", *found, sep="\n     ")
    return bool(found)
