"""Time one PyTorch training step (forward, backward, clip, AdamW) on melwave's benchmark shapes.

    python bench_train.py wavenet-base cuda usual eager graph compiled

Forms: usual = Conv1d calls, default precision; eager = matrix form, 16-bit on a GPU;
graph = eager replayed as one CUDA graph; compiled = torch.compile, in a CUDA graph on a GPU;
tuned = compiled with max-autotune. Add `:bf16` or `:fp16` to a form to force that precision.
Prints one JSON line per form. The inputs are already on the device, which favours PyTorch.
"""

import json
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import torch

import models

Step = Callable[[], None]

BATCHES = {  # (items, frames per item)
    ("wavenet", "cuda"): (8, 64),
    ("wavenet", "cpu"): (4, 16),
    ("lstm", "cuda"): (64, 4),
    ("lstm", "cpu"): (16, 2),
}
DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16, "": None}


def make_step(
    shape: models.Shape, device: str, form: str, hop: int = 256, mels: int = 80, bits: int = 8
) -> tuple[Step, int]:
    """One training step, and the count of samples in it."""
    form, _, precision = form.partition(":")
    gpu = device == "cuda"
    dtype = DTYPES[precision or ("bf16" if gpu and form != "usual" else "")]
    items, frames = BATCHES[shape["kind"], device]
    model = models.build(shape, mels, 2**bits).to(device)
    graphed = gpu and form in ("graph", "compiled", "tuned")
    optimizer = torch.optim.AdamW(model.parameters(), 1e-3, fused=True, capturable=graphed)
    codes = torch.randint(2**bits, (items, frames * hop + 1), device=device)
    previous, targets = codes[:, :-1].contiguous(), codes[:, 1:].contiguous()
    mel = torch.randn(items, mels, frames + 1 + 2 * models.CONTEXT, device=device)
    forward = model.forward_convs if form == "usual" and isinstance(model, models.WaveNet) else model

    def objective() -> torch.Tensor:
        with torch.autocast(device, dtype, enabled=dtype is not None, cache_enabled=False):
            return models.loss(forward(previous, mel, hop), targets)

    mode = "max-autotune-no-cudagraphs" if form == "tuned" else None
    loss = torch.compile(objective, mode=mode) if form in ("compiled", "tuned") else objective

    def step() -> None:
        optimizer.zero_grad()
        loss().backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()

    return (as_graph(step) if graphed else step), items * frames * hop


def as_graph(step: Step) -> Step:
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(3):
            step()
    torch.cuda.current_stream().wait_stream(side)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step()

    def replay(keep_alive: Step = step) -> None:
        graph.replay()

    return replay


def wait(device: str) -> None:
    if device == "cuda":
        torch.cuda.synchronize()


def warm_up(step: Step, device: str) -> None:
    for _ in range(3):
        step()
    wait(device)


def time_step(step: Step, device: str) -> float:
    """Seconds a step: the median of seven bursts."""
    burst, times = (10 if device == "cuda" else 1), []
    for _ in range(7):
        began = time.perf_counter()
        for _ in range(burst):
            step()
        wait(device)
        times.append((time.perf_counter() - began) / burst)
    return statistics.median(times)


def measure(name: str, device: str, form: str) -> dict[str, Any]:
    gpu = device == "cuda"
    if gpu:
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
    began = time.perf_counter()
    step, samples = make_step(models.SHAPES[name], device, form)
    warm_up(step, device)
    ready = time.perf_counter() - began
    seconds = time_step(step, device)
    result: dict[str, Any] = dict(model=name, device=device, form=form, step_ms=round(seconds * 1e3, 2))
    result.update(samples_per_second=round(samples / seconds), warmup_s=round(ready, 1))
    if gpu:
        result["peak_mib"] = torch.cuda.max_memory_allocated() >> 20
    return result


if __name__ == "__main__":
    torch.backends.cudnn.benchmark = True
    torch.manual_seed(0)
    for form in sys.argv[3:]:
        print(json.dumps(measure(sys.argv[1], sys.argv[2], form)), flush=True)
