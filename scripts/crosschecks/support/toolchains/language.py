"""Exports and converts published language models with their stock tools. Arguments: DIR/MODEL/KIND.onnx"""

import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
from huggingface_hub import hf_hub_download
from onnxruntime.quantization import QuantType, quantize_dynamic
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from onnxruntime.transformers.float16 import convert_float_to_float16
from onnxruntime.transformers.fusion_options import FusionOptions
from onnxruntime.transformers.optimizer import optimize_model
from transformers import AutoTokenizer, WhisperFeatureExtractor

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
HUB_NAMES = {
    "minilm": "Xenova/all-MiniLM-L6-v2",
    "t5": "google-t5/t5-small",
    "gpt2": "distilbert/distilgpt2",
    "smol": SMOL,
    "genai": SMOL,
    "whisper": "openai/whisper-tiny",
}
TEXTS = [
    "The river rose all night, and by morning the lower fields were under a foot of brown water.",
    "To make bread, mix flour, water, salt and yeast, and leave the dough in a warm place until it doubles.",
    "She missed the last train and walked home.",
    "A prime number is a whole number greater than one that no smaller number divides, except one.",
]


def write_inputs(model: str, texts: list[str], target: Path) -> None:
    tokenizer = AutoTokenizer.from_pretrained(HUB_NAMES[model])
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    arrays = dict(tokenizer(texts, padding=True, truncation=True, max_length=128, return_tensors="np"))
    arrays["position_ids"] = np.maximum(arrays["attention_mask"].cumsum(axis=1) - 1, 0)
    graph = onnx.load(target.with_name("float.onnx"), load_external_data=False).graph
    np.savez(target, **{value.name: arrays[value.name] for value in graph.input if value.name in arrays})


def passages(count: int, fewest_sentences: int) -> list[str]:
    draws = np.random.default_rng(1)
    return [" ".join(draws.choice(TEXTS, draws.integers(fewest_sentences, 13))) for _ in range(count)]


def write_clips(target: Path) -> None:
    """Two half-minutes of a wavering, pulsing tone with its overtones, in faint noise."""
    extractor, draws = WhisperFeatureExtractor(), np.random.default_rng(1)
    time = np.arange(30 * extractor.sampling_rate) / extractor.sampling_rate
    clips = []
    for pitch in (120, 210):
        phase = 2 * np.pi * pitch * (time + 0.05 * np.sin(2 * time))
        voice = sum(np.sin(overtone * phase) / overtone for overtone in range(1, 20))
        clips.append(0.1 * voice * np.sin(9 * time) ** 2 + draws.normal(0, 0.003, time.size))
    np.savez(target, **extractor(clips, sampling_rate=extractor.sampling_rate, return_tensors="np"))


def by_optimum(model: str, task: str, file: str, target: Path) -> None:
    with tempfile.TemporaryDirectory() as folder:
        command = ["export", "onnx", "--model", HUB_NAMES[model], "--task", task, folder]
        subprocess.run([Path(sys.executable).with_name("optimum-cli"), *command], check=True)
        shutil.move(Path(folder) / file, target)


def by_genai(precision: str, target: Path) -> None:
    with tempfile.TemporaryDirectory() as folder:
        builder = [sys.executable, "-m", "onnxruntime_genai.models.builder", "-m", SMOL, "-e", "cpu"]
        subprocess.run(
            [*builder, "-p", precision, "-o", folder, "--extra_options", "hf_token=false"], check=True
        )
        onnx.save(onnx.load(Path(folder) / "model.onnx"), target)


def download(file: str, target: Path) -> None:
    shutil.copy(hf_hub_download(HUB_NAMES["minilm"], f"onnx/{file}"), target)


def to_four_bits(source: Path, target: Path, *, symmetric: bool) -> None:
    quantizer = MatMulNBitsQuantizer(onnx.load(source), block_size=32, is_symmetric=symmetric)
    quantizer.process()
    quantizer.model.save_model_to_file(str(target))


def optimize(level: int, source: Path, target: Path) -> None:
    """As optimum's levels do: O2 fuses, O3 approximates Gelu too, and O4 is that in float16."""
    options = FusionOptions("bert")
    options.enable_gelu_approximation = level >= 3
    optimized = optimize_model(str(source), "bert", 12, 384, optimization_options=options, opt_level=1)
    if level == 4:
        optimized.convert_float_to_float16(keep_io_types=True)
    optimized.save_model_to_file(str(target))


def make(model: str, kind: str, target: Path) -> None:
    source = target.with_name("float.onnx")
    recipes: dict[str, Callable[[], None]] = {
        "minilm/float": lambda: download("model.onnx", target),
        "minilm/published": lambda: download("model_quantized.onnx", target),
        "t5/float": lambda: by_optimum(model, "text2text-generation", "encoder_model.onnx", target),
        "genai/float": lambda: by_genai("fp32", target),
        "genai/int4": lambda: by_genai("int4", target),
        "float": lambda: by_optimum(model, "text-generation-with-past", "model.onnx", target),
        "whisper/float": lambda: by_optimum(
            model, "automatic-speech-recognition", "encoder_model.onnx", target
        ),
        "inputs": lambda: write_inputs(model, TEXTS, target),
        "minilm/benchmark": lambda: write_inputs(model, passages(64, 1), target),
        "smol/benchmark": lambda: write_inputs(model, passages(8, 12), target),
        "whisper/benchmark": lambda: write_clips(target),
        "int4": lambda: to_four_bits(source, target, symmetric=True),
        "asymmetric": lambda: to_four_bits(source, target, symmetric=False),
        "int8": lambda: quantize_dynamic(source, target, weight_type=QuantType.QInt8),
        "float16": lambda: onnx.save(convert_float_to_float16(onnx.load(source), keep_io_types=True), target),
        "O2": lambda: optimize(2, source, target),
        "O3": lambda: optimize(3, source, target),
        "O4": lambda: optimize(4, source, target),
    }
    (recipes.get(f"{model}/{kind}") or recipes[kind])()


if __name__ == "__main__":
    for path in map(Path, sys.argv[1:]):
        path.parent.mkdir(parents=True, exist_ok=True)
        unfinished = path.with_stem("unfinished")
        make(path.parent.name, path.stem, unfinished)
        unfinished.rename(path)
