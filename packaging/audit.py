"""Reads `auditwheel show --json`, and fails if the wheel needs more of a system than the glibc that is named.

auditwheel's own tag is too strict, since it holds the bundled C++ library's versions against the system's.
"""

import json
import re
import sys

report = json.load(sys.stdin)
oldest = [int(part) for part in sys.argv[1].split(".")]
wanted = list(report["external_libs"])
for library, versions in report["versioned_symbols"].items():
    for version in [] if library.startswith("qcheck-") else versions:
        if not re.fullmatch(r"GLIBC_[\d.]+", version) or list(map(int, version[6:].split("."))) > oldest:
            wanted.append(f"{version} of {library}")
if wanted or report["unsupported_isa"]:
    sys.exit(f"The wheel needs more than glibc {sys.argv[1]}: {', '.join(wanted) or 'newer instructions'}")
