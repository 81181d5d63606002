"""Draw mel settings, make each mel with features.py, and have `melwave inspect --audio` recover them.

python check_inspect.py MELWAVE FOLDER [DRAWS] [SEED]

The recovered section is put through features.py again, so melwave's own measure of the error is not trusted. Blurred
mels of the named recipes must get their settings. A mel with another clip must be refused.
"""

import json
import re
import subprocess
import sys
import tempfile
import time
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
from scipy.ndimage import gaussian_filter, uniform_filter

import features

FRAMINGS = {  # rate: (n_fft, win, hop)
    16000: [(512, 400, 160), (1024, 800, 200), (800, 800, 200), (1024, 1024, 256), (1280, 1280, 320), (1024, 640, 160)],
    22050: [(1024, 1024, 256), (2048, 1100, 275), (1024, 800, 220), (2048, 2048, 512), (512, 512, 128)],
    24000: [(2048, 1200, 300), (1024, 1024, 256), (1920, 1920, 480), (1024, 960, 240), (1200, 1200, 300)],
    44100: [(2048, 2048, 512), (2048, 1764, 441)],
    48000: [(2048, 2048, 480), (4096, 2400, 600)],
}


def draw(random: np.random.Generator) -> features.Recipe:
    def one(*options: Any) -> Any:
        return options[random.integers(len(options))]

    rate = one(*FRAMINGS)
    n_fft, win, hop = one(*FRAMINGS[rate])
    mels = one(40, 64, 80, 80, 100, 128)
    fmax = one(rate / 2, 7600, 8000, random.integers(50, 80) * 100.0, min(rate / 2, 11025))
    log, shift, factor = one(
        ("ln", 0, 1), ("ln", 0, 1), ("log10", 0, 1), ("log10", 0, 20), ("log10", 5, 0.2), ("ln", 0.3, 1)
    )
    recipe = features.Recipe(
        rate, n_fft, hop, mels, fmax, pad=one(n_fft // 2, n_fft // 2, (n_fft - hop) // 2, 0), win=win
    )
    recipe = replace(
        recipe, fmin=one(0, 0, 20, 40, 55, 80, 125), log=log, shift=shift, factor=factor, power=one(1, 1, 2)
    )
    recipe = replace(
        recipe, scale=one("slaney", "htk"), norm=one("area", "none"), pad_mode=one("reflect", "reflect", "zeros")
    )
    limits = one(
        {}, {}, {"floor": 1e-10}, {"floor": 1e-3}, {"floor": 0, "offset": 1e-4}, {"epsilon": 1e-6}, {"ceiling": 1}
    )
    stats = one((), (), (), [random.normal(-3, 1, mels).tolist(), random.uniform(0.5, 2, mels).tolist()])
    recipe = replace(recipe, preemphasis=one(0, 0, 0, 0.97, 0.9))
    return replace(recipe, **limits, stats=stats, window=one("periodic", "periodic", "periodic", "symmetric"))


def inspect(mel: np.ndarray, audio: np.ndarray, rate: int) -> tuple[features.Recipe | None, float]:
    """The recipe that melwave finds, and the seconds that it took."""
    with tempfile.TemporaryDirectory() as folder:
        np.save(f"{folder}/mel.npy", mel.astype(np.float32))
        soundfile.write(f"{folder}/clip.wav", audio, rate, "FLOAT")
        began = time.monotonic()
        done = subprocess.run(
            [MELWAVE, "inspect", "mel.npy", "--audio", "clip.wav", "--json"], cwd=folder, capture_output=True
        )
    if done.returncode and not re.search(b"nothing fits|cannot tell", done.stderr):
        sys.exit(done.stderr.decode())
    return features.recipe_of(json.loads(done.stdout)["mel"]) if done.stdout else None, time.monotonic() - began


def speech(clip: Path, recipe: features.Recipe, random: np.random.Generator) -> np.ndarray:
    """With a faint hiss, so that a higher rate than the clip's has no empty bands."""
    audio = features.read(clip, recipe, resample=True)
    return (audio + random.normal(0, 1e-4, len(audio)) * np.exp(np.sin(np.arange(len(audio)) / 3000))).astype(
        np.float32
    )


def recovers(label: str, recipe: features.Recipe, audio: np.ndarray, given: np.ndarray, limit: float) -> bool:
    found, seconds = inspect(given, audio, recipe.rate)
    expected, error = features.log_mel(audio, recipe), np.inf
    if found and (got := features.log_mel(audio, found)).shape == expected.shape:
        error = np.abs(got - expected).mean()
    print(f"{'ok  ' if error < limit else 'FAIL'} {label}: error {error:.1e} in {seconds:.1f} s", flush=True)
    if error >= limit:
        for own in recipe, found:
            print(
                "    ",
                own and {key: value for key, value in asdict(own).items() if key != "stats"},
                own and len(own.stats),
            )
    return error < limit


def check(number: int, clips: list[Path], seed: int) -> bool:
    random = np.random.default_rng([seed, number])
    clip, other = (clips[index] for index in random.choice(len(clips), 2, replace=False))
    if number % 3 < 2:
        audio = speech(clip, recipe := draw(random), random)
        mel = features.log_mel(audio, recipe)
        return recovers(f"draw {number}", recipe, audio, mel.T if number % 2 else mel, 0.01)
    name, recipe = list(features.RECIPES.items())[(seed + number // 3) % len(features.RECIPES)]
    audio, wrong = speech(clip, recipe, random), speech(other, recipe, random)
    mel = features.log_mel(audio, recipe)
    blurred = uniform_filter(mel, 3, mode="nearest") if number % 2 else gaussian_filter(mel, (0.6, 1.0), mode="nearest")
    is_named = recovers(
        f"blurred {name}", recipe, audio, blurred + random.normal(0, 0.03 * (number % 4) * mel.std(), mel.shape), 0.02
    )
    found, seconds = inspect(mel, np.resize(wrong, len(audio)), recipe.rate)
    print(f"{'FAIL' if found else 'ok  '} another clip, in {seconds:.1f} s")
    return is_named and not found


def recovers_further_steps(clip: Path, seed: int) -> bool:
    """Settings that no named recipe has, with pre-emphasis, and with torchaudio's filter bank left at 16 kHz."""
    random, passed = np.random.default_rng([seed]), []
    for label, changes in ("pre-emphasis", {"preemphasis": 0.95}), ("bank", {"bank_rate": 16000, "fmax": 8000}):
        recipe = replace(features.RECIPES["vocos"], hop=240, **changes)
        audio = speech(clip, recipe, random)
        passed.append(recovers(label, recipe, audio, features.log_mel(audio, recipe), 1e-4))
    return all(passed)


if __name__ == "__main__":
    MELWAVE, clips = Path(sys.argv[1]).resolve(), sorted(Path(sys.argv[2]).rglob("*.flac"))
    draws, seed = [*map(int, sys.argv[3:]), *(12, 0)[len(sys.argv) - 3 :]]
    passed = [check(number, clips, seed) for number in range(draws)]
    passed.append(recovers_further_steps(clips[seed % len(clips)], seed))
    sys.exit(not all(passed))
