"""Time melwave and the PyTorch peer on the same work, in one run, and print the tables of docs/performance.md.

    python scripts/compare.py cuda
    python scripts/compare.py cpu --only train features --speech FOLDER

It needs a release build of melwave and the packages that peer/ imports. Keep the machine otherwise idle.
"""

import argparse
import contextlib
import json
import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
PEER = ROOT / "peer"
Result = dict[str, Any]
Row = list[str]


@dataclass
class Training:
    """A config, changed by `sizes`, and the peer's forms that it is held against."""

    config: str
    forms: list[str]
    precision: str = "auto"
    sizes: dict[str, int] = field(default_factory=dict)

    def title(self) -> str:
        changes = [f"{key} {value}" for key, value in self.sizes.items()]
        return ", ".join([f"`{self.config}`", *changes, *([self.precision] if self.precision != "auto" else [])])


BUILT_IN = {
    "cuda": [
        *(Training(f"wavenet-{size}", ["compiled"]) for size in ("small", "base", "large")),
        *(Training(f"lstm-{size}", ["graph:fp16", "graph:bf16"]) for size in ("small", "large")),
    ],
    "cpu": [
        *(Training(f"wavenet-{size}", ["compiled", "compiled:bf16"]) for size in ("small", "base")),
        *(Training(f"wavenet-{size}", ["compiled", "eager"], "f32") for size in ("small", "base")),
        Training("lstm-small", ["eager", "eager:bf16"]),
    ],
}
OWN_SHAPES = [
    Training("wavenet-base", ["eager:bf16"], sizes=sizes)
    for sizes in (
        dict(layers=30, dilation_cycle=10, residual=256, skip=512, bits=10),
        dict(layers=12, dilation_cycle=6, residual=96, skip=160, hop=200, mels=100, bits=9),
        dict(layers=7, dilation_cycle=7, residual=32, skip=32, hop=275, mels=40, bits=6),
    )
]
STREAMS = {
    "cuda": {"wavenet-base": [1, 512], "lstm-small": [1]},
    "cpu": {"wavenet-base": [1, 64], "lstm-small": [1]},
}
SECTION_OF_KEY = {"bits": "audio", "hop": "mel", "mels": "mel"}
SPECTRAL = {"spectral-small": "pitched-small", "spectral-base": "pitched-base"}  # and the peer's shape for each
TRAINING_HEADER = ["Training step", "melwave, ms", "Peer, ms", "Peer's form", "Ratio", "melwave, MiB", "Peer, MiB"]


def has_bf16() -> bool:
    is_allowed = os.environ.get("MELWAVE_MAX_ISA", "amx") in ("amx", "avx512-bf16")
    return is_allowed and "bf16" in Path("/proc/cpuinfo").read_text()


def for_this_processor(cases: list[Training]) -> list[Training]:
    """Without bf16 instructions PyTorch's bf16 forms are very slow and its LSTM fails. Each case runs once, in f32."""
    if has_bf16():
        return cases
    in_f32 = [
        replace(case, precision="f32", forms=sorted({"eager", *(form.removesuffix(":bf16") for form in case.forms)}))
        for case in cases
    ]
    return list({case.title(): case for case in in_f32}.values())


def json_lines(*command: object) -> list[Result]:
    output = subprocess.run([str(word) for word in command], check=True, stdout=subprocess.PIPE, text=True).stdout
    return [json.loads(line) for line in output.splitlines()]


def melwave(args: argparse.Namespace, *words: object) -> Result:
    device = "0" if args.device == "cuda" else "cpu"
    return json_lines(args.melwave, *words, "--device-ids", device, "--json", "--quiet")[0]


def serve_peer_step(case: Training, form: str, device: str, line: Connection) -> None:
    """Compiles and warms up at once, beside the other forms, and times the step alone when it is told to."""
    sys.path.insert(0, str(PEER))
    import torch

    import bench_train
    import models

    torch.backends.cudnn.benchmark = True
    signal = {key: case.sizes[key] for key in SECTION_OF_KEY if key in case.sizes}
    step, _ = bench_train.make_step(models.SHAPES[case.config] | case.sizes, device, form, **signal)
    bench_train.warm_up(step, device)
    line.send("ready")
    with contextlib.suppress(EOFError):
        while line.recv():
            step_ms = bench_train.time_step(step, device) * 1e3
            peak_mib = torch.cuda.max_memory_allocated() >> 20 if device == "cuda" else 0
            line.send(dict(form=form, step_ms=step_ms, peak_mib=peak_mib))


def start_peer(case: Training, form: str, device: str) -> Connection:
    context = multiprocessing.get_context("spawn")
    near, far = context.Pipe()
    context.Process(target=serve_peer_step, args=(case, form, device, far)).start()
    return near


def time_peer(line: Connection) -> Result:
    line.send(True)
    return dict(line.recv())


def fastest(results: list[Result]) -> Result:
    return min(results, key=lambda result: result["step_ms"])


def training_row(title: str, own: Result, peer: Result) -> Row:
    times = [
        f"{own['step_ms']:.2f}",
        f"{peer['step_ms']:.2f}",
        peer["form"],
        f"{peer['step_ms'] / own['step_ms']:.2f}×",
    ]
    return [title, *times, f"{own['peak_mib']:,}", f"{peer['peak_mib']:,}" if peer.get("peak_mib") else ""]


