"""Time a stream through the Python package, in pieces of 16 frames.

python scripts/time_stream.py [MODEL]
"""

import json
import sys
import time

import melwave
import numpy as np

PIECE = 16

if __name__ == "__main__":
    vocoder = melwave.Vocoder(sys.argv[1] if sys.argv[1:] else "universal", "tacotron2")
    mel = vocoder.mel(np.random.default_rng(0).normal(0, 0.05, 10 * vocoder.rate))
    stream, waits, began = vocoder.stream(), [], time.perf_counter()
    for start in range(0, mel.shape[1], PIECE):
        pushed = time.perf_counter()
        if len(stream.push(mel[:, start : start + PIECE])):
            waits.append(round(1e3 * (time.perf_counter() - pushed), 1))
    stream.finish()
    real_time = round(10 / (time.perf_counter() - began), 1)
    print(json.dumps(dict(real_time=real_time, first_samples_ms=waits[0], median_push_ms=float(np.median(waits)))))
