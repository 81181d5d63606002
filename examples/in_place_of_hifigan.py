"""melwave where a program has HiFi-GAN, as Matcha-TTS does. A recording's mel stands in for the TTS model's.

python examples/in_place_of_hifigan.py clip.wav copy.wav
"""

import sys

import librosa
import melwave.torch
import soundfile
import torch

clip, out = sys.argv[1:]
device = "cuda" if torch.cuda.is_available() else "cpu"
audio, _ = librosa.load(clip, sr=22050)
mel = torch.from_numpy(melwave.Vocoder("universal", "matcha").mel(audio))[None].to(device)

# In place of Generator(config).to(device) and its load_state_dict:
vocoder = melwave.torch.Vocoder("universal", "matcha").to(device)

vocoder.eval()
vocoder.remove_weight_norm()
with torch.no_grad():
    speech = vocoder(mel).clamp(-1, 1)
assert speech.shape == (1, 1, mel.shape[2] * 256)
soundfile.write(out, speech.cpu().squeeze().numpy(), 22050)
