"""Fit the weights of crates/mel-file/src/layout.rs, which tells a square mel's bands from its frames.

    python scripts/fit_mel_layout.py TRAIN_FOLDER... --test FOLDER...

Squares are cut from mels of four recipes, as they are and blurred, noisy or standardised. Reports how many of them
the weights settle and how many they get wrong.
"""

import argparse
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from scipy.ndimage import gaussian_filter
from scipy.optimize import minimize

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "peer"))
import features

ZONES, CERTAIN, LEAST_SLOPE = 4, 9.0, 0.08
RECIPES = "tacotron2", "vocos", "whisper", "whisper-v3"


def measures(mel: np.ndarray) -> np.ndarray:
    above, here, below = mel[:-2], mel[1:-1], mel[2:]
    ripple = above - 2 * here + below
    along = here[:, 2:] - here[:, :-2], here[:, 2:] - 2 * here[:, 1:-1] + here[:, :-2], ripple[:, 2:] - ripple[:, :-2]
    parts = [*map(np.abs, ((below - above)[:, 1:-1], ripple[:, 1:-1], *along)), here[:, 1:-1]]
    zones = np.arange(len(here)) * ZONES // len(here)
    return np.array([[part[zones == zone].mean() for zone in range(ZONES)] for part in parts])


def evidence(square: np.ndarray) -> np.ndarray:
    """For the rows being bands; zeros for a square that is not judged."""
    square = (square - square.mean()) / (square.std() + 1e-12)
    both = np.array([measures(square), measures(square.T)])
    is_lively = both[:, [0, 2]].min() >= LEAST_SLOPE
    both[:, :5] = np.log(both[:, :5] + 1e-3)
    return (both[0] - both[1]).ravel() * is_lively


def forms(mel: np.ndarray, random: np.random.Generator) -> Iterator[np.ndarray]:
    smooth = gaussian_filter(mel, (0.6, 1.0))
    yield from (mel, smooth, gaussian_filter(mel, 2.0), smooth + random.normal(0, 0.1 * mel.std(), mel.shape))
    yield (mel - mel.mean(1, keepdims=True)) / (mel.std(1, keepdims=True) + 1e-6)


def examples(folders: list[Path], stride: int) -> np.ndarray:
    random, rows = np.random.default_rng(0), []
    for clip in sorted(clip for folder in folders for clip in folder.glob("*.flac")):
        for recipe in (features.RECIPES[name] for name in RECIPES):
            for mel in forms(features.log_mel(features.read(clip, recipe, resample=True), recipe), random):
                bands, frames = mel.shape
                rows += [evidence(mel[:, start : start + bands]) for start in range(0, frames - bands, stride)]
    return np.array(rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train", type=Path, nargs="+")
    parser.add_argument("--test", type=Path, nargs="+", required=True)
    args = parser.parse_args()
    train, test = examples(args.train, 150), examples(args.test, 40)

    def loss(weights: np.ndarray) -> float:
        return float(np.logaddexp(0, -train @ weights).mean() + 1e-4 * weights @ weights)

    weights = minimize(loss, np.zeros(train.shape[1])).x.round(1)
    print(weights.reshape(-1, ZONES).tolist())
    for name, leads in ("train", train @ weights), ("test", test @ weights):
        right, wrong = np.mean(leads >= CERTAIN), np.sum(leads <= -CERTAIN)
        print(f"{name}: {len(leads)} squares, {right:.0%} settled, {wrong} wrong, lowest lead {leads.min():.1f}")


if __name__ == "__main__":
    main()
