"""Time `melwave synth universal` as a whole process against `melwave bench synth`.

    python3 scripts/time_synth.py MELS --device cpu

MELS is a folder of tacotron2 mels as .npy. Needs only Python and a melwave binary. Keep the machine otherwise idle.
"""

import argparse
import json
import subprocess
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import Any

RATE = 22050
# A float32 mel of 80 bands that lasts five seconds.
SHORT_BYTES = 5 * RATE // 256 * 80 * 4


def timed(args: argparse.Namespace, *words: object) -> tuple[dict[str, Any], float]:
    command = [args.melwave, *map(str, words), "--device-ids", args.device, "--json", "--quiet"]
    began = time.perf_counter()
    result = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    return result, time.perf_counter() - began


def bench(args: argparse.Namespace) -> float:
    return float(timed(args, "bench", "synth", "--config=universal", "--streams=1")[0]["samples_per_second"] / RATE)


def synth(args: argparse.Namespace, mels: Path) -> tuple[float, float]:
    """The seconds of speech, and of the process."""
    with tempfile.TemporaryDirectory() as out:
        result, seconds = timed(args, "synth", "universal", mels, "--recipe=tacotron2", "--out", out)
    return result["seconds"], seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("mels", type=Path)
    parser.add_argument("--device", default="0", help="one device id (default: 0)")
    parser.add_argument("--melwave", default="melwave", help="the binary (default: the one on the path)")
    parser.add_argument("--rounds", type=int, default=5, help="each figure is the median of this many")
    args = parser.parse_args()
    short = min(args.mels.rglob("*.npy"), key=lambda path: abs(path.stat().st_size - SHORT_BYTES))
    # The three take turns, since a machine's speed drifts.
    rounds = [(bench(args), synth(args, args.mels), synth(args, short)) for _ in range(args.rounds)]
    rates, folders, clips = zip(*rounds)
    rate = median(rates)
    print(f"bench synth: {rate:,.1f} times real time")
    speech, seconds = map(median, zip(*folders))
    print(f"the folder: {speech:.1f} s of speech in {seconds:.2f} s, {speech / seconds / rate:.0%} of that rate")
    speech, seconds = map(median, zip(*clips))
    overhead = seconds - speech / rate
    print(f"one clip: {speech:.1f} s of speech in {seconds:.2f} s, {overhead:.2f} s beyond its arithmetic")


if __name__ == "__main__":
    main()
