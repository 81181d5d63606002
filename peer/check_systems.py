"""Have a voice speak each TTS system's mel, and hold the speech to the recording's rate, length, pitch and level.

python check_systems.py MODEL FOLDER [SYSTEM...]    # with melwave on the path

The front ends here follow each system's own calls of librosa, torch and torchaudio, and share nothing with features.py.
The clips are two of FOLDER, which should have 44.1 kHz or more. SV2TTS and StyleTTS 2, whose mels have a step that
speaking must undo, also go through a pipe and through ONNX.
"""

import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import librosa
import numpy as np
import onnxruntime
import parselmouth
import soundfile
import torch
import torchaudio
from librosa.filters import mel as mel_filters
from scipy.signal import lfilter, welch

SECONDS = 2.5
MOST_CENTS = 15
MOST_DECIBELS = 1.5
OCTAVES = [100, 400, 800, 1600, 3200, 6400]

FrontEnd = Callable[[np.ndarray, int], np.ndarray]


def by_librosa(
    audio: np.ndarray, rate: int, n_fft: int = 1024, hop: int = 256, win: int | None = None, **bank: float
) -> np.ndarray:
    spectrum = np.abs(librosa.stft(audio, n_fft=n_fft, hop_length=hop, win_length=win, pad_mode="reflect"))
    return mel_filters(sr=rate, n_fft=n_fft, **{"n_mels": 80, **bank}) @ spectrum


def tacotron2(audio: np.ndarray, rate: int, floor: float = 1e-5, **settings: int) -> np.ndarray:
    return np.log(np.maximum(by_librosa(audio, rate, fmax=8000, **settings), floor))


def wavegan(audio: np.ndarray, rate: int, **frames: int) -> np.ndarray:
    return np.log10(np.maximum(by_librosa(audio, rate, fmin=80, fmax=7600, **frames), 1e-10))


def coqui(audio: np.ndarray, rate: int, **settings: int) -> np.ndarray:
    decibels = 20 * np.log10(np.maximum(by_librosa(audio, rate, **settings), 1e-5)) - 20
    return np.clip(8 * (decibels + 100) / 100 - 4, -4, 4)


def sv2tts(audio: np.ndarray, rate: int) -> np.ndarray:
    return coqui(lfilter([1, -0.97], [1], audio), rate, n_fft=800, hop=200, fmin=55, fmax=7600)


