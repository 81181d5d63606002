"""Load a melwave model into PyTorch, and score a recording that is at the model's rate.

PYTHONPATH=peer python examples/load_in_pytorch.py models/voice/model.safetensors clip.wav
"""

import json
import sys

from safetensors import safe_open
from safetensors.torch import load_file

import features
import models
import score

model_path, clip_path = sys.argv[1:]
with safe_open(model_path, "pt") as file:
    header = json.loads(file.metadata()["melwave"])
recipe, audio = features.recipe_of(header["mel"]), header["audio"]

model = models.build(header["model"], recipe.mels, 2 ** audio["bits"])  # a plain torch.nn.Module
model.load_state_dict(load_file(model_path))

clip = score.prepare(clip_path, recipe, audio["bits"], audio["preemphasis"])
nll, samples = score.mean_nll(model.eval(), [clip], recipe.hop)
print(json.dumps({"nll": nll, "samples": samples}))
