"""melwave as the vocoder of SpeechT5's `generate_speech` in transformers, for one sentence and for a batch.

python examples/in_place_of_speecht5.py noise.wav

The TTS model is tiny and untrained, so that nothing is downloaded. What it says is noise.
"""

import sys

import melwave.torch
import soundfile
import torch
from transformers import SpeechT5Config, SpeechT5ForTextToSpeech

(out,) = sys.argv[1:]
torch.manual_seed(0)
sizes = dict(hidden_size=24, encoder_ffn_dim=8, decoder_ffn_dim=8, speech_decoder_postnet_units=8)
model = SpeechT5ForTextToSpeech(SpeechT5Config(encoder_layers=1, decoder_layers=1, **sizes)).eval()
# Values around 0 would be louder than any recording, and melwave would refuse them.
torch.nn.init.constant_(model.speech_decoder_postnet.feat_out.bias, -2.5)
tokens, speakers = torch.randint(4, 80, (3, 10)), torch.randn(3, 512)

# In place of SpeechT5HifiGan.from_pretrained("microsoft/speecht5_hifigan"). The layout settles a mel of 80 frames.
vocoder = melwave.torch.Vocoder("universal", "speecht5", layout="frames-first")

speech = model.generate_speech(tokens[:1], speakers[:1], vocoder=vocoder, minlenratio=8, maxlenratio=8)
assert speech.shape == (80 * 256,)
soundfile.write(out, speech.numpy(), 16000)

batch, lengths = model.generate_speech(tokens, speakers, vocoder=vocoder, minlenratio=2, return_output_lengths=True)
assert batch.shape == (3, max(lengths))
assert all(item[:length].any() and not item[length:].any() for item, length in zip(batch, lengths))
