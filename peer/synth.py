"""Sample-by-sample generation in PyTorch, with cached layer inputs: the peer of `melwave synth`.

    python synth.py wavenet-base cpu 1 16    # samples per second at 1 and at 16 streams

On a GPU one step is captured as a CUDA graph and replayed. The rate is the difference between a long
and a short run, so that set-up and capture are left out. It runs in f32 and is not compiled.
"""

import json
import sys
import time
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

import models

Stepper = Callable[[Tensor, Tensor, Tensor], Tensor]


def wavenet_stepper(model: models.WaveNet, streams: int, device: torch.device) -> Stepper:
    rings = [torch.zeros(layer.dilation, streams, model.embed.embedding_dim, device=device) for layer in model.layers]
    gates = [layer.gate_matrix().contiguous() for layer in model.layers]

    def step(code: Tensor, cond: Tensor, clock: Tensor) -> Tensor:
        x, gated = model.embed(code), []
        for layer, gate, ring, c in zip(model.layers, gates, rings, cond.chunk(len(rings), -1)):
            slot = clock % layer.dilation
            a, b = torch.addmm(c, torch.cat([ring.index_select(0, slot)[0], x], -1), gate.T).chunk(2, -1)
            ring.index_copy_(0, slot, x[None])
            gated.append(torch.tanh(a) * torch.sigmoid(b))
            if layer.res is not None:
                x = x + layer.res(gated[-1])
        return model.head(F.relu(model.skip(torch.cat(gated, -1))))

    return step


def lstm_stepper(model: models.Lstm, streams: int, device: torch.device) -> Stepper:
    state = torch.zeros(model.lstm.num_layers, 2, streams, model.lstm.hidden_size, device=device)

    def step(code: Tensor, cond: Tensor, clock: Tensor) -> Tensor:
        x = model.embed(code) + cond
        for (h, c), weights in zip(state, model.lstm.all_weights):
            x, cell = torch.lstm_cell(x, (h, c), *weights)
            h.copy_(x)
            c.copy_(cell)
        return model.head(x)

    return step


@torch.no_grad()
def generate(model: models.Model, mel: Tensor, hop: int, temperature: float = 1.0) -> Tensor:
    """Codes [streams, samples] from frame windows [streams, M, F + 5]."""
    device, edges = mel.device, model.cond(mel)
    streams, samples = len(mel), (edges.shape[1] - 1) * hop
    if isinstance(model, models.WaveNet):
        stepper = wavenet_stepper(model, streams, device)
    else:
        stepper = lstm_stepper(model, streams, device)
    clock = torch.zeros(1, dtype=torch.long, device=device)
    code = torch.full((streams,), model.embed.num_embeddings // 2, device=device)
    codes = torch.zeros(samples, streams, dtype=torch.long, device=device)

    def step() -> None:
        frame = clock // hop
        cond = torch.lerp(edges[:, frame][:, 0], edges[:, frame + 1][:, 0], (clock % hop) / hop)
        odds = torch.softmax(stepper(code, cond, clock) / temperature, -1)
        code.copy_((odds / torch.empty_like(odds).exponential_()).argmax(-1))
        codes.index_copy_(0, clock, code[None])
        clock.add_(1)

    step()
    advance: Callable[[], None] = step
    if device.type == "cuda":
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            step()
        advance = graph.replay
    for _ in range(samples - 1):
        advance()
    return codes.T.cpu()


if __name__ == "__main__":
    name, device = sys.argv[1:3]
    model = models.build(models.SHAPES[name]).to(device).eval()
    frames = 32 if device == "cuda" else 6
    for streams in map(int, sys.argv[3:]):
        mel = torch.randn(streams, 80, frames + 5, device=device)
        seconds = []
        for length in (1, 1, frames):
            began = time.perf_counter()
            generate(model, mel[..., : length + 5], 256)
            seconds.append(time.perf_counter() - began)
        rate = streams * (frames - 1) * 256 / (seconds[2] - seconds[1])
        print(json.dumps(dict(model=name, device=device, streams=streams, samples_per_second=round(rate))), flush=True)
