"""Holds `melwave eval`'s pitch and levels to Praat's and SciPy's, for Griffin-Lim's copies of a folder's clips."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import parselmouth
import soundfile
from scipy import signal


def pitch(samples: np.ndarray, rate: int) -> np.ndarray:
    """In melwave's frames. Praat centres its own, and a shift of 5 ms moves the misses of a short clip by 5%."""
    samples = signal.resample_poly(samples, 16000, rate, window=("kaiser", 10))
    padded = np.pad(samples, (400, 401 + -len(samples) % 160))
    return parselmouth.Sound(padded, 16000).to_pitch_ac(0.01, 60, pitch_ceiling=1100).selected_array["frequency"]


def powers(samples: np.ndarray, rate: int, edges: list[int]) -> np.ndarray:
    hertz, density = signal.welch(np.pad(samples, 2048), rate, nperseg=2048, noverlap=1536, detrend=False)
    return np.array([density[(low <= hertz) & (hertz < high)].sum() for low, high in zip(edges, edges[1:])])


with tempfile.TemporaryDirectory() as folder:
    clips = sorted(str(path) for path in Path(sys.argv[1]).glob("*.flac"))
    cents, misses = [], []
    subprocess.run(["melwave", "synth", "griffin-lim", *clips, "--out", folder], check=True, capture_output=True)
    command = ["melwave", "eval", "universal", *clips, "--recipe", "tacotron2", "--json"]
    result = json.loads(subprocess.check_output(command))
    for path, clip in zip(clips, result["clips"], strict=True):
        recording, rate = soundfile.read(path)
        copy = soundfile.read(Path(folder) / f"{clip['name']}.wav")[0][: len(recording)]
        own, other = pitch(recording, rate), pitch(copy, rate)
        both = (own > 0) & (other > 0)
        errors = 1200 * np.abs(np.log2(other[both] / own[both]))
        cents.append(np.median(errors))
        misses.append(1 - (errors <= 50).sum() / ((own > 0) | (other > 0)).sum())
        levels = 10 * np.log10(powers(copy, rate, result["bands_hz"]) / powers(recording, rate, result["bands_hz"]))
        # Griffin-Lim leaves the band above the mel's top empty, where its files have the noise of 16 bits.
        assert np.abs(clip["griffin_lim"]["level_db"] - levels)[:-1].max() < 0.001

# The trackers differ on a few barely voiced frames, which only the means even out.
found = result["griffin_lim"]
print(found["pitch_cents"], np.mean(cents), found["pitch_misses"], np.mean(misses))
assert abs(found["pitch_cents"] / np.mean(cents) - 1) < 0.05
assert abs(found["pitch_misses"] - np.mean(misses)) < 0.01
