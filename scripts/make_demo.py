"""Make data/demo: the sentences below, spoken by Piper's en_US-ljspeech-medium voice.

    pip install piper-tts huggingface_hub soundfile
    python scripts/make_demo.py

Piper adds noise of its own, so every run gives slightly different clips.
"""

from pathlib import Path

import numpy as np
import soundfile
from huggingface_hub import hf_hub_download
from piper import PiperVoice

VOICES = "rhasspy/piper-voices"
VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
FOLDER = Path(__file__).resolve().parent.parent / "data" / "demo"
# Piper raises each sentence to full scale; recorded speech leaves headroom.
PEAK = 0.6

SENTENCES = [
    "This voice is synthetic, and it was made to give a new model something to learn.",
    "The ferry left the harbor at six, just as the fog began to lift from the water.",
    "Please put the yellow jug on the top shelf, behind the box of matches.",
    "Would you rather walk through the orchard, or follow the river to the old bridge?",
    "A sudden gust of wind shook the windows and scattered the papers across the floor.",
    "She measured the flour twice, then folded in the eggs with a wooden spoon.",
    "Nobody could explain why the church clock struck thirteen on Thursday morning.",
    "The engineer thought the noise came from a loose valve near the boiler.",
    "We usually buy fresh cheese, ripe pears and a loaf of dark bread at the market.",
    "How many zebras did the children count before the rain drove them indoors?",
    "His uncle keeps a small garden, where beans and roses climb the same fence.",
    "By midnight the village was quiet, except for one dog barking at the moon.",
    "Turn left at the garage, cross the square, and look for a bright green door.",
    "The young judge listened with great patience, and wrote nothing down.",
    "Thick snow covered the path, so they chose to wait in the cabin until noon.",
    "It is a pleasure to hear a familiar song in a strange and distant city.",
    "Every sound is a wave, and every wave can be written as a long row of numbers.",
    "Thank you for listening, and good luck with a voice of your own.",
]


def load_voice() -> PiperVoice:
    return PiperVoice.load(hf_hub_download(VOICES, VOICE), hf_hub_download(VOICES, f"{VOICE}.json"))


def speak(voice: PiperVoice, sentence: str) -> np.ndarray:
    audio = np.concatenate([chunk.audio_float_array for chunk in voice.synthesize(sentence)])
    return np.asarray(audio * (PEAK / np.abs(audio).max()))


def main() -> None:
    voice = load_voice()
    rate = voice.config.sample_rate
    clips = {f"synthetic-{number:02}": sentence for number, sentence in enumerate(SENTENCES, 1)}
    FOLDER.mkdir(parents=True, exist_ok=True)
    samples = 0
    for name, sentence in clips.items():
        audio = speak(voice, sentence)
        soundfile.write(FOLDER / f"{name}.flac", audio, rate, subtype="PCM_16")
        samples += len(audio)
    (FOLDER / "metadata.csv").write_text("".join(f"{name}|{sentence}\n" for name, sentence in clips.items()))
    print(f"{len(clips)} clips, {samples / rate:.1f} s, in {FOLDER}")


if __name__ == "__main__":
    main()
