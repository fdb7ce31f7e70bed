"""The cases of the candidates crosscheck: what there are, and how each one's files are made."""

import itertools
import json
import sys
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from support import converters, faulty_device, faulty_runtime, file_faults, float_faults, rewrites, tuning
from support.editing import Editor, require

sys.path.append(str(Path(__file__).resolve().parents[2]))
import record_onnxruntime as recorder

ARCHITECTURES = ("resnet", "mobilenet", "unet", "mlp", "detector", "encoder")
POOR_CHOICES = ("range-clipped", "range-wasted", "weight-collapse")
STATIC_STYLES = [
    f"{form}{kind}"
    for form in ("qdq", "qoperator")
    for kind in ("", "-channel", "-reduced", "-int8", "-symmetric")
]
# Seven-bit weights, so that no kernel saturates.
RECORDED_STYLES = ("qdq-reduced", "qoperator-reduced", "dynamic-reduced", "float-basic", "fp16")
TAPS = ("all", "some", "outputs")
RUNTIME_KINDS = ("kernel", "integer", "precision", "declared")
ATTEMPTS = 8  # to find a place where a fault has an effect


@dataclass(frozen=True)
class Case:
    kind: str
    variant: str
    model: str  # an architecture, with "-dynamo" if the newer exporter writes it
    style: str
    fused: bool
    disguised: bool
    taps: str = "all"  # which tensors a runtime records

    @property
    def name(self) -> str:
        parts = [
            self.kind,
            self.variant,
            self.model,
            self.style,
            "fused" * self.fused,
            "disguised" * self.disguised,
            self.taps * (self.kind in RUNTIME_KINDS),
        ]
        return ".".join(part for part in parts if part)


@dataclass
class Expectation:
    arguments: list[str]
    cause: str | None = None
    tensors: list[str] = field(default_factory=list)  # any of these is right


def every_case(*, both_exporters: bool) -> dict[str, list[Case]]:
    models = [*ARCHITECTURES, *(f"{name}-dynamo" for name in ARCHITECTURES if both_exporters)]
    images = [name for name in models if not name.startswith(("mlp", "encoder"))]
    both, other_styles = (False, True), ["dynamic", "float-extended", "fp16", "qdq-uint16"]
    axes: dict[str, tuple[Iterable[Any], ...]] = {
        "healthy": ([""], models, converters.STYLES, both, [False]),
        "rewrite": (
            rewrites.REWRITES,
            ["resnet", "mlp", "encoder"],
            ["qdq-channel", "qoperator", "dynamic"],
            both,
            both,
        ),
        "tuned": (tuning.TUNINGS, models, ["qdq-reduced", "qdq"], [True], both),
        "overflow": (
            ["bias-overflow"],
            [m for m in models if "encoder" not in m],
            ["qdq-unguarded"],
            both,
            both,
        ),
        "file": (file_faults.FAULTS, models, [*STATIC_STYLES, "dynamic"], both, both),
        "float": (float_faults.FAULTS, models, STATIC_STYLES + other_styles, both, both),
        "recording": (TAPS, models, RECORDED_STYLES, both, [False]),
        "sparse": (faulty_device.MISTAKES, images, ["qdq-reduced"], both, [False]),
        "device": (faulty_device.MISTAKES, images, ["qdq-reduced", "qdq"], both, [False]),
        "kernel": (float_faults.FAULTS, models, ["source"], [False], [False], TAPS),
        "integer": (faulty_runtime.INTEGER_FAULTS, models, ["qdq-reduced"], [True], [False], ["all", "some"]),
        "precision": (
            faulty_runtime.MANTISSA_BITS,
            models,
            ["source", "float-basic"],
            [False],
            [False],
            TAPS,
        ),
        "declared": (faulty_runtime.MANTISSA_BITS, models, ["source", "float-basic"], [False], [False], TAPS),
    }
    every = {
        kind: [Case(kind, *row) for row in itertools.product(*columns)] for kind, columns in axes.items()
    }
    every["file"] = [
        case for case in every["file"] if case.variant.startswith("dynamic") == (case.style == "dynamic")
    ]
    return every


