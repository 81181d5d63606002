"""Write tests/fixtures/models: two tiny models, a batch, and what PyTorch computes from them.

PYTHONPATH=peer python scripts/make_model_fixtures.py
"""

import json
from pathlib import Path

import torch
import torch.nn.functional as F
from safetensors.torch import save_file

import models

FOLDER = Path(__file__).parent.parent / "tests/fixtures/models"
HOP, MELS, BITS = 7, 3, 6
FRAMES = (3, 1, 2)
SHAPES: list[models.Shape] = [
    dict(kind="wavenet", layers=4, dilation_cycle=3, residual=3, skip=5, cond=4),
    dict(kind="lstm", embed=3, hidden=4, layers=3, dropout=0.0, head=5, cond=2),
]


def write(shape: models.Shape) -> None:
    model = models.build(shape, MELS, 2**BITS)
    with torch.no_grad():
        # Larger than initial weights, so that every term shows in the result.
        for parameter in model.parameters():
            parameter.mul_(2)
        model.cond.mean.uniform_(-6, -4)
        model.cond.std.uniform_(1, 3)
    codes = [torch.randint(2**BITS, (frames * HOP + 1,)) for frames in FRAMES]
    mels = [2 * torch.randn(MELS, frames + 1 + 2 * models.CONTEXT) - 5 for frames in FRAMES]
    logits = torch.cat([model(own[None, :-1], mel[None], HOP)[0] for own, mel in zip(codes, mels)])
    targets = torch.cat([own[1:] for own in codes])
    nll = F.cross_entropy(logits, targets, reduction="none")
    nll.mean().backward()

    header = dict(format=1, model=shape, mel=dict(recipe="tacotron2", hop=HOP, mels=MELS), audio=dict(bits=BITS))
    save_file(model.state_dict(), FOLDER / f"{shape['kind']}.safetensors", {"melwave": json.dumps(header)})
    values = {name: parameter.grad for name, parameter in model.named_parameters() if parameter.grad is not None}
    values["frames"] = torch.tensor(FRAMES)
    values["previous"] = torch.cat([own[:-1] for own in codes])
    values["targets"] = targets
    values["mel"] = torch.cat(mels, 1).T.contiguous()
    values["nll"] = nll.detach()
    save_file(values, FOLDER / f"{shape['kind']}-pytorch.safetensors")


if __name__ == "__main__":
    torch.manual_seed(0)
    FOLDER.mkdir(parents=True, exist_ok=True)
    for shape in SHAPES:
        write(shape)
