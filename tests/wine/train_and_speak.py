"""A Windows binary trains through a kill and a Ctrl-C, and speaks as the native one does.

tests/wine/run python tests/wine/train_and_speak.py MELWAVE.exe MELWAVE
"""

import json
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import wave
from pathlib import Path

import numpy as np

WINDOWS = ["wine", str(Path(sys.argv[1]).resolve())]
NATIVE = [str(Path(sys.argv[2]).resolve())]
TRAIN = "train clip.flac --out run --config spectral-small --batch-size 1 --json --quiet --set model.stages=2"


def run(binary: list[str], line: str, folder: Path) -> str:
    return subprocess.run([*binary, *line.split()], cwd=folder, check=True, stdout=subprocess.PIPE, text=True).stdout


def saved_step(folder: Path) -> int:
    return max((int(file.stem.removeprefix("step-")) for file in folder.glob("run/checkpoints/step-*")), default=0)


def train_until(stop: signal.Signals, folder: Path) -> subprocess.CompletedProcess[bytes]:
    """Sends the signal once there is a new checkpoint. Wine turns SIGINT into Ctrl-C."""
    before = saved_step(folder)
    command = [*WINDOWS, *TRAIN.split(), "--steps=100000", "--set=train.checkpoint_every=3"]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE) as process:
        try:
            while saved_step(folder) == before:
                assert process.poll() is None
                time.sleep(0.01)
            process.send_signal(stop)
            stdout = process.communicate(timeout=120)[0]
        finally:
            process.kill()
    return subprocess.CompletedProcess(command, process.returncode, stdout)


def spoken(binary: list[str], model: str, folder: Path) -> np.ndarray:
    run(binary, f"synth {model} set/mel/clip.npy --recipe tacotron2 --f0 f0.npy --precision f32 --out a.wav -q", folder)
    with wave.open(str(folder / "a.wav")) as file:
        return np.frombuffer(file.readframes(file.getnframes()), "<i2").astype(float)


def main(folder: Path) -> None:
    shutil.copy(Path(__file__).parents[2] / "data/demo/synthetic-02.flac", folder / "clip.flac")
    train_until(signal.SIGKILL, folder)
    stopped = train_until(signal.SIGINT, folder)
    step = json.loads(stopped.stdout)["step"]
    assert stopped.returncode == 130 and step == saved_step(folder), stopped
    for binary, steps in (WINDOWS, step + 1), (NATIVE, step + 2):
        assert json.loads(run(binary, f"{TRAIN} --steps {steps}", folder))["finished"]
    logged = [json.loads(line) for line in (folder / "run/metrics.jsonl").read_text().splitlines()]
    assert logged[-1]["step"] == step + 2 and not list(folder.rglob("*.tmp"))

    run(WINDOWS, "preprocess clip.flac --out set --npy --quiet", folder)
    np.save(folder / "f0.npy", np.full(np.load(folder / "set/mel/clip.npy").shape[1], 150, np.float32))
    for model in "run", "universal-small":
        own, native = (spoken(binary, model, folder) for binary in (WINDOWS, NATIVE))
        decibels = 10 * np.log10(np.sum(native**2) / max(np.sum((own - native) ** 2), 1))
        print(f"{model}: the native samples to {decibels:.0f} dB")
        assert decibels >= 45


with tempfile.TemporaryDirectory() as scratch:
    main(Path(scratch))
