"""Time a stream through the Python package, whole and in pieces of 16, 8 and 1 frames. Each is the best of five runs.

python scripts/time_stream.py [MODEL]
"""

import json
import sys
import time
import timeit

import melwave
import numpy as np


def streamed(vocoder: melwave.Vocoder, mel: np.ndarray, piece: int) -> tuple[float, list[float]]:
    """The seconds in all, and the milliseconds of each push that gave samples."""
    stream, waits, began = vocoder.stream(), [], time.perf_counter()
    for start in range(0, mel.shape[1], piece):
        pushed = time.perf_counter()
        if len(stream.push(mel[:, start : start + piece])):
            waits.append(round(1e3 * (time.perf_counter() - pushed), 2))
    stream.finish()
    return time.perf_counter() - began, waits


if __name__ == "__main__":
    vocoder = melwave.Vocoder(sys.argv[1] if sys.argv[1:] else "universal", "tacotron2")
    mel = vocoder.mel(np.random.default_rng(0).normal(0, 0.05, 10 * vocoder.rate))
    print(json.dumps(dict(real_time=round(10 / min(timeit.repeat(lambda: vocoder(mel), number=1)), 1))))
    for piece in (16, 8, 1):
        seconds, waits = min(streamed(vocoder, mel, piece) for _ in range(5))
        timing = dict(first_samples_ms=waits[0], median_push_ms=float(np.median(waits)))
        print(json.dumps(dict(piece=piece, real_time=round(10 / seconds, 1), **timing)))
