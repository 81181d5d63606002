"""The peer's samples for a clip at a given pitch: python speak_with_f0.py MODEL CLIP RECIPE FOLDER

FOLDER gets `mel.npy`, the pitch in several formats under the name `f0`, and `peer.wav`.
"""

import sys
from pathlib import Path

import numpy as np
import soundfile
import torch
from safetensors.torch import save_file

import features
import pitched
from pitched_synth import load

model, recipe, folder = load(sys.argv[1]), features.RECIPES[sys.argv[3]], Path(sys.argv[4])
audio = features.read(sys.argv[2], recipe, resample=True)[: recipe.rate]
mel = torch.tensor(features.log_mel(audio, recipe), dtype=torch.float32)
f0 = 200 + 40 * torch.sin(torch.arange(mel.shape[1]) / 9)
np.save(folder / "mel.npy", mel.numpy())
np.save(folder / "f0.npy", f0.double().numpy())
np.savez(folder / "f0.npz", mel=mel.numpy(), f0=f0[:, None].numpy())
torch.save(dict(mel=mel, f0=f0[None]), folder / "f0.pt")
save_file(dict(mel=mel.contiguous(), pitch=f0), folder / "f0.safetensors")
soundfile.write(folder / "peer.wav", model.speak(pitched.Transform(recipe), mel, pitch=f0).clamp(-1, 1), recipe.rate)
