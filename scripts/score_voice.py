"""Score a voice under each recipe on its card, by `peer/quality.py` and `peer/waveform.py`. Prints the card's table.

    PYTHONPATH=peer python scripts/score_voice.py universal SPEECH [--held-out] [--mos] [--rows N...]

SPEECH has the folders that the card names. Without `--held-out`, their `test` clips are scored.
"""

import argparse
import multiprocessing
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soundfile

import features
import quality
import waveform

CHECKOUT = Path(__file__).parent.parent


class Row(NamedTuple):
    part: str
    recipe: str
    blurred: bool = False


ROWS = [
    Row("ljspeech", "tacotron2"),
    Row("ljspeech", "tacotron2", blurred=True),
    *(Row("voices", name) for name in ("tacotron2", "vocos", "cosyvoice2", "parallel-wavegan-24k", "audioldm")),
    *(Row("voices", name) for name in ("nv-wavenet", "whisper")),
    *(Row("wide/speech", name) for name in ("bigvgan-44k", "gpt-sovits-v4")),
    *(Row("wide/singing", name) for name in ("bigvgan", "diffsinger")),
]
COLUMNS = dict(pesq=".2f", mos=".2f", synchrony="+.2f", kurtosis_db="+.1f", ripple_pct="+.1f", roughness_db="+.2f")
TOP = ("8k_db", "9k_db", "10k_db")


def score(original: Path, copy: Path, hop: int) -> dict[str, float]:
    (real, real_rate), (made, rate) = map(soundfile.read, (original, copy))
    spectra = quality.compare(*(features.read(clip, quality.RECIPE, resample=True) for clip in (original, copy)))
    return spectra | waveform.figures(waveform.resampled(real, real_rate, rate), made, rate, hop)


def speak(row: Row, clips: list[Path], folder: Path, args: argparse.Namespace) -> list[Path]:
    source = folder / "originals"
    source.mkdir(parents=True)
    for clip in clips:
        (source / clip.name).symlink_to(clip.resolve())
    if row.blurred:
        subprocess.run([sys.executable, CHECKOUT / "peer/smooth.py", source, folder / "mels", row.recipe], check=True)
        source = folder / "mels"
    flags = ["--recipe", row.recipe, "--device-ids", args.device, "--precision", args.precision, "--quiet"]
    command = [args.melwave, "synth", args.model, source, "--out", folder / "copies", *flags]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return [folder / "copies" / f"{clip.stem}.wav" for clip in clips]


def cells(row: Row, scores: list[dict[str, float]]) -> list[str]:
    means, recipe = waveform.means(scores), features.RECIPES[row.recipe]
    figures = [format(means[name], form) if name in means else "" for name, form in COLUMNS.items()]
    guesses_top = recipe.fmax <= 8000 and recipe.rate > 16000
    top = ", ".join(f"{means[name]:+.1f}" for name in TOP) if guesses_top else ""
    name = f"`{row.part}`" + (" through `smooth.py`" if row.blurred else "")
    return [name, f"`{row.recipe}`", *(figure.replace("-", "−") for figure in [*figures, top])]


def main(args: argparse.Namespace, scratch: Path) -> None:
    held_out = [args.speech / line for line in (CHECKOUT / "models/held-out.txt").read_text().split()]
    with multiprocessing.get_context("fork").Pool() as pool:
        rate: Callable[[Path], float] | None = quality.rater() if args.mos else None
        for index in args.rows:
            row = ROWS[index]
            clips = [clip for clip in held_out if clip.is_relative_to(args.speech / row.part)]
            clips = clips if args.held_out else sorted((args.speech / row.part / "test").glob("*.flac"))
            copies = speak(row, clips, scratch / str(index), args)
            scores = pool.starmap(score, zip(clips, copies, np.full(len(clips), features.RECIPES[row.recipe].hop)))
            if rate:
                scores = [own | dict(mos=rate(copy)) for own, copy in zip(scores, copies)]
            print("|", " | ".join(cells(row, scores)), "|", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("model")
    parser.add_argument("speech", type=Path)
    parser.add_argument("--held-out", action="store_true", help="score the clips of models/held-out.txt")
    parser.add_argument("--mos", action="store_true", help="needs distillmos")
    parser.add_argument("--rows", type=int, nargs="+", default=range(len(ROWS)), help="counted from 0")
    for name, default in dict(melwave="melwave", device="cpu", precision="f32").items():
        parser.add_argument(f"--{name}", default=default)
    with tempfile.TemporaryDirectory() as temporary:
        main(parser.parse_args(), Path(temporary))
