"""Make a tacotron2 mel with torchaudio, as a TTS pipeline would, and have melwave speak it.

python examples/speak_torchaudio_mel.py models/voice clip.wav copy.wav
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import soundfile
import torch
import torchaudio

RATE = 22050

model, clip, out = sys.argv[1:]
samples, rate = soundfile.read(clip, dtype="float32", always_2d=True)
audio = torchaudio.functional.resample(torch.from_numpy(samples).mean(1), rate, RATE)

# torchaudio's defaults differ from the recipe in f_max, power, norm and mel_scale.
transform = torchaudio.transforms.MelSpectrogram(
    RATE, n_fft=1024, hop_length=256, n_mels=80, f_max=8000, power=1, norm="slaney", mel_scale="slaney"
)
mel = transform(audio).clamp(min=1e-5).log()

with tempfile.TemporaryDirectory() as folder:
    path = Path(folder) / "mel.pt"
    torch.save(mel, path)
    subprocess.run(["melwave", "synth", model, path, "--out", out], check=True)
