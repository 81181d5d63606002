"""Training items that speech corpora lack: tones, held vowels, and steady noise. Each is [count, samples]."""

import math

import torch
from torch import Tensor

FORMANTS = ((250, 900), (900, 2400), (2400, 3500))


def uniform(like: Tensor, low: float, high: float) -> Tensor:
    """One draw for each item."""
    return like.new_empty(len(like), 1).uniform_(low, high)


def at_level(items: Tensor, low_db: float, high_db: float) -> Tensor:
    return items / items.std(1, keepdim=True) * 10 ** (uniform(items, low_db, high_db) / 20)


def voiced(count: int, samples: int, rate: int, device: str) -> Tensor:
    """A third each of pure tones, vowels from 55 to 110 Hz, and vowels up to 1,100 Hz. Half hold their pitch."""
    time = (torch.arange(samples, device=device) - samples / 2).expand(count, -1) / rate
    kind = torch.arange(count, device=device)[:, None] % 3
    lowest, highest = (torch.tensor(ends, device=device)[kind] for ends in ((50, 55, 110), (1300, 110, 1100)))
    vibrato = uniform(time, 0, 0.04) * (2 * math.pi * (uniform(time, 4, 7) * time + uniform(time, 0, 1))).sin()
    octaves = (uniform(time, -1, 1) * time + vibrato) * (uniform(time, 0, 1) < 0.5)
    hertz = lowest * (highest / lowest) ** uniform(time, 0, 1) * 2**octaves
    turns = (hertz.double().cumsum(1) / rate + uniform(time, 0, 1)).frac().float()
    formants = [(uniform(time, *ends), uniform(time, 60, 200)) for ends in FORMANTS]
    wave = torch.zeros_like(turns)
    for harmonic in range(1, rate // 100):
        partial = harmonic * hertz
        ringing = torch.polar((partial < 0.47 * rate) / harmonic, 2 * math.pi * harmonic * turns)
        for peak, width in formants:
            ringing = ringing * peak**2 / torch.complex(peak**2 - partial**2, width * partial)
        wave += ringing.real
    wave = torch.where(kind == 0, (2 * math.pi * turns).sin(), wave)
    return at_level(wave, -20, -20) + at_level(torch.randn_like(wave), -90, -50)


def noise(count: int, samples: int, rate: int, device: str) -> Tensor:
    """Gaussian, with a slope of -6 to 1.5 dB an octave and four broad swells."""
    white = torch.randn(count, samples, device=device)
    octaves = (1 + torch.fft.rfftfreq(samples, 1 / rate, device=device) / 100).log2()
    decibels = uniform(white, -6, 1.5) * octaves
    for swell in range(1, 5):
        decibels = decibels + uniform(white, 0, 3) * (swell * octaves / 2 + uniform(white, 0, 2 * math.pi)).cos()
    return at_level(torch.fft.irfft(torch.fft.rfft(white) * 10 ** (decibels / 20), samples), -55, -25)
