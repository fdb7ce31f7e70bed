"""Copies the libraries that a program takes from a conda environment, with their licences.

`auditwheel repair` would leave out GLib, zlib and the C++ library, and count on the system's, which may be
missing or too old. Here all get names of their own.

Usage: bundle.py PROGRAM ENVIRONMENT TARGET
"""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

program, environment, target = map(Path, sys.argv[1:])
listing = subprocess.run(["ldd", program], capture_output=True, text=True, check=True).stdout
needed = {name: Path(path).resolve() for name, path in re.findall(r"(\S+) => (/.*) \(0x", listing)}
packages = [json.loads(path.read_text()) for path in (environment / "conda-meta").glob("*.json")]
owners = {
    (environment / file).resolve(): package
    for package in packages
    for file in package["files"]
    if ".so" in file
}

(target / "lib").mkdir(exist_ok=True)
bundled = {name: library for name, library in needed.items() if library in owners}
renames = [word for name in bundled for word in ("--replace-needed", name, f"qcheck-{name}")]
subprocess.run(["patchelf", *renames, target / "bin" / program.name], check=True)
for name, library in bundled.items():
    package, copy = owners[library], target / "lib" / f"qcheck-{name}"
    subprocess.run(["strip", "--strip-unneeded", library, "-o", copy], check=True)
    subprocess.run(["patchelf", *renames, copy], check=True)
    subprocess.run(["patchelf", "--set-soname", copy.name, copy], check=True)
    licences = target / "licenses" / package["name"]
    licences.mkdir(parents=True, exist_ok=True)
    (licences / "ABOUT").write_text(
        f"{package['name']} {package['version']}, as conda-forge builds it: {package['license']}\n"
    )
    # Most packages keep their licence in conda's cache, and GCC's libraries in the environment.
    texts = [
        *Path(package["extracted_package_dir"], "info", "licenses").rglob("*"),
        *(environment / file for file in package["files"] if file.startswith("share/licenses/")),
    ]
    if not texts:
        sys.exit(f"{package['name']} has no licence text in conda's cache; make the environment again")
    for number, text in enumerate(filter(Path.is_file, texts)):
        shutil.copyfile(text, licences / f"{number}-{text.name}")

# libcsv is linked in, as conda-forge lacks it; and GCC's exception is one to the GPL, whose text it lacks.
for name in ("libcsv", "gcc"):
    shutil.copytree(environment / "share" / "licenses" / name, target / "licenses" / name, dirs_exist_ok=True)
