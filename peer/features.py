"""melwave's mel recipes and mu-law code, in float64 on torchaudio's filter bank and torch's STFT.

python features.py RECIPE clip.wav mel.npy    # compare a melwave mel with this reference
"""

import sys
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
import torch
from scipy.signal import lfilter
from torchaudio.functional import melscale_fbanks


@dataclass(frozen=True)
class Recipe:
    rate: int
    n_fft: int
    hop: int
    mels: int
    fmax: float
    pad: int
    htk: bool = False  # HTK scale with unnormalised triangles; otherwise Slaney scale and area
    epsilon: float = 0.0  # added to the power before the square root
    floor: float = 1e-5
    whisper: bool = False


RECIPES = {
    "tacotron2": Recipe(22050, 1024, 256, 80, 8000, pad=512),
    "nv-wavenet": Recipe(16000, 800, 200, 80, 8000, pad=400),
    "hifigan": Recipe(22050, 1024, 256, 80, 8000, pad=384, epsilon=1e-9),
    "bigvgan": Recipe(24000, 1024, 256, 100, 12000, pad=384, epsilon=1e-9),
    "vocos": Recipe(24000, 1024, 256, 100, 12000, pad=512, htk=True, floor=1e-7),
    "whisper": Recipe(16000, 400, 160, 80, 8000, pad=200, floor=1e-10, whisper=True),
    "whisper-v3": Recipe(16000, 400, 160, 128, 8000, pad=200, floor=1e-10, whisper=True),
}


def recipe_of(mel: dict[str, Any]) -> Recipe:
    """From the `mel` section of a model's header."""
    overrides = {key: mel[key] for key in ("rate", "n_fft", "hop", "mels", "fmax", "pad") if key in mel}
    return replace(RECIPES[mel["recipe"]], **overrides)


def basis(recipe: Recipe) -> np.ndarray:
    norm, scale = (None, "htk") if recipe.htk else ("slaney", "slaney")
    torch.set_default_dtype(torch.float64)
    bank = melscale_fbanks(recipe.n_fft // 2 + 1, 0.0, recipe.fmax, recipe.mels, recipe.rate, norm, scale)
    torch.set_default_dtype(torch.float32)
    return bank.T.numpy()


def log_mel(audio: np.ndarray, recipe: Recipe) -> np.ndarray:
    """[samples] in -1..1 -> [mels, frames]."""
    padded = np.pad(audio.astype(np.float64), recipe.pad, mode="reflect")
    window = torch.hann_window(recipe.n_fft, dtype=torch.float64)
    spectrum = torch.stft(
        torch.from_numpy(padded), recipe.n_fft, recipe.hop, window=window, center=False, return_complex=True
    )
    power = spectrum.abs().numpy() ** 2
    if recipe.whisper:
        mel = np.log10(np.maximum(basis(recipe) @ power[:, :-1], recipe.floor))
        return (np.maximum(mel, mel.max() - 8) + 4) / 4
    return np.log(np.maximum(basis(recipe) @ np.sqrt(power + recipe.epsilon), recipe.floor))


def encode(audio: np.ndarray, classes: int = 256, preemphasis: float = 0.0) -> np.ndarray:
    audio = audio.astype(np.float64)
    x = np.clip(audio - preemphasis * np.concatenate([[0.0], audio[:-1]]), -1, 1)
    mu = classes - 1
    return np.floor((np.sign(x) * np.log1p(mu * np.abs(x)) / np.log1p(mu) + 1) / 2 * mu + 0.5).astype(np.int64)


def decode(codes: np.ndarray, classes: int = 256, preemphasis: float = 0.0) -> np.ndarray:
    y = 2 * codes / (classes - 1) - 1
    return lfilter([1.0], [1.0, -preemphasis], np.sign(y) * (classes ** np.abs(y) - 1) / (classes - 1))


def read(path: str | Path, recipe: Recipe) -> np.ndarray:
    """A clip that is already at the recipe's rate, mixed to mono."""
    audio, rate = soundfile.read(path, always_2d=True)
    if rate != recipe.rate:
        raise ValueError(f"{path} is at {rate} Hz and the recipe at {recipe.rate} Hz")
    return audio.mean(1)


if __name__ == "__main__":
    chosen = RECIPES[sys.argv[1]]
    expected, got = log_mel(read(sys.argv[2], chosen), chosen), np.load(sys.argv[3])
    if got.shape != expected.shape:
        sys.exit(f"shape {got.shape}, expected {expected.shape}")
    error = np.abs(got - expected)
    print(f"largest error {error.max():.2e}, mean {error.mean():.2e}")
    sys.exit(not (error.max() < 5e-3 and error.mean() < 2e-5))
