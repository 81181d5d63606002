"""The objective of `pitched.py`: that of `spectral_loss.py`, with windows set by the rate, and a term for texture."""

import math
import sys

import torch
import torch.nn.functional as F
from torch import Tensor

from spectral import MARGIN, modulus, times_conjugate
from spectral_loss import COMPRESSION, KNEE, TERMS, unit_stft

PULSE_WEIGHT, PULSE_COUPLING = 2.0, 3.0
ROUGHNESS_WEIGHT, LEVEL_WEIGHT = 1.5, 0.5
BANDS = 40
# Keys of a model that only `loss` reads.
KEYS = ("band_weight", "top_weight", "steady_weight", "roughness_weight", "shortfall")


def spectrum_error(made: Tensor, real: Tensor, size: int, phase: float, knee: float, top: float) -> Tensor:
    """Compressed magnitudes, and the phase steps in time and in frequency under `top`, a share of the spectrum."""
    weight = 1 / (knee + torch.arange(size // 2, device=made.device) / (size // 2))
    weight = weight / weight.mean()
    spectra = [unit_stft(signal, size, size // 4) for signal in (made, real)]
    sizes = [modulus(z, 1e-7) for z in spectra]
    error = ((sizes[0] ** COMPRESSION - sizes[1] ** COMPRESSION).abs() * weight).mean()
    if phase:
        weight = weight * (torch.arange(size // 2, device=made.device) < top * (size // 2))
        a, b = (z * m[..., None] ** (COMPRESSION / 2 - 1) for z, m in zip(spectra, sizes))
        in_time = times_conjugate(a[:, 1:], a[:, :-1]) - times_conjugate(b[:, 1:], b[:, :-1])
        in_frequency = times_conjugate(a[:, :, 1:], a[:, :, :-1]) - times_conjugate(b[:, :, 1:], b[:, :, :-1])
        error = error + phase * (modulus(in_time, 1e-6) * weight).mean()
        error = error + phase * (modulus(in_frequency, 1e-6) * weight[1:]).mean()
    return error


def pulses(signal: Tensor, size: int) -> Tensor:
    loudness = modulus(unit_stft(signal, size, size // 4), 1e-7) ** COMPRESSION
    return modulus(unit_stft((loudness + PULSE_COUPLING * loudness.mean(-1, keepdim=True)).mT, 64, 32), 1e-8)


def texture(signal: Tensor, size: int, roughness_weight: float) -> Tensor:
    """Roughness and level in patches of 8 frames and 12 bins. Bin by bin, smooth, quiet noise is the safest guess."""
    level = modulus(unit_stft(signal, size, size // 4), 1e-7) ** COMPRESSION
    roughness = (level[..., 2:-2] - (level[..., :-4] + level[..., 4:]) / 2).abs()
    return F.avg_pool2d(torch.stack([roughness_weight * roughness, LEVEL_WEIGHT * level[..., 2:-2]], 1), (8, 12))


def band_error(
    made: Tensor, real: Tensor, size: int, rate: int, weight: float, top: float, top_weight: float
) -> Tensor:
    """Compressed mean power in BANDS triangles on the mel scale: in each frame, and above `top` in the whole item."""
    knees = rate / 2 / 700
    place = (torch.arange(size // 2, device=made.device, dtype=made.dtype) * (knees / (size // 2))).log1p()
    centres = torch.arange(1, BANDS + 1, device=made.device, dtype=made.dtype)
    spacing = math.log1p(knees) / (BANDS + 1)
    bank = (1 - (place[:, None] / spacing - centres).abs()).clamp(min=0)
    bank = bank / bank.sum(0).clamp(min=1e-12)
    powers = torch.stack([unit_stft(signal, size, size // 4).square().sum(-1) @ bank for signal in (made, real)]) + 1e-7
    in_frames, in_item = ((own ** (COMPRESSION / 2)).diff(dim=0).abs() for own in (powers, powers.mean(2)))
    return weight * in_frames.mean() + top_weight * (in_item * (centres * spacing > math.log1p(top * knees))).mean()


def steady_error(made: Tensor, real: Tensor, size: int) -> Tensor:
    a, b = (modulus(unit_stft(signal, size, size // 4), 1e-7) ** COMPRESSION for signal in (made, real))
    return (a - b).mean(1).abs().mean()


def loss(
    made: Tensor,
    real: Tensor,
    n_fft: int,
    hop: int,
    rate: int,
    fmax: float = math.inf,
    band_weight: float = 0,
    top_weight: float = 0,
    steady_weight: float = 0,
    roughness_weight: float = ROUGHNESS_WEIGHT,
    shortfall: float = 0,
) -> Tensor:
    """The mean over items, each at unit level, of the error between their margins.

    band_weight       of band powers at half the window, which a mel nearly settles even where it leaves bins open.
    top_weight        of the bands above `fmax`, over the whole item: one frame's best guess is a median, which lies
                      below the mean. The phase steps are then left out there: against phases that cannot be known,
                      silence is the best guess.
    steady_weight     of each bin's mean level. Without it the network meets the roughness term with fixed lines, one
                      in each of its bands, which stand out of noise and speech alike.
    roughness_weight  more of it makes noise rougher, and brings some of those lines back.
    shortfall         too little roughness counts 1 plus this, and too much counts 1 less this, since the other terms
                      favour smooth noise. The same for the power above `fmax` is met with a lattice of chirps.
    """
    top = min(1, 2 * fmax / rate) if top_weight else 1
    cut, scale = MARGIN * hop + (n_fft - hop) // 2, 2 if rate > 32000 else 1
    made, real = made[:, cut:-cut], real[:, cut:-cut]
    level = (real.square().mean(1, keepdim=True) + 1e-6).sqrt()
    made, real = made / level, real / level
    patches = texture(made, 512 * scale, roughness_weight) - texture(real, 512 * scale, roughness_weight)
    error = 2 * patches.abs().mean() - shortfall * patches[:, 0].mean()
    for part, weight, phase in TERMS:
        size = int(1024 * scale * part)
        error = error + weight * spectrum_error(made, real, size, phase, KNEE / scale, top)
    if band_weight or top_weight:
        error = error + band_error(made, real, 512 * scale, rate, band_weight, top, top_weight)
    if steady_weight:
        error = error + steady_weight * steady_error(made, real, 512 * scale)
    return error + PULSE_WEIGHT * (pulses(made, 64 * scale) - pulses(real, 64 * scale)).abs().mean()


PARTS: list[tuple[object, str]] = [
    (sys.modules[__name__], name) for name in ("spectrum_error", "pulses", "texture", "band_error", "steady_error")
]
