"""Copy pure tones through a model, and print how far their pitch and level come back wrong.

    python scripts/score_tones.py universal

The tones last a second: every half hertz from 60 to 131.5 Hz, and 40 more up to 1,200 Hz.
"""

import argparse
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import soundfile
from scipy.signal import hilbert

RATE = 22050
AMPLITUDE = 0.3
PITCHES = [*np.arange(60, 132, 0.5), *np.geomspace(135, 1200, 40)]
MIDDLE = slice(RATE // 10, -RATE // 10)


def errors(tone: np.ndarray, hertz: float) -> dict[str, float]:
    """Pitch is by the rising zero crossings."""
    middle = tone[MIDDLE]
    before = np.flatnonzero((middle[:-1] < 0) & (middle[1:] >= 0))
    times = (before + middle[before] / (middle[before] - middle[before + 1])) / RATE

    def cents(periods: int) -> float:
        return float(np.abs(1200 * np.log2(periods / (times[periods:] - times[:-periods]) / hertz)).max())

    return {
        "pitch, cents": cents(len(times) - 1),
        "level, dB": abs(20 * np.log10(middle.std() * np.sqrt(2) / AMPLITUDE)),
        "pitch in its worst tenth of a second, cents": cents(round(hertz / 10)),
        "deepest dip, dB": -20 * np.log10(np.abs(hilbert(tone))[MIDDLE].min() / AMPLITUDE),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", help="a model at 22,050 Hz")
    parser.add_argument("--melwave", default="melwave", help="the binary (default: the one on the path)")
    parser.add_argument("--seeds", type=int, default=3)
    args = parser.parse_args()
    rows = []
    with tempfile.TemporaryDirectory() as tones, tempfile.TemporaryDirectory() as copies:
        for index, hertz in enumerate(PITCHES):
            tone = AMPLITUDE * np.sin(2 * np.pi * hertz * np.arange(RATE) / RATE)
            soundfile.write(Path(tones, f"{index}.wav"), tone, RATE, "FLOAT")
        for seed in range(args.seeds):
            command = [args.melwave, "synth", args.model, tones, "--out", copies, f"--seed={seed}", "--precision=f32"]
            subprocess.run([*command, "--quiet"], check=True, stdout=subprocess.DEVNULL)
            for index, hertz in enumerate(PITCHES):
                rows.append(errors(soundfile.read(Path(copies, f"{index}.wav"))[0], hertz))
    for name in rows[0]:
        values = np.array([row[name] for row in rows])
        median, most, nearly_all = np.percentile(values, [50, 90, 99])
        worst = f"{values.max():.2f} at {PITCHES[values.argmax() % len(PITCHES)]:.1f} Hz"
        print(f"{name}: median {median:.2f}, 90% {most:.2f}, 99% {nearly_all:.2f}, worst {worst}")


if __name__ == "__main__":
    main()