def compare_training(args: argparse.Namespace, cases: list[Training]) -> Iterator[Row]:
    peers = [[start_peer(case, form, args.device) for form in case.forms] for case in cases]
    for lines in peers:
        for line in lines:
            line.recv()
    yield TRAINING_HEADER
    for case, lines in zip(cases, peers, strict=True):
        sizes = [f"--set={SECTION_OF_KEY.get(key, 'model')}.{key}={value}" for key, value in case.sizes.items()]
        bench = ["bench", "train", "--config", case.config, "--kernels=fused", "--precision", case.precision, *sizes]
        theirs: list[Result] = []
        ours: list[Result] = []
        for _ in range(args.rounds):
            theirs += map(time_peer, lines)
            ours.append(melwave(args, *bench))
        if args.device == "cpu" and not case.sizes:
            # On a CPU the peer can be faster in a process that runs from start to end.
            theirs += json_lines(sys.executable, PEER / "bench_train.py", case.config, "cpu", *case.forms)
        yield training_row(case.title(), fastest(ours), fastest(theirs))


def compare_spectral_training(args: argparse.Namespace) -> Iterator[Row]:
    yield TRAINING_HEADER
    forms = {"compiled:bf16": ["--compile", "--bf16"]} if args.device == "cuda" or has_bf16() else {}
    if args.device == "cpu":
        forms |= {"compiled": ["--compile"], "eager": []} | ({"eager:bf16": ["--bf16"]} if has_bf16() else {})
    for config, shape in SPECTRAL.items():
        bench = [sys.executable, PEER / "spectral_train.py", shape, "bench"]
        theirs = [json_lines(*bench, *flags)[0] | dict(form=form) for form, flags in forms.items()]
        ours = [melwave(args, "bench", "train", "--config", config, "--kernels=fused") for _ in range(args.rounds)]
        yield training_row(f"`{config}`", fastest(ours), fastest(theirs))


def compare_speaking(args: argparse.Namespace) -> Iterator[Row]:
    yield ["Speaking", "melwave, × real time", "PyTorch, × real time"]
    peers = {peer["model"]: peer for peer in json_lines(sys.executable, PEER / "bench_rivals.py", args.device)}
    for name in [*peers, "universal"]:
        own = ""
        if name in [*SPECTRAL, "universal"]:
            bench = ["bench", "synth", "--config", name, "--streams=1"]
            own = f"{max(melwave(args, *bench)['samples_per_second'] for _ in range(args.rounds)) / 22050:,.0f}"
        yield [f"`{name}`", own, f"{peers[name]['real_time']:,}" if name in peers else ""]


def compare_generation(args: argparse.Namespace) -> Iterator[Row]:
    yield ["Generation", "Streams", "melwave, samples/s", "Peer, samples/s", "Ratio"]
    for config, streams in STREAMS[args.device].items():
        for peer in json_lines(sys.executable, PEER / "synth.py", config, args.device, *streams):
            own = melwave(args, "bench", "synth", "--config", config, "--streams", peer["streams"])
            rates = own["samples_per_second"], peer["samples_per_second"]
            yield [
                f"`{config}`",
                str(peer["streams"]),
                *(f"{rate:,.0f}" for rate in rates),
                f"{rates[0] / rates[1]:.1f}×",
            ]


def time_preprocess(args: argparse.Namespace) -> float:
    with tempfile.TemporaryDirectory() as folder:
        began = time.perf_counter()
        melwave(args, "preprocess", args.speech, "--out", Path(folder, "dataset"), "--npy")
        return time.perf_counter() - began


def compare_features(args: argparse.Namespace) -> Iterator[Row]:
    yield ["Features", "melwave, s", "Peer, s", "Ratio"]
    runs = [json_lines(sys.executable, PEER / "bench_features.py", args.speech) for _ in range(3)]
    peer = statistics.median(min(way["seconds"] for way in run) for run in runs)
    own = statistics.median(time_preprocess(args) for _ in range(3))
    yield ["`preprocess --npy`", f"{own:.3f}", f"{peer:.3f}", f"{peer / own:.2f}×"]


def print_table(rows: Iterator[Row]) -> None:
    header = next(rows)
    print("| " + " | ".join(header) + " |\n" + "|---" * len(header) + "|")
    for row in rows:
        print("| " + " | ".join(row) + " |", flush=True)
    print()


def main() -> None:
    parts = ["train", "shapes", "synth", "spectral", "speaking", "features"]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("device", choices=BUILT_IN)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--melwave", type=Path, default=ROOT / "target/release/melwave")
    parser.add_argument("--speech", type=Path, default=ROOT / "data/demo", help="22,050 Hz clips, for the features")
    parser.add_argument("--rounds", type=int, default=3, help="each training step is the best of this many timings")
    args = parser.parse_args()
    cases = (BUILT_IN[args.device] if "train" in args.only else []) + (OWN_SHAPES if "shapes" in args.only else [])
    if args.device == "cpu":
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
        cases = for_this_processor(cases)
    if cases:
        try:
            print_table(compare_training(args, cases))
            for worker in multiprocessing.active_children():
                worker.join(10)
        finally:
            for worker in multiprocessing.active_children():
                worker.kill()
    if "synth" in args.only:
        print_table(compare_generation(args))
    if "spectral" in args.only:
        print_table(compare_spectral_training(args))
    if "speaking" in args.only:
        print_table(compare_speaking(args))
    if "features" in args.only and args.device == "cpu":
        print_table(compare_features(args))


if __name__ == "__main__":
    main()
