"""Time an exported model, HiFi-GAN V1 and Vocos in onnxruntime, in turns, on one clip of 10 s.

python bench_onnx.py MODEL.onnx [THREADS]
python bench_onnx.py --save-vocos FILE.onnx

Prints the best of five runs of each. The rivals' weights are random, which does not change the time.
"""

import io
import json
import sys
import time
from pathlib import Path

import numpy as np
import onnxruntime
import torch

import bench_rivals
from bench_rivals import FRAMES, RECIPE


def exported(model: torch.nn.Module) -> bytes:
    file = io.BytesIO()
    example, axes = (torch.zeros(1, RECIPE.mels, 8),), {"mel": {0: "batch", 2: "frames"}}
    torch.onnx.export(model, example, file, input_names=["mel"], dynamic_axes=axes, opset_version=17, dynamo=False)  # type: ignore[arg-type]
    return file.getvalue()


def hifigan_v1() -> bytes:
    model = bench_rivals.hifigan(512)
    for layer in model.modules():
        # onnxruntime refuses "same" with a dilation.
        if isinstance(layer, torch.nn.Conv1d) and layer.padding == "same":
            layer.padding = (layer.dilation[0] * (layer.kernel_size[0] - 1) // 2,)
    return exported(model)


class VocosSpectrum(bench_rivals.Vocos):
    """As Vocos is published for onnxruntime: the caller does the inverse STFT, which is not timed."""

    def forward(self, mel: torch.Tensor) -> torch.Tensor:
        level, phase = self.spectrum(mel).chunk(2, 1)
        return torch.cat([level.exp(), phase.cos(), phase.sin()], 1)


def seconds(session: onnxruntime.InferenceSession) -> float:
    mel = np.random.default_rng(0).normal(-4, 1, (1, RECIPE.mels, FRAMES)).astype(np.float32)
    began = time.perf_counter()
    session.run(None, {"mel": mel})
    return time.perf_counter() - began


if __name__ == "__main__":
    if sys.argv[1] == "--save-vocos":
        Path(sys.argv[2]).write_bytes(exported(VocosSpectrum()))
        sys.exit()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = int(sys.argv[2]) if sys.argv[2:] else 0
    models = {"exported": sys.argv[1], "hifigan-v1": hifigan_v1(), "vocos": exported(VocosSpectrum())}
    sessions = [onnxruntime.InferenceSession(model, options) for model in models.values()]
    best = np.min([[seconds(session) for session in sessions] for _ in range(5)], 0)
    for name, taken in zip(models, best):
        print(json.dumps(dict(model=name, real_time=round(FRAMES * RECIPE.hop / RECIPE.rate / taken, 2))))
