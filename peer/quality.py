"""How close synthesized clips come to their originals: mel distance, STOI and wide-band PESQ.

python quality.py ORIGINALS SYNTHESIZED    # folders of 22,050 Hz clips with the same stems
"""

import json
import sys
from pathlib import Path

import numpy as np
from pesq import pesq
from pystoi import stoi
from scipy.signal import resample_poly

import features

RECIPE = features.RECIPES["tacotron2"]


def compare(original: np.ndarray, copy: np.ndarray) -> list[float]:
    length = min(len(original), len(copy))
    pair = original[:length], copy[:length]
    first, second = (features.log_mel(audio, RECIPE) for audio in pair)
    wide_band = [resample_poly(audio, 320, 441) for audio in pair]
    return [np.abs(first - second).mean(), stoi(*pair, RECIPE.rate), pesq(16000, *wide_band, "wb")]


if __name__ == "__main__":
    originals, copies = map(Path, sys.argv[1:3])
    rows = [
        compare(features.read(path, RECIPE), features.read(copies / f"{path.stem}.wav", RECIPE))
        for path in sorted(originals.iterdir())
    ]
    print(json.dumps(dict(zip(("mel_l1", "stoi", "pesq"), np.mean(rows, 0).round(3).tolist()))))
