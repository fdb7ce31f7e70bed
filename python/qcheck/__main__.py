"""The command, which is the program inside this package."""

import os
import signal
import sys

from qcheck._command import environment, program


def main() -> None:
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and that would be inherited
    os.execve(program(), ["qcheck", *sys.argv[1:]], environment())


if __name__ == "__main__":
    main()
