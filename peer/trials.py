"""Train many variants of the pitched model at once on one GPU, on the same items for as many steps, and score them.

    python trials.py TRIALS.json SPEECH HELD_OUT OUT --seconds 400

TRIALS.json maps each name to the fields of `Trial` in which it differs: `{"a": {}, "b": {"model": {"stages": 6}}}`.
The held-out clips must be equally long. OUT gets `scores.jsonl` and the weights. A trial that fails is left out.

A small model leaves most of a GPU idle, so each process replays several CUDA graphs at once, each on its own stream.
The processes first share the compiling among them, and then take turns.
"""

import argparse
import contextlib
import hashlib
import json
import multiprocessing
import os
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch._inductor.config
from pesq import pesq
from safetensors.torch import save_file
from torch import Tensor

import features
import pitched
import pitched_loss
import probes
import spectral
import synthetic
import waveform
from spectral_train import GAINS_DB, RECIPE, SPEEDS, at_speed, pitched_objective

GPU = torch.cuda.is_available()
DEVICE = "cuda" if GPU else "cpu"
ITEMS, FRAMES, BANK, TURN = (16, 32, 1536, 50) if GPU else (2, 12, 3, 1)  # BANK: synthetic items; TURN: steps in one
SAMPLES = (FRAMES + 2 * spectral.MARGIN - 1) * RECIPE.hop + RECIPE.n_fft
MOST_STEPS = 100_000  # after which the items come round again


@dataclass
class Trial:
    model: dict[str, Any] = field(default_factory=dict)  # keys over those of `pitched-small`
    lr: float = 4e-3
    seed: int = 0
    voiced: float = 0  # the share of items from `synthetic.voiced`
    held: float = 0  # the share from `synthetic.noise`, whose frames all become their mean


class Compiler:
    """Compiles the model's parts. While `sharing`, a step compiles one part that no process has yet, into the cache."""

    def __init__(self, claims: Path) -> None:
        self.claims, self.sharing, self.claimed = claims, True, False
        torch._dynamo.config.recompile_limit = 64
        torch._inductor.config.triton.autotune_pointwise = False
        for owner, name in pitched.PARTS + pitched_loss.PARTS:
            setattr(owner, name, self.wrap(getattr(owner, name)))

    def wrap(self, plain: Callable[..., Any]) -> Callable[..., Any]:
        compiled = torch.compile(plain, dynamic=False, backend="inductor" if GPU else "eager")

        def part(*args: object) -> Any:
            form = [(arg.shape, arg.stride(), arg.requires_grad) if isinstance(arg, Tensor) else arg for arg in args]
            return (plain if self.sharing and not self.claim(f"{plain.__qualname__}{form}") else compiled)(*args)

        return part

    def claim(self, form: str) -> bool:
        if not self.claimed:
            with contextlib.suppress(FileExistsError):
                (self.claims / hashlib.sha256(form.encode()).hexdigest()).mkdir()
                self.claimed = True
                return True
        return False


class Run:
    """One trial. Its draws are made beforehand, since graphs that run at once would race for the generator."""

    def __init__(self, trial: Trial, audio: Tensor, transform: pitched.Transform) -> None:
        torch.manual_seed(trial.seed)
        self.audio, self.transform, self.trial = audio, transform, trial
        speech, draws = len(audio) - 2 * BANK * SAMPLES, (MOST_STEPS, ITEMS)
        kind, item = torch.rand(draws, device=DEVICE), torch.randint(BANK, draws, device=DEVICE)
        self.held = kind > 1 - trial.held
        made = speech + (item + BANK * self.held) * SAMPLES
        recorded = torch.randint(speech - SAMPLES, draws, device=DEVICE)
        self.starts = torch.where(self.held | (kind < trial.voiced), made, recorded)
        self.gains = 10 ** (torch.empty(draws, device=DEVICE).uniform_(*GAINS_DB) / 20)
        self.shape = pitched.SHAPES["pitched-small"] | trial.model
        self.model = pitched.build(self.shape).to(DEVICE, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.loss = pitched_objective(self.shape)
        self.rate, self.done = torch.zeros((), device=DEVICE), torch.zeros(1, dtype=torch.long, device=DEVICE)
        self.optimizer = torch.optim.AdamW(
            self.model.parameters(), self.rate, (0.9, 0.99), weight_decay=0.01, fused=True, capturable=GPU
        )
        self.stream = torch.cuda.Stream() if GPU else None
        self.replay: Callable[[], None] = self.step

    def step(self) -> None:
        starts, gains, held = (draws[self.done][0] for draws in (self.starts, self.gains, self.held))
        real = self.audio[starts[:, None] + torch.arange(SAMPLES, device=DEVICE)] * gains[:, None]
        mel = self.transform.mel(real)
        mel = torch.where(held[:, None, None], mel.log().mean(1, keepdim=True).exp(), mel)
        self.optimizer.zero_grad()
        self.loss(self.model(self.transform, mel, starts), real, RECIPE.n_fft, RECIPE.hop).backward()
        torch.nn.utils.clip_grad_norm_(self.model.parameters(), 1.0)
        self.optimizer.step()
        self.done.add_(1).remainder_(MOST_STEPS)

    def capture(self) -> None:
        wait()
        with torch.cuda.stream(self.stream):
            for _ in range(2):
                self.step()
        wait()
        if GPU:
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph, stream=self.stream):
                self.step()
            self.replay = graph.replay

    @torch.no_grad()
    def save(self, mel: Tensor, stem: Path, scratch: Path) -> None:
        """Writes the weights, and the copies of these mels from two seeds."""
        header = dict(format=3, model=self.shape, mel=dict(recipe="tacotron2"))
        weights = {name: value.cpu().contiguous() for name, value in self.model.state_dict().items()}
        save_file(weights, f"{stem}.safetensors", {"melwave": json.dumps(header)})
        keys = torch.arange(len(mel), device=DEVICE) * 1009
        copies = torch.stack([self.model(self.transform, mel, keys + seed * 1_000_003) for seed in range(2)])
        np.save(
            scratch / f"{stem.name}.copies.npy", copies[..., spectral.MARGIN * RECIPE.hop + RECIPE.pad :].cpu().numpy()
        )


