"""melwave where a program has BigVGAN, with a batch in half precision and speech at 48 kHz.

python examples/in_place_of_bigvgan.py clip.wav copy.wav

The two parts of a recording's mel stand in for two sentences from a TTS model.
"""

import sys

import librosa
import melwave.torch
import soundfile
import torch

clip, out = sys.argv[1:]
device = "cuda" if torch.cuda.is_available() else "cpu"
audio, _ = librosa.load(clip, sr=24000)
mel = torch.from_numpy(melwave.Vocoder("universal", "bigvgan").mel(audio))
sentences = mel.T.tensor_split([mel.shape[1] // 3])
lengths = [len(sentence) for sentence in sentences]
mels = torch.nn.utils.rnn.pad_sequence(list(sentences), batch_first=True).mT.to(device, torch.float16)

# In place of BigVGAN.from_pretrained("nvidia/bigvgan_v2_24khz_100band_256x"):
model = melwave.torch.Vocoder("universal", "bigvgan", output_rate=48000)

model.remove_weight_norm()
model = model.eval().to(device).half()
with torch.inference_mode():
    speech = model(mels, lengths).squeeze(1).cpu()
assert speech.shape == (2, max(lengths) * 512)
unpadded = [item[: model.samples(length)] for item, length in zip(speech, lengths)]
soundfile.write(out, torch.cat(unpadded).numpy(), model.rate)
