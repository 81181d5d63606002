"""Train a model in PyTorch on folders of 22,050 Hz clips: the learning curve that melwave must match.

It has no EMA, no augmentation and no hold-out; compare with those turned off.

    python train.py wavenet-base TRAIN TEST out.safetensors --steps 10000 --batch-size 8 --frames 64
"""

import argparse
import json
import math
import time
from collections.abc import Callable
from pathlib import Path

import torch
from safetensors.torch import save_file
from torch import Tensor

import bench_train
import features
import models
import score

RECIPE = features.RECIPES["tacotron2"]


def learning_rate(step: int, steps: int, peak: float, warmup: int = 100) -> float:
    """A linear warm-up under a cosine that ends at a fiftieth of the peak."""
    return peak * min(1, (step + 1) / warmup) * (0.02 + 0.49 * (1 + math.cos(math.pi * step / steps)))


def segment_sampler(clips: list[score.Clip], items: int, frames: int) -> Callable[[], tuple[Tensor, Tensor, Tensor]]:
    """Draws (previous, mel, targets) for random segments, on the clips' device; short clips are left out."""
    device, hop = clips[0][0].device, RECIPE.hop
    mels = [models.frame_window(mel, 0, len(codes) // hop) for mel, codes in clips]
    places, mel_offset, code_offset = [], 0, 0
    for mel, (_, codes) in zip(mels, clips):
        places += [(mel_offset + f, code_offset + f * hop) for f in range(len(codes) // hop - frames + 1)]
        mel_offset, code_offset = mel_offset + mel.shape[1], code_offset + len(codes)
    starts = torch.tensor(places, device=device)
    all_mel, all_codes = torch.cat(mels, 1).T.contiguous(), torch.cat([codes for _, codes in clips])
    columns = torch.arange(frames + 1 + 2 * models.CONTEXT, device=device)
    samples = torch.arange(frames * hop, device=device)

    def draw() -> tuple[Tensor, Tensor, Tensor]:
        mel_start, code_start = starts[torch.randint(len(starts), (items,), device=device)].T[..., None]
        return (
            all_codes[code_start + samples],
            all_mel[mel_start + columns].mT.contiguous(),
            all_codes[code_start + samples + 1],
        )

    return draw


def train(args: argparse.Namespace) -> None:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    gpu, shape = device == "cuda", models.SHAPES[args.model]
    torch.manual_seed(args.seed)

    def read(folder: Path) -> list[score.Clip]:
        prepared = (score.prepare(path, RECIPE, 8, args.preemphasis) for path in sorted(folder.iterdir()))
        return [(mel.to(device), codes.to(device)) for mel, codes in prepared]

    clips, held_out = read(args.train), read(args.test)
    model = models.build(shape).to(device)
    std, mean = torch.std_mean(torch.cat([mel for mel, _ in clips], 1), 1)
    model.cond.mean.copy_(mean)
    model.cond.std.copy_(std.clamp(min=0.1))
    rate = torch.tensor(0.0, device=device)
    optimizer = torch.optim.AdamW(model.parameters(), rate, (0.9, 0.99), weight_decay=0.01, fused=True, capturable=gpu)
    draw = segment_sampler(clips, args.batch_size, args.frames)

    def objective(previous: Tensor, mel: Tensor, targets: Tensor) -> Tensor:
        with torch.autocast(device, torch.bfloat16, enabled=gpu, cache_enabled=False):
            return models.loss(model(previous, mel, RECIPE.hop), targets)

    loss = torch.compile(objective) if gpu and shape["kind"] == "wavenet" else objective

    def step() -> None:
        optimizer.zero_grad()
        loss(*draw()).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()

    advance = bench_train.as_graph(step) if gpu else step
    began = time.perf_counter()
    for index in range(args.steps):
        rate.fill_(learning_rate(index, args.steps, args.lr))
        advance()
        if (index + 1) % max(1, args.steps // 5) == 0:
            nll = score.mean_nll(model.eval(), held_out, RECIPE.hop)[0]
            model.train()
            print(json.dumps(dict(step=index + 1, test_nll=round(nll, 4), seconds=round(time.perf_counter() - began))))
    header = dict(format=1, model=shape, mel=dict(recipe="tacotron2"), audio=dict(bits=8, preemphasis=args.preemphasis))
    weights = {name: value.cpu().clone() for name, value in model.state_dict().items()}
    save_file(weights, args.out, {"melwave": json.dumps(header)})


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("model", choices=models.SHAPES)
    for name in ("train", "test", "out"):
        parser.add_argument(name, type=Path)
    for name, default in dict(steps=10000, batch_size=8, frames=64, lr=3e-3, preemphasis=0.85, seed=0).items():
        parser.add_argument("--" + name.replace("_", "-"), type=type(default), default=default)
    train(parser.parse_args())
