"""Write tests/fixtures/flac: between them, the files have every common kind of FLAC frame. It needs ffmpeg."""

import subprocess
from pathlib import Path

import numpy as np

FOLDER = Path(__file__).parent.parent / "tests/fixtures/flac"


def encode(name: str, samples: np.ndarray, options: str, rate: int = 22050) -> None:
    source = f"-f s16le -ar {rate} -ac {samples.shape[1]} -i -"
    command = f"ffmpeg -v error -y {source} -bitexact -metadata_header_padding 0 {options}".split()
    subprocess.run([*command, FOLDER / f"{name}.flac"], input=samples.astype("<i2").tobytes(), check=True)


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    random, time = np.random.default_rng(0), np.arange(600)[:, None]
    sound = 9000 * np.sin(time * [0.11, 0.13]) + 3000 * np.sin(time * 0.9) + random.normal(0, 4, (600, 2))
    mono = sound[:, :1]
    for mode in ("indep", "left_side", "right_side", "mid_side"):
        encode(mode, sound, f"-ch_mode {mode} -frame_size 256")
    for kind, order in [("fixed", order) for order in range(5)] + [("levinson", order) for order in (3, 7, 12, 32)]:
        orders = f"-min_prediction_order {order} -max_prediction_order {order} -prediction_order_method search"
        encode(f"{kind}-{order}", mono[:200] / 16, f"-lpc_type {kind} {orders} -frame_size 192")
    encode("verbatim", random.integers(-32768, 32768, (300, 1)), "-frame_size 300", rate=11025)
    encode("wasted-bits", mono.astype(int) // 64 * 64, "-frame_size 576", rate=12000)
    encode("constant", np.full((2500, 1), -5), "-frame_size 16", rate=88210)
    encode("long-codes", (time == 77) * 30000, "-frame_size 512 -max_partition_order 0")
