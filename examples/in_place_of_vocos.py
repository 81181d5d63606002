"""melwave where a program has Vocos, as F5-TTS does. A recording's mel stands in for the TTS model's.

python examples/in_place_of_vocos.py clip.wav copy.wav
"""

import sys

import melwave.torch
import soundfile
import torch
import torchaudio

clip, out = sys.argv[1:]
samples, rate = soundfile.read(clip, dtype="float32", always_2d=True)
audio = torchaudio.functional.resample(torch.from_numpy(samples).mean(1)[None], rate, 24000)
transform = torchaudio.transforms.MelSpectrogram(24000, n_fft=1024, hop_length=256, n_mels=100, power=1)
mel = transform(audio).clamp(min=1e-7).log()

# In place of Vocos.from_pretrained("charactr/vocos-mel-24khz"):
vocos = melwave.torch.Vocoder("universal", "vocos")

speech = vocos.decode(mel)
assert speech.shape == (1, mel.shape[2] * 256)
soundfile.write(out, speech[0].numpy(), 24000)
