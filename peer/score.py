"""Score audio under a melwave model with none of melwave's code; `melwave eval` must agree.

python score.py RUN/model.safetensors clip.wav...
"""

import json
import sys
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from safetensors.torch import load_file
from torch import Tensor

import features
import models

Clip = tuple[Tensor, Tensor]


def load(path: str) -> tuple[models.Model, features.Recipe, dict[str, Any]]:
    """The model, its mel recipe and its [audio] settings."""
    with safe_open(path, "pt") as file:
        header = json.loads(file.metadata()["melwave"])
    recipe, audio = features.recipe_of(header["mel"]), header["audio"]
    model = models.build(header["model"], recipe.mels, 2 ** audio["bits"])
    model.load_state_dict(load_file(path))
    return model.eval(), recipe, audio


def prepare(path: str | Path, recipe: features.Recipe, bits: int, preemphasis: float) -> Clip:
    """A clip's mel and its codes, cut to whole frames, with one silent code in front."""
    audio = features.read(path, recipe)
    codes = torch.from_numpy(features.encode(audio, 2**bits, preemphasis))[: len(audio) // recipe.hop * recipe.hop]
    mel = torch.from_numpy(features.log_mel(audio, recipe)).float()
    return mel, torch.cat([torch.tensor([2**bits // 2]), codes])


@torch.no_grad()
def mean_nll(model: models.Model, clips: list[Clip], hop: int) -> tuple[float, int]:
    """Teacher-forced nats per sample over whole clips, and the count of samples."""
    total, count = 0.0, 0
    for mel, codes in clips:
        samples = len(codes) - 1
        logits = model(codes[None, :-1], models.frame_window(mel, 0, samples // hop)[None], hop)
        total += models.loss(logits, codes[None, 1:]).item() * samples
        count += samples
    return total / count, count


if __name__ == "__main__":
    model, recipe, audio = load(sys.argv[1])
    clips = [prepare(path, recipe, audio["bits"], audio["preemphasis"]) for path in sys.argv[2:]]
    nll, samples = mean_nll(model, clips, recipe.hop)
    print(json.dumps({"nll": nll, "samples": samples}))
