"""melwave's two models in PyTorch: the executable definition of what melwave computes.

Parameter names and shapes are the ones in a melwave `model.safetensors`.
"""

from typing import Any, cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

CONTEXT = 2  # mel frames that the conditioner sees on each side
PAD = -100  # target of a position past the end of its item

Shape = dict[str, Any]

SHAPES: dict[str, Shape] = {
    "wavenet-small": dict(kind="wavenet", layers=10, dilation_cycle=10, residual=32, skip=128, cond=64),
    "wavenet-base": dict(kind="wavenet", layers=16, dilation_cycle=8, residual=64, skip=256, cond=128),
    "wavenet-large": dict(kind="wavenet", layers=24, dilation_cycle=8, residual=128, skip=256, cond=256),
    "lstm-small": dict(kind="lstm", embed=128, hidden=256, layers=1, dropout=0.0, head=256, cond=128),
    "lstm-large": dict(kind="lstm", embed=300, hidden=600, layers=3, dropout=0.5, head=256, cond=128),
}


class Conditioner(nn.Module):
    """Log-mel frames to one vector per frame edge: [B, M, F + 1 + 2 * CONTEXT] -> [B, F + 1, out]."""

    mean: Tensor
    std: Tensor

    def __init__(self, mels: int, width: int, out: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(mels))
        self.register_buffer("std", torch.ones(mels))
        self.conv = nn.Conv1d(mels, width, 2 * CONTEXT + 1)
        self.proj = nn.Linear(width, out)

    def forward(self, mel: Tensor) -> Tensor:
        mel = (mel - self.mean[:, None]) / self.std[:, None]
        return self.proj(torch.tanh(self.conv(mel)).transpose(1, 2))


def upsample(edges: Tensor, hop: int) -> Tensor:
    """Straight lines between frame edges: [B, F + 1, C] -> [B, F * hop, C]."""
    part = (torch.arange(hop, device=edges.device) / hop).to(edges.dtype)[:, None]
    return torch.lerp(edges[:, :-1, None], edges[:, 1:, None], part).flatten(1, 2)


class Head(nn.Module):
    def __init__(self, inputs: int, width: int, classes: int) -> None:
        super().__init__()
        self.hidden = nn.Linear(inputs, width)
        self.out = nn.Linear(width, classes)

    def forward(self, x: Tensor) -> Tensor:
        return self.out(F.relu(self.hidden(x)))


class Layer(nn.Module):
    def __init__(self, residual: int, dilation: int, last: bool) -> None:
        super().__init__()
        self.gate = nn.Conv1d(residual, 2 * residual, 2, dilation=dilation, bias=False)
        self.res = None if last else nn.Linear(residual, residual)
        self.dilation = dilation

    def gate_matrix(self) -> Tensor:
        """The gate as one matrix over [x[t - dilation], x[t]]."""
        return self.gate.weight.transpose(1, 2).flatten(1)


class WaveNet(nn.Module):
    def __init__(
        self, mels: int, classes: int, layers: int, dilation_cycle: int, residual: int, skip: int, cond: int
    ) -> None:
        super().__init__()
        self.cond = Conditioner(mels, cond, layers * 2 * residual)
        self.embed = nn.Embedding(classes, residual)
        stack = nn.ModuleList(Layer(residual, 2 ** (i % dilation_cycle), i == layers - 1) for i in range(layers))
        self.layers = cast(list[Layer], stack)
        self.skip = nn.Linear(layers * residual, skip)
        self.head = Head(skip, skip, classes)

    def forward(self, previous: Tensor, mel: Tensor, hop: int) -> Tensor:
        """Logits [B, T, Q] from the previous codes [B, T]; matrix form, the faster one in PyTorch."""
        edges = self.cond(mel)
        x = self.embed(previous).to(edges.dtype)
        gated = []
        for layer, edge in zip(self.layers, edges.chunk(len(self.layers), -1)):
            earlier = F.pad(x, (0, 0, layer.dilation, 0))[:, : x.shape[1]]
            h = F.linear(torch.cat([earlier, x], -1), layer.gate_matrix()) + upsample(edge, hop)
            a, b = h.chunk(2, -1)
            gated.append(torch.tanh(a) * torch.sigmoid(b))
            if layer.res is not None:
                x = x + layer.res(gated[-1])
        return self.head(F.relu(self.skip(torch.cat(gated, -1))))

    def forward_convs(self, previous: Tensor, mel: Tensor, hop: int) -> Tensor:
        """The same function as Conv1d calls with a running skip sum, the way WaveNets are usually written."""
        edges = self.cond(mel)
        x = self.embed(previous).transpose(1, 2)
        skip: Tensor = self.skip.bias[:, None]
        count = len(self.layers)
        for layer, edge, to_skip in zip(self.layers, edges.chunk(count, -1), self.skip.weight.chunk(count, 1)):
            h = layer.gate(F.pad(x, (layer.dilation, 0))) + upsample(edge, hop).transpose(1, 2)
            a, b = h.chunk(2, 1)
            z = torch.tanh(a) * torch.sigmoid(b)
            skip = skip + F.conv1d(z, to_skip[..., None])
            if layer.res is not None:
                x = x + F.conv1d(z, layer.res.weight[..., None], layer.res.bias)
        return self.head(F.relu(skip).transpose(1, 2))


class Lstm(nn.Module):
    def __init__(
        self, mels: int, classes: int, embed: int, hidden: int, layers: int, dropout: float, head: int, cond: int
    ) -> None:
        super().__init__()
        self.cond = Conditioner(mels, cond, embed)
        self.embed = nn.Embedding(classes, embed)
        self.lstm = nn.LSTM(embed, hidden, layers, batch_first=True, dropout=dropout if layers > 1 else 0.0)
        self.dropout = nn.Dropout(dropout)
        self.head = Head(hidden, head, classes)

    def forward(self, previous: Tensor, mel: Tensor, hop: int) -> Tensor:
        x = self.embed(previous) + upsample(self.cond(mel), hop)
        state, outputs = None, []
        for part in x.split(32768, 1):  # cuDNN refuses much longer sequences
            output, state = self.lstm(part, state)
            outputs.append(output)
        return self.head(self.dropout(outputs[0] if len(outputs) == 1 else torch.cat(outputs, 1)))


Model = WaveNet | Lstm


def build(shape: Shape, mels: int = 80, classes: int = 256) -> Model:
    sizes = {key: shape[key] for key in SHAPES[shape["kind"] + "-small"] if key != "kind"}
    return (WaveNet if shape["kind"] == "wavenet" else Lstm)(mels, classes, **sizes)


def frame_window(mel: Tensor, first: int, frames: int) -> Tensor:
    """The columns of a clip's mel [M, N] that condition `frames` frames from `first`; edges repeat."""
    columns = torch.arange(first - CONTEXT, first + frames + 1 + CONTEXT, device=mel.device)
    return mel[:, columns.clamp(0, mel.shape[1] - 1)]


def loss(logits: Tensor, targets: Tensor) -> Tensor:
    """Mean negative log-likelihood in nats over the positions that are not padding."""
    return F.cross_entropy(logits.flatten(0, 1).float(), targets.flatten(), ignore_index=PAD)