def hifigan(
    audio: np.ndarray, rate: int, n_fft: int = 1024, hop: int = 256, epsilon: float = 1e-9, **bank: float
) -> np.ndarray:
    padded = torch.from_numpy(np.pad(audio, (n_fft - hop) // 2, mode="reflect"))
    spectrum = torch.stft(padded, n_fft, hop, window=torch.hann_window(n_fft), center=False, return_complex=True)
    basis = mel_filters(sr=rate, n_fft=n_fft, **{"n_mels": 80, **bank})
    return np.log(np.maximum(basis @ np.sqrt(spectrum.abs().numpy() ** 2 + epsilon), 1e-5))


def nemo(audio: np.ndarray, rate: int) -> np.ndarray:
    window = torch.hann_window(1024, periodic=False)
    spectrum = torch.stft(torch.from_numpy(audio), 1024, 256, window=window, return_complex=True).abs().numpy()
    return np.log(mel_filters(sr=rate, n_fft=1024, n_mels=80, fmax=8000) @ spectrum + 1e-5)


def whisper(audio: np.ndarray, rate: int, n_mels: int) -> np.ndarray:
    spectrum = torch.stft(torch.from_numpy(audio), 400, 160, window=torch.hann_window(400), return_complex=True)
    energy = mel_filters(sr=rate, n_fft=400, n_mels=n_mels) @ spectrum[:, :-1].abs().numpy() ** 2
    decades = np.log10(np.maximum(energy, 1e-10))
    return (np.maximum(decades, decades.max() - 8) + 4) / 4


def vocos(audio: np.ndarray, rate: int, floor: float) -> np.ndarray:
    transform = torchaudio.transforms.MelSpectrogram(rate, n_fft=1024, hop_length=256, n_mels=100, power=1)
    return transform(torch.from_numpy(audio)).clamp(min=floor).log().numpy()


def styletts2(audio: np.ndarray, rate: int) -> np.ndarray:
    transform = torchaudio.transforms.MelSpectrogram(n_mels=80, n_fft=2048, win_length=1200, hop_length=300)
    return (np.log(transform(torch.from_numpy(audio)).numpy() + 1e-5) + 4) / 4


# By the name that a user would give: the rate, the hop and the front end.
SYSTEMS: dict[str, tuple[int, int, FrontEnd]] = {
    "tacotron2": (22050, 256, tacotron2),
    "nv-wavenet": (16000, 200, partial(tacotron2, n_fft=800, hop=200)),
    "audioldm": (16000, 160, partial(tacotron2, hop=160, n_mels=64)),
    "coqui": (22050, 256, coqui),
    "coqui-ln": (22050, 256, partial(tacotron2, floor=1e-8)),
    "sv2tts": (16000, 200, sv2tts),
    "nemo": (22050, 256, nemo),
    "parallel-wavegan": (22050, 256, wavegan),
    "parallel-wavegan-24k": (24000, 300, partial(wavegan, n_fft=2048, hop=300, win=1200)),
    "speecht5": (16000, 256, wavegan),
    **dict.fromkeys(["hifigan", "Matcha-TTS", "cosyvoice"], (22050, 256, partial(hifigan, fmax=8000))),
    **dict.fromkeys(["bigvgan-22k", "indextts2", "seed-vc"], (22050, 256, hifigan)),
    "bigvgan": (24000, 256, partial(hifigan, n_mels=100)),
    "bigvgan-44k": (44100, 512, partial(hifigan, n_fft=2048, hop=512, n_mels=128)),
    **dict.fromkeys(["cosyvoice2", "chatterbox"], (24000, 480, partial(hifigan, n_fft=1920, hop=480, fmax=8000))),
    "cosyvoice3": (24000, 480, partial(hifigan, n_fft=1920, hop=480)),
    "diffsinger": (44100, 512, partial(hifigan, n_fft=2048, hop=512, epsilon=0, n_mels=128, fmin=40, fmax=16000)),
    "gpt-sovits-v4": (32000, 320, partial(hifigan, n_fft=1280, hop=320, epsilon=1e-8, n_mels=100)),
    "vocos": (24000, 256, partial(vocos, floor=1e-7)),
    "F5-TTS": (24000, 256, partial(vocos, floor=1e-5)),
    "styletts2": (24000, 300, styletts2),
    "whisper": (16000, 160, partial(whisper, n_mels=80)),
    "whisper-v3": (16000, 160, partial(whisper, n_mels=128)),
}


def melwave(*arguments: str | Path, given: bytes = b"") -> bytes:
    return subprocess.run(["melwave", "--quiet", *arguments], input=given, stdout=subprocess.PIPE, check=True).stdout


def cents_off(speech: np.ndarray, audio: np.ndarray, rate: int) -> float:
    """The median over the recording's voiced frames. One that the speech leaves unvoiced counts as far off."""
    own, real = (parselmouth.Sound(x, rate).to_pitch(0.01).selected_array["frequency"] for x in (speech, audio))
    return float(np.median(np.abs(1200 * np.log2(np.maximum(own[real > 0], 1) / real[real > 0]))))


def decibels_off(speech: np.ndarray, audio: np.ndarray, rate: int) -> float:
    """In the worst of `OCTAVES`, so that a tilt shows."""
    (hertz, own), (_, real) = (welch(x, rate, nperseg=1024) for x in (speech, audio))
    octaves = [(hertz >= low) & (hertz < high) for low, high in zip(OCTAVES, OCTAVES[1:])]
    return max(abs(10 * np.log10(own[octave].sum() / real[octave].sum())) for octave in octaves)


def through_onnx(model: str, name: str, mel: np.ndarray, folder: Path, stream: bool) -> np.ndarray:
    path = folder / f"{stream}.onnx"
    melwave("export", model, "--recipe", name, "--out", path, *["--stream"] * stream)
    session = onnxruntime.InferenceSession(path)
    if not stream:
        return session.run(["audio"], {"mel": mel[None]})[0][0]
    delay, hop = int(session.get_modelmeta().custom_metadata_map["delay"]), SYSTEMS[name][1]
    state, pieces = np.zeros(session.get_inputs()[1].shape, np.float32), []
    for piece in np.array_split(np.pad(mel, ((0, 0), (0, delay // hop + 1)), mode="edge"), 5, axis=1):
        audio, state = session.run(["audio", "next_state"], {"mel": piece[None], "state": state})
        pieces.append(audio[0])
    return np.concatenate(pieces)[delay:][: mel.shape[1] * hop]


def check(model: str, name: str, clips: list[Path], folder: Path) -> bool:
    rate, hop, front_end = SYSTEMS[name]
    passed = True
    for clip in clips:
        audio = librosa.load(clip, sr=rate, duration=SECONDS)[0]
        audio *= 0.7 / np.abs(audio).max()
        mel = front_end(audio, rate).astype(np.float32)
        np.save(folder / "mel.npy", mel)
        melwave("synth", model, folder / "mel.npy", "--recipe", name, "--float", "--out", folder / "speech.wav")
        speech, own_rate = soundfile.read(folder / "speech.wav")
        ways = {"file": speech}
        if name in ("sv2tts", "styletts2") and clip == clips[0]:
            raw = melwave(
                "synth", model, "-", "--recipe", name, "--float", "--raw", "--out", "-", given=mel.T.tobytes()
            )
            ways["pipe"] = np.frombuffer(raw, "<f4")
            ways["ONNX"] = through_onnx(model, name, mel, folder, stream=False)
            ways["ONNX stream"] = through_onnx(model, name, mel, folder, stream=True)
        for way, speech in ways.items():
            shared = min(len(speech), len(audio))
            cents, decibels = (off(speech[:shared], audio[:shared], rate) for off in (cents_off, decibels_off))
            has_length = len(speech) == mel.shape[1] * hop and abs(len(speech) - len(audio)) <= hop
            is_right = own_rate == rate and has_length and cents < MOST_CENTS and decibels < MOST_DECIBELS
            figures = f"{own_rate} Hz, {len(speech)} samples, {cents:.1f} cents, {decibels:.2f} dB"
            print(f"{'ok  ' if is_right else 'FAIL'} {name}, {clip.stem}, {way}: {figures}", flush=True)
            passed &= is_right
    return passed


if __name__ == "__main__":
    recordings = sorted(Path(sys.argv[2]).rglob("*.flac"))
    with tempfile.TemporaryDirectory() as scratch:
        chosen = [recordings[0], recordings[-1]]
        sys.exit(not all([check(sys.argv[1], name, chosen, Path(scratch)) for name in sys.argv[3:] or SYSTEMS]))