def corpus(recorded: np.ndarray) -> Tensor:
    """Speech at every speed, then BANK voiced items, then BANK of noise."""
    torch.manual_seed(0)
    speech = torch.from_numpy(recorded).to(DEVICE)
    banks = [make(BANK, SAMPLES, RECIPE.rate, DEVICE).flatten() for make in (synthetic.voiced, synthetic.noise)]
    return torch.cat([speech, *(at_speed(speech, speed) for speed in SPEEDS), *banks])


def wait() -> None:
    if GPU:
        torch.cuda.synchronize()


@contextlib.contextmanager
def alone(name: str) -> Iterator[None]:
    try:
        yield
    except Exception:
        print(f"{name} failed: {traceback.format_exc()[-1500:]}", flush=True)


def work(trials: dict[str, Trial], scratch: Path, out: Path, pipe: Connection) -> None:
    """Compiles, captures the trials that it is then sent, trains at each list of rates, and saves at None."""
    torch.set_num_threads(1)
    spectral.Block.bf16 = torch.backends.cudnn.benchmark = torch.backends.cuda.matmul.allow_tf32 = GPU
    compiler, transform, runs = Compiler(scratch), pitched.Transform(RECIPE).to(DEVICE), {}
    audio = torch.randn((2 * BANK + 2) * SAMPLES, device=DEVICE)
    pipe.recv()
    for name, trial in {json.dumps(trial.model): trial for trial in trials.values()}.items():
        with alone(name):
            run, compiler.claimed = Run(trial, audio, transform), True
            while compiler.claimed:
                compiler.claimed = False
                run.step()
    pipe.send([])
    if not (mine := pipe.recv()):
        return
    compiler.sharing, audio = False, corpus(np.load(scratch / "speech.npy"))
    for name in mine:
        with alone(name):
            run = Run(trials[name], audio, transform)
            run.capture()
            runs[name] = run
    pipe.send(list(runs))
    while (rates := pipe.recv()) is not None:
        for rate in rates:
            for run in runs.values():
                with torch.cuda.stream(run.stream):
                    run.rate.fill_(rate * run.trial.lr)
                    run.replay()
        wait()
        pipe.send(list(runs))
    compiler.sharing = compiler.claimed = True
    torch.backends.cudnn.benchmark = False
    mel = transform.linear(torch.from_numpy(np.load(scratch / "mels.npy")).to(DEVICE))
    for name, run in runs.items():
        with alone(name):
            run.save(mel, out / name, scratch)
    pipe.send(list(runs))


def ask(messages: dict[Connection, Any], patience: float) -> dict[Connection, list[str]]:
    """The trials of each process that answers in time."""
    answers, deadline = {}, time.monotonic() + patience
    for pipe, message in messages.items():
        with contextlib.suppress(OSError):
            pipe.send(message)
    for pipe in messages:
        with contextlib.suppress(EOFError, OSError):
            if pipe.poll(max(0, deadline - time.monotonic())):
                answers[pipe] = pipe.recv()
    return answers


