"""Qualcomm's AIMET."""

from pathlib import Path

import onnx
from aimet_onnx import QuantizationSimModel
from aimet_onnx.batch_norm_fold import fold_all_batch_norms_to_weight

from support.toolchains.jobs import Source, serve


def quantize(source: Source, target: Path) -> None:
    model, samples = onnx.load(source.model), source.calibration_samples()
    fold_all_batch_norms_to_weight(model)
    simulation = QuantizationSimModel(model, dummy_input=samples[0])
    simulation.compute_encodings(samples)
    onnx.save(simulation.to_onnx_qdq(), target)


if __name__ == "__main__":
    serve({"aimet": quantize})
