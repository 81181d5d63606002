"""What PESQ and `waveform.py` do not cover: test sounds as `tacotron2` mels, and the long-term spectrum of speech.

tone_cents   how far the strongest line of each of TONES is from it
tone_db      its level, less the original's
vowel_db     harmonics over noise in each of VOWELS, held
line_db      how far a line stands out of a held frame of white noise, and of brown
comb_db      how far a line stands out of the mean spectrum of speech, against the original's
8k_db...     the level in each kilohertz above the mel's top, less the original's
"""

import numpy as np
from scipy import signal

import features

RECIPE = features.RECIPES["tacotron2"]
RATE = RECIPE.rate
TONES, VOWELS = (60, 80, 100, 120, 150, 220, 440, 1000), (60, 70, 75, 80, 90, 110)
AH = (700, 110), (1200, 120), (2600, 160)


def mels(samples: int) -> list[np.ndarray]:
    time, hiss = np.arange(samples) / RATE, np.random.default_rng(0).normal(size=samples)
    waves = [np.sin(2 * np.pi * hertz * time) for hertz in TONES]
    for hertz in VOWELS:
        partials = np.arange(hertz, 0.47 * RATE, hertz)
        gains = np.prod([peak**2 / (peak**2 - partials**2 + 1j * width * partials) for peak, width in AH], 0)
        second = (np.exp(2j * np.pi * np.outer(time[:RATE], partials)) @ (gains / partials)).real
        waves.append(np.resize(second, samples))
    noises = [features.log_mel(0.003 * x, RECIPE) for x in (hiss, signal.lfilter([1], [1, -0.95], hiss))]
    held = [np.broadcast_to(mel.mean(1, keepdims=True), mel.shape) for mel in noises]
    return [features.log_mel(0.1 * wave / wave.std() + 1e-4 * hiss, RECIPE) for wave in waves] + held


def harmonicity(samples: np.ndarray, hertz: float) -> float:
    """Decibels of what repeats about a period later over what does not: the median over twentieths of a second."""
    fine, size, period = signal.resample_poly(samples, 4, 1), RATE // 5, 4 * RATE / hertz
    shares = []
    for start in range(0, len(fine) - 2 * size, size):
        now, later = (
            fine[start : start + size],
            fine[start + round(0.93 * period) : start + round(1.07 * period) + size],
        )
        energies = signal.convolve(later**2, np.ones(size), "valid")
        shares.append((signal.correlate(later, now, "valid") / np.sqrt(now @ now * energies)).max())
    share = np.median(shares).clip(0.01, 1 - 1e-6)
    return float(10 * np.log10(share / (1 - share)))


def highest_line(samples: np.ndarray) -> float:
    hertz, power = signal.welch(samples, RATE, nperseg=2048)
    levels = 10 * np.log10(power + 1e-20)
    return float((levels - signal.medfilt(levels, 41))[(hertz > 100) & (hertz < 7500)].max())


def judge(copies: np.ndarray) -> dict[str, list[float]]:
    """Takes the samples made of `mels`."""
    tones, vowels, noises = np.split(copies[:, RATE // 5 : -RATE // 5], [len(TONES), len(TONES) + len(VOWELS)])
    hertz, power = signal.periodogram(tones, RATE, "hann", 1 << 18)
    scores = dict(
        tone_cents=1200 * np.log2(hertz[power.argmax(1)].clip(1) / TONES),
        tone_db=20 * np.log10(tones.std(1) / 0.1),
        vowel_db=[harmonicity(*pair) for pair in zip(vowels, VOWELS)],
        line_db=[highest_line(noise) for noise in noises],
    )
    return {name: np.round(values, 1).tolist() for name, values in scores.items()}


def comb(originals: np.ndarray, copies: np.ndarray) -> dict[str, float]:
    """Takes [clips, samples]. A network can raise its roughness with fixed lines, which this shows."""
    hertz, _, spectra = signal.stft(np.stack([originals, copies]), RATE, nperseg=RECIPE.n_fft)
    real, made = 20 * np.log10(np.abs(spectra) + 1e-7).mean((1, 3))
    lines = made - real - signal.medfilt(made - real, 21)
    return dict(comb_db=round(float(lines[(hertz > 2000) & (hertz < 7500)].max()), 1))


def top(original: np.ndarray, copy: np.ndarray) -> dict[str, float]:
    """How much louder the copy is in each kilohertz above the mel's top."""
    hertz, (real, made) = signal.welch(np.stack([original, copy]), RATE, nperseg=RECIPE.n_fft)
    return {
        f"{k}k_db": 10 * np.log10(made[hertz // 1000 == k].sum() / real[hertz // 1000 == k].sum()) for k in (8, 9, 10)
    }