def train(pipes: list[Connection], most: int, deadline: float) -> tuple[list[Connection], int]:
    """The schedule follows the steps or the clock, whichever is further on, and is the same for all."""
    steps, began, lap = 0, time.monotonic(), 0.0
    while pipes and steps < most and (now := time.monotonic()) + lap < deadline:
        done = (now - began + lap * np.arange(TURN) / TURN) / (deadline - began)
        done = np.maximum(done, (steps + np.arange(TURN)) / most)
        rates = np.minimum(1, (steps + np.arange(TURN) + 1) / 100) * np.minimum(1, 0.01 + (1 - done) / 0.7)
        pipes = [pipe for pipe in pipes if ask({pipe: rates.tolist()}, 20)]
        steps, lap = steps + TURN, time.monotonic() - now
    return pipes, steps


def score_clip(original: np.ndarray, copies: np.ndarray) -> dict[str, float]:
    real, *made = (waveform.resampled(x, RECIPE.rate, 16000) for x in (original, *copies))
    scores = dict(pesq=float(np.mean([pesq(16000, real, copy, "wb") for copy in made])))
    return scores | probes.top(original, copies[0]) | waveform.figures(original, copies[0], RECIPE.rate, RECIPE.hop)


def score(names: list[str], held: list[np.ndarray], scratch: Path) -> Iterator[dict[str, Any]]:
    with multiprocessing.get_context("fork").Pool() as pool:
        jobs = {}
        for name in names:
            copies = np.load(scratch / f"{name}.copies.npy")[..., : len(held[0])].astype(np.float64)
            clips = pool.starmap_async(score_clip, zip(held, copies.swapaxes(0, 1)))
            comb = pool.apply_async(probes.comb, [np.stack(held), copies[0, : len(held)]])
            jobs[name] = clips, comb, pool.apply_async(probes.judge, [copies[0, len(held) :]])
        for name, (clips, comb, probed) in jobs.items():
            with alone(name):
                yield dict(name=name) | waveform.means(clips.get()) | comb.get() | probed.get()


def main(args: argparse.Namespace, scratch: Path) -> None:
    began, spawn, pipes = time.monotonic(), multiprocessing.get_context("spawn"), []
    trials = {name: Trial(**fields) for name, fields in json.loads(args.trials.read_text()).items()}
    args.out.mkdir(parents=True, exist_ok=True)
    os.environ.update(TORCHINDUCTOR_COMPILE_THREADS="1", OMP_NUM_THREADS="1")
    for _ in range(args.processes):
        ours, theirs = spawn.Pipe()
        spawn.Process(target=work, args=(trials, scratch, args.out, theirs), daemon=True).start()
        theirs.close()
        pipes.append(ours)
    speech, held = (
        [features.read(path, RECIPE, resample=True) for path in sorted(folder.rglob("*.flac"))]
        for folder in (args.speech, args.held_out)
    )
    mels = [features.log_mel(clip, RECIPE) for clip in held] + probes.mels(len(held[0]))
    edges = ((0, 0), (spectral.MARGIN, spectral.MARGIN), (0, 0))
    np.save(scratch / "speech.npy", np.concatenate(speech, dtype=np.float32))
    np.save(scratch / "mels.npy", np.pad(np.stack(mels, dtype=np.float32).swapaxes(1, 2), edges, "edge"))
    pipes = list(ask(dict.fromkeys(pipes), args.seconds / 2))
    print(f"compiled after {time.monotonic() - began:.0f} s", flush=True)
    groups = min(len(pipes), -(-len(trials) // args.streams))
    ask(dict.fromkeys(pipes[groups:]), 10)
    ready = ask({pipe: list(trials)[index::groups] for index, pipe in enumerate(pipes[:groups])}, args.seconds / 3)
    print(f"{sum(map(len, ready.values()))} of {len(trials)} ready after {time.monotonic() - began:.0f} s", flush=True)
    if 2 * sum(map(len, ready.values())) < len(trials):
        raise SystemExit("most trials failed")
    pipes, steps = train(list(ready), args.steps, began + args.seconds)
    ask(dict.fromkeys(pipes), 60)
    names = [name for name in trials if (scratch / f"{name}.copies.npy").exists()]
    print(f"{steps} steps, saved after {time.monotonic() - began:.0f} s", flush=True)
    with open(args.out / "scores.jsonl", "w") as file:
        for row in score(names, held, scratch):
            print(json.dumps(row | dict(steps=steps)), file=file, flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    for positional in ("trials", "speech", "held_out", "out"):
        parser.add_argument(positional, type=Path)
    parser.add_argument("--seconds", type=float, default=400, help="until training ends, compiling included")
    parser.add_argument("--streams", type=int, default=6, help="trials in each process")
    parser.add_argument("--processes", type=int, default=12, help="each holds a CUDA context")
    parser.add_argument("--steps", type=int, default=MOST_STEPS, help="unless the seconds run out first")
    with tempfile.TemporaryDirectory() as temporary:
        main(parser.parse_args(), Path(temporary))
