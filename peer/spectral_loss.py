"""The `spectral` vocoder's objective. No term depends on absolute phase, which a mel does not determine."""

import math

import torch
from torch import Tensor

from spectral import MARGIN, modulus, stft, times_conjugate

COMPRESSION = 0.3
KNEE = 1 / 16  # of the spectrum, about 700 Hz: above it a bin's weight falls as on the mel scale
# (window / n_fft, weight, share of phase)
TERMS = ((1 / 8, 1 / 3, 0.0), (1 / 2, 1 / 3, 0.3), (1, 1 / 2, 0.3), (2, 1 / 3, 0.3))


def unit_stft(signal: Tensor, size: int, hop: int) -> Tensor:
    return stft(signal, torch.hann_window(size, device=signal.device, dtype=signal.dtype), hop) / math.sqrt(size)


def spectrum_error(made: Tensor, real: Tensor, size: int, phase: float) -> Tensor:
    """Compressed magnitudes, and the phase steps from frame to frame and from bin to bin."""
    weight = 1 / (KNEE + torch.arange(size // 2, device=made.device) / (size // 2))
    weight = weight / weight.mean()
    spectra = [unit_stft(signal, size, size // 4) for signal in (made, real)]
    sizes = [modulus(z, 1e-7) for z in spectra]
    error = ((sizes[0] ** COMPRESSION - sizes[1] ** COMPRESSION).abs() * weight).mean((1, 2))
    if phase:
        a, b = (z * m[..., None] ** (COMPRESSION / 2 - 1) for z, m in zip(spectra, sizes))
        in_time = times_conjugate(a[:, 1:], a[:, :-1]) - times_conjugate(b[:, 1:], b[:, :-1])
        in_frequency = times_conjugate(a[:, :, 1:], a[:, :, :-1]) - times_conjugate(b[:, :, 1:], b[:, :, :-1])
        error = error + phase * (modulus(in_time, 1e-6) * weight).mean((1, 2))
        error = error + phase * (modulus(in_frequency, 1e-6) * weight[1:]).mean((1, 2))
    return error


def pulses(signal: Tensor, coupling: float) -> Tensor:
    """The spectrum of each band's loudness over time: it shows glottal pulses without asking where they fall.

    In the mean over the bands they show only where they fall together.
    """
    loudness = modulus(unit_stft(signal, 64, 16), 1e-7) ** COMPRESSION
    if coupling:
        loudness = loudness + coupling * loudness.mean(-1, keepdim=True)
    return modulus(unit_stft(loudness.mT, 64, 32), 1e-8)


def loss(made: Tensor, real: Tensor, n_fft: int, hop: int, pulse_weight: float = 0.5, pulse_coupling: float = 0) -> Tensor:
    """The mean over items, each at unit level, of the error between their margins."""
    cut = MARGIN * hop + (n_fft - hop) // 2
    made, real = made[:, cut:-cut], real[:, cut:-cut]
    level = (real.square().mean(1, keepdim=True) + 1e-6).sqrt()
    made, real = made / level, real / level
    error = sum(weight * spectrum_error(made, real, int(n_fft * part), phase) for part, weight, phase in TERMS)
    pulse_error = (pulses(made, pulse_coupling) - pulses(real, pulse_coupling)).abs().mean((1, 2, 3))
    return (error + pulse_weight * pulse_error).mean()
