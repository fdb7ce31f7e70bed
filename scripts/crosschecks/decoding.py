#!/usr/bin/env python3
"""Holds qcheck's figures for a decoder against those that ONNX Runtime's outputs give.

A small seeded decoder with grouped queries and a cache gets padded prompts, and then decodes. Its candidate
has weights of 5 bits, so both sides are deterministic. Usage: decoding.py QCHECK
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.parser
from numpy.typing import NDArray
from support.literal import Arrays, run_literally, sqnr_db

STEPS = 3
LENGTHS = (8, 5, 3)
RANDOM = np.random.default_rng(1)
SHAPES = {"E": (50, 64), "G": (64,), "QKV": (64, 128), "O": (64, 64), "HEAD": (64, 50)}
DECODER = """
<ir_version: 10, opset_import: ["" : 21, "com.microsoft" : 1]>
g (int64[N,S] ids, int64[N,T] mask, float[N,2,P,16] old_keys, float[N,2,P,16] old_values)
    => (float[N,S,50] logits, float[N,S,64] hidden, float[N,2,T,16] keys, float[N,2,T,16] values)
    <int64[1] one = {1}, int64 second = {1}> {
    e = Gather (E, ids)
    x = SimplifiedLayerNormalization <epsilon = 1e-5, axis = -1> (e, G)
    qkv = MatMul (x, QKV)
    lengths = ReduceSum (mask, one)
    places = Sub (lengths, one)
    last = Cast <to = 6> (places)
    shape = Shape (mask)
    width = Gather (shape, second)
    total = Cast <to = 6> (width)
    a, keys, values = com.microsoft.GroupQueryAttention <num_heads = 4, kv_num_heads = 2, do_rotary = 1>
        (qkv, "", "", old_keys, old_values, last, total, COS, SIN)
    o = MatMul (a, O)
    hidden = Add (o, e)
    logits = MatMul (hidden, HEAD)
}"""


def build(weights: Arrays, rounded: bool) -> onnx.ModelProto:
    model = onnx.parser.parse_model(DECODER)
    for name, array in weights.items():
        stored: Arrays = {name: array}
        if rounded and name in ("QKV", "O", "HEAD"):
            scale = np.asarray(np.abs(array).max() / 15, np.float32)
            stored = {f"{name}_q": np.rint(array / scale).astype(np.int8), f"{name}_scale": scale}
            model.graph.node.insert(0, onnx.helper.make_node("DequantizeLinear", list(stored), [name]))
        model.graph.initializer.extend(onnx.numpy_helper.from_array(v, k) for k, v in stored.items())
    return model


def log_softmax(scores: NDArray[Any]) -> NDArray[np.float64]:
    wide = scores.astype(np.float64)
    return np.asarray(wide - np.log(np.exp(wide).sum(-1, keepdims=True)))


def decode(models: list[onnx.ModelProto], prompt: NDArray[Any]) -> list[list[Arrays]]:
    """Each model's outputs at each step. Both get the first one's choice, and each its own cache."""
    empty = np.zeros((1, 2, 0, 16), np.float32)
    steps: list[list[Arrays]] = [[{"keys": empty, "values": empty}] for _ in models]
    ids = prompt[None]
    for step in range(STEPS + 1):
        mask = np.ones((1, len(prompt) + step), np.int64)
        for model, own in zip(models, steps, strict=True):
            cache = {"old_keys": own[-1]["keys"], "old_values": own[-1]["values"]}
            own.append(run_literally(model, {"ids": ids, "mask": mask, **cache}))
        ids = steps[0][-1]["logits"][:, -1:].argmax(-1)
    return [own[1:] for own in steps]


def expected_figures(models: list[onnx.ModelProto], prompts: list[NDArray[Any]]) -> dict[str, float]:
    runs = [decode(models, prompt) for prompt in prompts]
    ours, theirs = (
        np.concatenate([log_softmax(step["logits"][0]) for run in runs for step in run[side]])
        for side in (0, 1)
    )
    figures = {
        "kl_divergence": float((np.exp(ours) * (ours - theirs)).sum(-1).mean()),
        "top1_agreement": 100 * float((ours.argmax(-1) == theirs.argmax(-1)).mean()),
    }
    for side, key in enumerate(("float_perplexity", "perplexity")):
        likelihoods = [
            log_softmax(run[side][0]["logits"][0])[np.arange(len(prompt) - 1), prompt[1:]]
            for run, prompt in zip(runs, prompts, strict=True)
        ]
        figures[key] = float(np.exp(-np.concatenate(likelihoods).mean()))
    a, b = (np.stack([run[side][0]["hidden"][0].mean(0) for run in runs]) for side in (0, 1))
    cosines = (a * b).sum(-1) / np.linalg.norm(a, axis=-1) / np.linalg.norm(b, axis=-1)
    return {**figures, "pooled_cosine": float(cosines.mean())}


def sqnr_by_position(models: list[onnx.ModelProto], prompts: list[NDArray[Any]]) -> list[float]:
    texts = [
        [np.concatenate([step["logits"][0] for step in side]) for side in decode(models, prompt)]
        for prompt in prompts
    ]
    return [
        sqnr_db(*(np.stack([text[side][at] for text in texts if at < len(text[0])]) for side in (1, 0)))
        for at in range(max(LENGTHS) + STEPS)
    ]


def main() -> int:
    if len(sys.argv) != 2:
        print(__doc__, file=sys.stderr)
        return 2
    weights = {name: RANDOM.standard_normal(shape) / 4 for name, shape in SHAPES.items()}
    angles = np.arange(16)[:, None] / 100 ** (np.arange(8) / 8)
    weights |= {"G": weights["G"] + 1, "COS": np.cos(angles), "SIN": np.sin(angles)}
    models = [build({k: v.astype(np.float32) for k, v in weights.items()}, each) for each in (False, True)]
    ids = RANDOM.integers(0, 50, (len(LENGTHS), max(LENGTHS)))
    mask = (np.arange(max(LENGTHS)) < np.array(LENGTHS)[:, None]).astype(np.int64)
    prompts = [row[:length] for row, length in zip(ids, LENGTHS, strict=True)]
    expected = expected_figures(models, prompts)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        onnx.save(models[0], folder / "model.onnx")
        onnx.save(models[1], folder / "candidate.onnx")
        np.savez(folder / "inputs.npz", ids=ids, mask=mask)
        flags = f"--candidate candidate.onnx --inputs inputs.npz --decode {STEPS} --out run".split()
        command = [str(Path(sys.argv[1]).resolve()), "run", "model.onnx", *flags]
        subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL)
        logits, hidden = json.loads((folder / "run/result.json").read_text())["outputs"][:2]
    failed = not np.allclose(logits["position_sqnr_db"], sqnr_by_position(models, prompts), atol=0.01)
    print(f"{'FAIL' if failed else 'ok  '} the SQNR at each of {len(logits['position_sqnr_db'])} positions")
    for key, figure in expected.items():
        measured = (hidden if key == "pooled_cosine" else logits)[key]
        agrees = abs(measured - figure) <= 1e-4 * figure
        print(f"{'ok  ' if agrees else 'FAIL'} {key}: {measured:.6g}, and {figure:.6g} in ONNX Runtime")
        failed |= not agrees
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
