"""Time the usual Python ways from a folder of 22,050 Hz clips to tacotron2 mels in .npy files.

    python bench_features.py FOLDER

One thread per core. Imports and one warm-up clip are left out of the time, which favours Python.
"""

import json
import os
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import librosa
import numpy as np
import soundfile
import torch
import torchaudio

transform = torchaudio.transforms.MelSpectrogram(
    22050, 1024, hop_length=256, f_max=8000, n_mels=80, power=1, norm="slaney", mel_scale="slaney"
)


def with_librosa(audio: np.ndarray) -> np.ndarray:
    mel = librosa.feature.melspectrogram(
        y=audio, sr=22050, n_fft=1024, hop_length=256, n_mels=80, fmax=8000, power=1, pad_mode="reflect"
    )
    return np.log(np.maximum(mel, 1e-5))


def with_torchaudio(audio: np.ndarray) -> np.ndarray:
    return transform(torch.from_numpy(audio)).clamp(min=1e-5).log().numpy()


def convert(path: Path, way: Callable[[np.ndarray], np.ndarray], out: Path) -> int:
    audio = soundfile.read(path, dtype="float32")[0]
    np.save(out / path.stem, way(audio))
    return len(audio)


if __name__ == "__main__":
    torch.set_num_threads(1)
    paths = sorted(path for path in Path(sys.argv[1]).rglob("*") if path.suffix in (".wav", ".flac"))
    for way in (with_librosa, with_torchaudio):
        way(soundfile.read(paths[0], dtype="float32")[0])
        with tempfile.TemporaryDirectory() as out, ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            began = time.perf_counter()
            samples = sum(pool.map(partial(convert, way=way, out=Path(out)), paths))
            seconds = time.perf_counter() - began
        print(
            json.dumps(
                dict(way=way.__name__, seconds=round(seconds, 3), times_real_time=round(samples / 22050 / seconds))
            )
        )
