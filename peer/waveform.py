"""What PESQ and the models of listeners miss: glottal pulses, buzz at the frame rate, and the texture of noise.

    python waveform.py ORIGINALS SYNTHESIZED [HOP]    # folders of clips with the same stems; HOP is 256 unless given

Each figure is the copy's less the original's, so 0 is right, and is the mean over the clips that can show it.

    kurtosis_db   how sharp the pulses are in the LPC residual of voiced frames
    synchrony     whether the upper bands beat in time with the lowest, in frames under 140 Hz; speech has about 0.75
    hnr_db        periodic over aperiodic energy from 2 to 5 kHz
    ripple_pct    how much the level of the highs swings within a hop
    roughness_db  the spread of the log spectrum from 4 to 7.5 kHz in unvoiced frames

Two more are no differences:

    timing        whether the lowest band beats in time with the original's, in frames under 140 Hz; 1 is right
    zimtohrli     1,000 times that perceptual distance, which hears the whole band. Lower is better

Needs `praat-parselmouth` and `zimtohrli`.
"""

import json
import sys
from pathlib import Path

import numpy as np
import parselmouth
import soundfile
from numpy.lib.stride_tricks import sliding_window_view
from scipy import linalg, ndimage, signal, stats

RATE, STEP = 16000, 160
BANDS = ((60, 1000), (1000, 2000), (2000, 4000), (4000, 7800))


def resampled(x: np.ndarray, rate: int, to: int) -> np.ndarray:
    return signal.resample_poly(x, to, rate, window=("kaiser", 10))


