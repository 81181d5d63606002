"""Check that several devices train as one does, and measure how much faster they are.

    python3 scripts/check_devices.py 0,1,2,3

Needs only Python and a melwave binary. The exit status is 1 if any split disagrees with one device.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

DEMO = Path(__file__).resolve().parent.parent / "data" / "demo"
TOLERANCE = 1e-4


def melwave(args: argparse.Namespace, ids: list[str], *words: str) -> dict[str, Any]:
    command = [args.melwave, *words, "--config", args.config, "--device-ids", ",".join(ids), "--json", "--quiet"]
    finished = subprocess.run(command, stdout=subprocess.PIPE, check=False)
    if finished.returncode != 0:
        sys.exit(f"failed: {' '.join(command)}")
    result: dict[str, Any] = json.loads(finished.stdout)
    return result


def train(args: argparse.Namespace, ids: list[str], *flags: str) -> tuple[list[float], bytes]:
    """The losses of ten steps in f32, on a batch that the devices cannot share evenly, and the model."""
    shape = ["--batch-size", str(2 * len(args.ids) + 1), "--set=train.segment_frames=12", "--set=train.log_every=1"]
    with tempfile.TemporaryDirectory() as run:
        melwave(args, ids, "train", str(args.audio), "--out", run, "--steps=10", "--precision=f32", *shape, *flags)
        metrics = [json.loads(line) for line in Path(run, "metrics.jsonl").read_text().splitlines()]
        return [metric["loss"] for metric in metrics if "loss" in metric], Path(run, "model.safetensors").read_bytes()


def check_agreement(args: argparse.Namespace) -> bool:
    expected, _ = train(args, args.ids[:1])
    verdicts = []
    for split in args.splits:
        losses, model = train(args, args.ids, "--split", split)
        gap = max(abs(loss - alone) for loss, alone in zip(losses, expected, strict=True))
        same_bits = train(args, args.ids, "--split", split, "--primary", args.ids[-1])[1] == model
        verdicts.append(gap < TOLERANCE and same_bits)
        print(
            f"{'PASS' if verdicts[-1] else 'FAIL'} --split {split}: losses within {gap:.1e} of one device, "
            f"and another primary gives {'the same' if same_bits else 'other'} bits"
        )
    return all(verdicts)


def measure_scaling(args: argparse.Namespace) -> None:
    """Every device adds --items items to the batch, so perfect scaling keeps the step's time."""
    print(f"\n{'devices':>7} {'split':>6} {'NCCL':>5} {'step ms':>9} {'samples/s':>12} {'efficiency':>10}")
    alone = None
    for count in range(1, len(args.ids) + 1):
        for split in args.splits if count > 1 else ["batch"]:
            batch = f"--set=train.batch_size={args.items * count}"
            result = melwave(args, args.ids[:count], "bench", "train", "--split", split, batch)
            rate = result["samples_per_second"]
            alone = alone or rate
            nccl = "yes" if result["nccl"] else "no"
            efficiency = rate / alone / count
            print(f"{count:>7} {split:>6} {nccl:>5} {result['step_ms']:>9.2f} {rate:>12,.0f} {efficiency:>10.0%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("ids", type=lambda text: text.split(","), help="two or more device ids, as in 3,4")
    parser.add_argument("--melwave", default="melwave", help="the binary (default: the one on the path)")
    parser.add_argument("--config", default="wavenet-base")
    parser.add_argument("--audio", type=Path, default=DEMO)
    parser.add_argument("--splits", nargs="+", default=["batch", "layers"])
    parser.add_argument("--items", type=int, default=8, help="for each device, when measuring speed")
    args = parser.parse_args()
    if len(args.ids) < 2:
        parser.error("list two or more devices, as in 3,4")
    agree = check_agreement(args)
    measure_scaling(args)
    sys.exit(0 if agree else 1)


if __name__ == "__main__":
    main()