def group_tensors(source: Editor, spoilt: onnx.NodeProto) -> list[str]:
    """The tensors in which the fused group of a node may end. ONNX Runtime only adds to a node's name."""
    if spoilt.op_type == "QuantizeLinear":
        return [spoilt.input[0]]
    named = [node for node in source.graph.node if node.name and spoilt.name.startswith(node.name)]
    require(named)
    node = max(named, key=lambda node: len(node.name))
    tensors = [node.output[0]]
    while len(readers := source.readers(tensors[-1])) == 1:
        adds_bias = readers[0].op_type == "Add" and any(map(source.is_constant, readers[0].input))
        if (
            not adds_bias
            and readers[0].op_type not in (float_faults.ACTIVATIONS + " BatchNormalization").split()
        ):
            break
        tensors.append(readers[0].output[0])
    return tensors


class Workshop:
    """Makes files under one folder, each once."""

    def __init__(self, folder: Path, seed: int) -> None:
        self.folder, self.seed = folder, seed

    def model_folder(self, name: str) -> Path:
        folder = self.folder / name
        if not (folder / "model.onnx").exists():
            from support import architectures

            folder.mkdir(parents=True, exist_ok=True)
            architectures.export(
                name.removesuffix("-dynamo"), folder, self.seed, dynamo=name.endswith("-dynamo")
            )
        return folder

    def data(self, case: Case, name: str) -> converters.Arrays:
        return dict(np.load(self.model_folder(case.model) / f"{name}.npz"))

    def convert(self, case: Case, model: onnx.ModelProto) -> onnx.ModelProto:
        try:
            return converters.convert(model, case.style, self.data(case, "calibration"), fused=case.fused)
        except Exception as problem:
            print(f"{case.name}: ONNX Runtime cannot convert it: {str(problem)[:100]}")
            raise LookupError from problem

    def healthy(self, case: Case, source: onnx.ModelProto) -> onnx.ModelProto:
        if case.style == "source":
            return source
        path = self.model_folder(case.model) / f"{case.style}{'.fused' * case.fused}.onnx"
        if not path.exists():
            onnx.save(self.convert(case, source), path)
        return onnx.load(path)

    def plant(
        self, case: Case, model: onnx.ModelProto, source: Editor, expected: Expectation
    ) -> onnx.ModelProto:
        expected.cause, edit = (file_faults if case.kind in ("file", "integer") else float_faults).FAULTS[
            case.variant
        ]
        for _ in range(ATTEMPTS):
            editor = Editor(model, source.random)
            try:
                expected.tensors = group_tensors(source, edit(editor))
            except LookupError:
                continue
            if case.variant == "residual-dropped":  # the same file as one in which the next node is miswired
                after = [reader for name in expected.tensors for reader in source.readers(name)]
                expected.tensors += [name for reader in after for name in group_tensors(source, reader)]
            if case.kind == "file" or self.changes_outputs(case, model, editor.model):
                return editor.model
        raise LookupError

    def overflow(self, case: Case, source: Editor, expected: Expectation, stem: Path) -> onnx.ModelProto:
        """A model with a dead channel, quantized without the guard that widens such a channel's scale."""
        node = source.pick([node for node in source.nodes("Conv Gemm") if len(node.input) > 2])
        weight = source.get(node, 1)
        weight[1] *= 1e-8
        source.put(node, 1, weight)
        expected.cause, expected.tensors = case.variant, group_tensors(source, node)
        expected.arguments[0] = f"{stem}.source.onnx"
        onnx.save(source.model, expected.arguments[0])
        return self.convert(case, source.model)

    def changes_outputs(self, case: Case, model: onnx.ModelProto, edited: onnx.ModelProto) -> bool:
        before, after = (
            recorder.run(m, self.data(case, "inputs"), ["CPUExecutionProvider"]) for m in (model, edited)
        )
        return any(
            np.abs(before[name] - after[name]).max() > 1e-3 * np.abs(before[name]).max() for name in before
        )

    def record(
        self, case: Case, model: onnx.ModelProto, source: Editor, expected: Expectation
    ) -> converters.Arrays:
        inputs, inner = self.data(case, "inputs"), recorder.inner_tensors(model.graph)
        if case.kind == "recording":
            some = [name for name in inner if source.random.random() < 1 / 3]
            return recorder.record(model, inputs, {"all": inner, "some": some, "outputs": []}[case.variant])[
                0
            ]
        convolutions = Editor(model, source.random).nodes("Conv")
        names = inner + [value.name for value in model.graph.output]
        sound = faulty_device.run(model, inputs, convolutions[0], None)
        for index in source.random.permutation(len(convolutions)):
            values = faulty_device.run(model, inputs, convolutions[index], case.variant)
            if any((values[name] != sound[name]).any() for name in names):
                expected.cause, expected.tensors = case.variant, group_tensors(source, convolutions[index])
                kept = names[::3] + names[len(inner) :] if case.kind == "sparse" else names
                require(any((values[name] != sound[name]).any() for name in kept))
                return {name: values[name] for name in kept}
        raise LookupError

    def record_runtime(
        self, case: Case, model: onnx.ModelProto, source: Editor, expected: Expectation
    ) -> converters.Arrays:
        if case.kind in ("kernel", "integer"):
            device = self.plant(case, model, source, expected)
            if case.variant == "epsilon":
                expected.cause = "attribute-changed"
        else:
            device = faulty_runtime.in_precision(model, case.variant)
            if case.kind == "declared":
                expected.arguments += ["--precision", case.variant]
            else:
                expected.cause = "reduced-precision"
        shared = set(recorder.inner_tensors(device.graph))
        inner = [name for name in recorder.inner_tensors(model.graph) if name in shared]
        taps = {"all": inner, "some": inner[2::3], "outputs": []}[case.taps]
        return recorder.record(device, self.data(case, "inputs"), taps)[0]

    def build(self, case: Case, seed: int, stem: Path) -> Expectation:
        folder = self.model_folder(case.model)
        source = Editor(onnx.load(folder / "model.onnx"), np.random.default_rng([self.seed, seed]))
        expected = Expectation([str(folder / "model.onnx"), "--inputs", str(folder / "inputs.npz")])
        if case.kind == "float":
            model = self.convert(case, self.plant(case, source.model, source, expected))
        elif case.variant == "bias-overflow":
            model = self.overflow(case, source, expected, stem)
        elif case.kind == "tuned":
            editor = Editor(self.healthy(case, source.model), source.random)
            tuning.TUNINGS[case.variant](
                editor,
                self.healthy(replace(case, style="float-basic"), source.model),
                self.data(case, "calibration"),
            )
            model = editor.model
        elif case.kind == "rewrite":
            rewritten = Editor(source.model, source.random)
            rewrites.REWRITES[case.variant](rewritten)
            assert not self.changes_outputs(case, source.model, rewritten.model)
            model = self.convert(case, rewritten.model)
        else:
            model = self.healthy(case, source.model)
        if case.variant == "epsilon" and Editor(model, source.random).nodes("BatchNormalization"):
            expected.cause = "attribute-changed"  # the BatchNorm is still there to show it
        if case.kind == "file":
            model = self.plant(case, model, source, expected)
        if case.kind in ("recording", "device", "sparse", *RUNTIME_KINDS):
            record = self.record_runtime if case.kind in RUNTIME_KINDS else self.record
            recorder.save(Path(f"{stem}.npz"), record(case, model, source, expected))
            expected.arguments += ["--recorded", f"{stem}.npz"]
        editor = Editor(model, source.random)
        if case.disguised:
            editor.disguise()
        onnx.save(editor.model, f"{stem}.onnx")
        expected.arguments += ["--candidate", f"{stem}.onnx"]
        return expected

    def make(self, case: Case, seed: int) -> Expectation | None:
        """None if the case does not apply."""
        note = self.model_folder(case.model) / f"{case.name}.json"
        if not note.exists():
            try:
                note.write_text(json.dumps(asdict(self.build(case, seed, note.with_suffix("")))))
            except LookupError:
                note.write_text("null")
        fields = json.loads(note.read_text())
        return Expectation(**fields) if fields else None