def frames(x: np.ndarray, size: int) -> np.ndarray:
    return sliding_window_view(np.pad(x, size // 2, "reflect"), size)[::STEP]


def magnitudes(x: np.ndarray) -> np.ndarray:
    return np.abs(np.fft.rfft(frames(x, 512) * signal.get_window("hann", 512)))


def pitch(x: np.ndarray) -> np.ndarray:
    """Hertz for each frame, and 0 where unvoiced or within two frames of it."""
    track = parselmouth.Sound(x, RATE).to_pitch_ac(STEP / RATE, 60, pitch_ceiling=1100)
    times = (np.arange(len(x) // STEP + 1) - 0.5) * STEP / RATE
    hertz = track.selected_array["frequency"][np.searchsorted(track.xs(), times).clip(0, len(track) - 1)]
    return hertz * ndimage.binary_erosion(hertz > 0, iterations=2)


def kurtosis_db(x: np.ndarray, hertz: np.ndarray) -> float:
    residuals = []
    for piece in frames(signal.lfilter([1, -0.97], 1, x), 640)[hertz > 0]:
        lags = np.fft.irfft(np.abs(np.fft.rfft(piece * np.hanning(640), 1024)) ** 2)[:19]
        lags[0] *= 1 + 1e-6
        residuals.append(np.convolve(piece, np.r_[1, -linalg.solve_toeplitz(lags[:-1], lags[1:])], "valid"))
    return float(10 * np.log10(stats.kurtosis(residuals, 1, fisher=False)).mean())


def beats(x: np.ndarray, hertz: np.ndarray) -> np.ndarray:
    """[bands, voiced frames]: the complex swing of each band's power at the pitch."""
    spectrum, axis = np.fft.fft(x), np.fft.fftfreq(len(x), 1 / RATE)
    turns = np.hanning(640) * np.exp(-2j * np.pi * hertz[hertz > 0, None] * np.arange(640) / RATE)
    swings = []
    for low, high in BANDS:
        band = np.clip((axis - low) / 100 + 0.5, 0, 1) * np.clip((high - axis) / 100 + 0.5, 0, 1)
        swings.append((frames(np.abs(np.fft.ifft(spectrum * band)) ** 2, 640)[hertz > 0] * turns).sum(1))
    return np.array(swings)


def synchrony(x: np.ndarray, hertz: np.ndarray) -> float:
    swings = beats(x, hertz)
    return float(np.cos(np.angle(swings[1:] * swings[0].conj())).mean())


def timing(original: np.ndarray, copy: np.ndarray, hertz: np.ndarray) -> float:
    return float(np.cos(np.angle(beats(copy, hertz)[0] * beats(original, hertz)[0].conj())).mean())


def hnr_db(x: np.ndarray, hertz: np.ndarray) -> float:
    """From the correlation of three periods with the next, at three times the rate."""
    band = signal.sosfiltfilt(signal.butter(4, (2000, 5000), "bandpass", fs=RATE, output="sos"), x)
    fine, ratios = np.pad(signal.resample_poly(band, 3, 1), 4000), []
    for frame in np.flatnonzero(hertz)[::2]:
        period = 3 * RATE / hertz[frame]
        size = int(max(3 * period, 480))
        start = 4000 + 3 * STEP * frame - int(size + period) // 2
        now = fine[start : start + size]
        later = sliding_window_view(fine[start + int(0.94 * period) : start + int(1.06 * period) + 1 + size], size)
        ratios.append((later @ now / np.sqrt((now @ now) * (later**2).sum(1) + 1e-20)).max().clip(0.05, 0.9999))
    return float(np.mean([10 * np.log10(ratio / (1 - ratio)) for ratio in ratios]))


def ripple_pct(x: np.ndarray, hop: int) -> float:
    power = np.diff(x, 2) ** 2
    flat = power / (ndimage.uniform_filter1d(power, 4 * hop) + 1e-9)
    swing = np.fft.rfft(flat[: len(flat) // hop * hop].reshape(-1, hop).mean(0))
    return float(200 * np.linalg.norm(swing[1:4]) / swing[0].real)


def roughness_db(x: np.ndarray, chosen: np.ndarray) -> float:
    decibels = 20 * np.log10(magnitudes(x)[chosen] + 1e-7)
    return float((decibels - ndimage.uniform_filter1d(decibels, 15))[:, 128:240].std())


def levelled(original: np.ndarray, copy: np.ndarray) -> list[np.ndarray]:
    length = min(len(original), len(copy))
    return [0.05 * x[:length] / (x[:length].std() + 1e-12) for x in (original, copy)]


def figures(original: np.ndarray, copy: np.ndarray, rate: int, hop: int) -> dict[str, float]:
    original, copy = levelled(original, copy)
    scores = dict(ripple_pct=ripple_pct(copy, hop) - ripple_pct(original, hop))
    original, copy = (resampled(x, rate, RATE) for x in (original, copy))
    hertz, hiss = pitch(original), (magnitudes(original)[:, 128:240] ** 2).sum(1)
    unvoiced = ~ndimage.binary_dilation(hertz > 0, iterations=4) & (hiss > hiss.max() / 300)
    measures = ((kurtosis_db, hertz), (hnr_db, hertz), (synchrony, hertz * (hertz < 140)), (roughness_db, unvoiced))
    for measure, where in measures:
        if np.count_nonzero(where) >= 20:
            scores[measure.__name__] = measure(copy, where) - measure(original, where)
    if "synchrony" in scores:
        scores["timing"] = timing(original, copy, hertz * (hertz < 140))
    return scores


def compare(original: np.ndarray, copy: np.ndarray, rate: int, hop: int) -> dict[str, float]:
    import zimtohrli  # here, so that `figures` works without it

    distance = zimtohrli.Pyohrli().distance(*(resampled(x, rate, 48000) for x in levelled(original, copy)))
    return figures(original, copy, rate, hop) | dict(zimtohrli=1000 * distance)


def means(rows: list[dict[str, float]]) -> dict[str, float]:
    names = sorted({name for row in rows for name in row})
    return {name: round(float(np.mean([row[name] for row in rows if name in row])), 3) for name in names}


if __name__ == "__main__":
    rows = []
    for path in sorted(path for path in Path(sys.argv[1]).iterdir() if path.suffix in (".flac", ".wav")):
        (real, real_rate), (made, made_rate) = map(soundfile.read, (path, Path(sys.argv[2]) / f"{path.stem}.wav"))
        rows.append(compare(resampled(real, real_rate, made_rate), made, made_rate, int([*sys.argv, "256"][3])))
    print(json.dumps(means(rows)))
