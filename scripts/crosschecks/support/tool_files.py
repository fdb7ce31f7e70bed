"""Which tool converts which model, and a cache of the files that they write."""

import hashlib
import json
import os
import re
import subprocess
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

SUPPORT = Path(__file__).resolve().parent
SCRIPTS = SUPPORT.parents[1]
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "qcheck" / "tool-files"

# By tool, which names its module in toolchains/ and its file, if it has one, in scripts/environments/.
RECIPES = {
    "ort": ("ort-qdq", "ort-qoperator", "ort-dynamic", "ort-saved"),
    "pytorch": ("fx", "pt2e"),
    "nncf": ("nncf", "nncf-smooth"),
    "onnxconverter": ("float16",),
    "aimet": ("aimet",),
    "quark": ("quark-int8", "quark-pow2", "quark-equalized"),
}
SLOW_TO_INSTALL = ("aimet", "quark")
SEEDED = ("resnet", "mobilenet", "vit", "detector")
TRAINED = ("mobilenetv3", "resnet18", "vittiny")
EXPORTERS = ("script", "dynamo")
# Any other conversion that fails is a miss.
IMPOSSIBLE = {
    "pt2e-(vit|vittiny|detector)-script": "tracing an exported program freezes the batch size that it reads",
    "quark-(int8|equalized)-(vit|vittiny)-script": "Quark fails an assertion of its own",
}
SETTINGS = {
    "PYTHONPATH": str(SUPPORT.parent),
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "MAX_JOBS": "1",
    # These three switch telemetry off.
    "NNCF_CI": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "ORT_DISABLE_TELEMETRY": "1",
}


@dataclass(frozen=True)
class Conversion:
    tool: str
    recipe: str
    model: str
    exporter: str

    @property
    def name(self) -> str:
        return f"{self.recipe}-{self.model}-{self.exporter}"

    @property
    def float_model(self) -> "Conversion":
        return replace(self, tool="pytorch", recipe="float")


def every_conversion() -> list[Conversion]:
    every = [
        Conversion(tool, recipe, model, exporter)
        for tool, recipes in RECIPES.items()
        for recipe in recipes
        for model in SEEDED + TRAINED
        for exporter in EXPORTERS
    ]
    return [c for c in every if not any(re.fullmatch(pattern, c.name) for pattern in IMPOSSIBLE)]


def requirements(tool: str) -> list[Path]:
    return list((SCRIPTS / "environments").glob(f"{tool}.txt"))


def digest(files: Iterable[Path]) -> str:
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:10]


def run_toolchain(tool: str, arguments: list[str]) -> None:
    names = [file.stem for file in requirements(tool)]
    environment = subprocess.check_output([str(SCRIPTS / "python-env"), *names], text=True).strip()
    with tempfile.TemporaryDirectory() as scratch:  # some tools leave files where they run
        done = subprocess.run(
            [f"{environment}/bin/python", "-m", f"support.toolchains.{tool}", *arguments],
            cwd=scratch,
            env=os.environ | SETTINGS | {"PATH": f"{environment}/bin{os.pathsep}{os.environ['PATH']}"},
            capture_output=True,
            text=True,
            check=False,
        )
    if done.returncode != 0:
        raise RuntimeError(f"{tool} ended with {done.returncode}:\n{done.stderr[-3000:]}")


def language_files(names: list[str]) -> Path:
    """The folder that holds these files of published models, each named MODEL/FILE."""
    root = CACHE / f"language-{digest([SUPPORT / 'toolchains' / 'language.py', *requirements('language')])}"
    if missing := [str(root / name) for name in dict.fromkeys(names) if not (root / name).exists()]:
        run_toolchain("language", missing)
    return root


class Cache:
    """A file's path holds its seed, and a digest of the pinned versions and of the code that made it."""

    def __init__(self, seed: int, photos: Path | None) -> None:
        self.seed, self.photos = seed, photos
        code = [
            SUPPORT / name for name in ("architectures.py", "toolchains/networks.py", "toolchains/jobs.py")
        ]
        self.root = CACHE / digest([SCRIPTS / "requirements.txt", *requirements("pytorch"), *code])
        self.trained_root = (
            self.root / f"photos-{digest(sorted(photos.glob('*.jpg')))}" if photos else self.root
        )

    def folder(self, conversion: Conversion) -> Path:
        root = self.trained_root if conversion.model in TRAINED else self.root
        return root / f"{conversion.model}.{self.seed}"

    def path(self, conversion: Conversion) -> Path:
        if conversion.recipe == "float":
            return self.folder(conversion) / f"{conversion.exporter}.onnx"
        code = [SUPPORT / "toolchains" / f"{conversion.tool}.py", SUPPORT / "converters.py"]
        return (
            self.folder(conversion) / f"{conversion.name}.{digest(code + requirements(conversion.tool))}.onnx"
        )

    def fill(self, conversions: list[Conversion]) -> None:
        """Starts each tool at most once. What it cannot convert stays missing, and `error` says why."""
        missing = [c for c in conversions if not self.path(c).exists()]
        floats = [c.float_model for c in conversions if not self.path(c.float_model).exists()]
        missing = list(dict.fromkeys(floats + missing))
        for tool in sorted({c.tool for c in missing}, key=lambda tool: (tool != "pytorch", tool)):
            self.run(tool, [c for c in missing if c.tool == tool])

    def run(self, tool: str, conversions: list[Conversion]) -> None:
        jobs = []
        for conversion in conversions:
            folder, target = self.folder(conversion), self.path(conversion)
            folder.mkdir(parents=True, exist_ok=True)
            if self.photos and conversion.model in TRAINED:
                (folder / "photos").unlink(missing_ok=True)
                (folder / "photos").symlink_to(self.photos.resolve())
            Path(f"{target}.error").unlink(missing_ok=True)
            jobs.append(json.dumps([conversion.recipe, str(folder), conversion.exporter, str(target)]))
        run_toolchain(tool, jobs)

    def error(self, conversion: Conversion) -> Path:
        """The file with the traceback of a conversion that failed."""
        failed = conversion if self.path(conversion.float_model).exists() else conversion.float_model
        return Path(f"{self.path(failed)}.error")
