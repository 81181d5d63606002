"""Write the spectral models of tests/fixtures/models, a batch and a clip for each, and what PyTorch computes from them.

PYTHONPATH=peer python scripts/make_spectral_fixtures.py
"""

import json
from functools import partial
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file

import features
import pitched
import pitched_loss
import spectral
import spectral_loss

FOLDER = Path(__file__).parent.parent / "tests/fixtures/models"
SHAPE = dict(kind="spectral", rounds=2, stages=2, blocks=2, width=5)
SEED = 7


def found_pitch(model: pitched.Pitched, transform: Any) -> dict[str, torch.Tensor]:
    """A low tone, whose pitch is refined, and then noise, which takes the place of the pulses."""
    recipe = transform.recipe
    time = torch.arange(13 * recipe.hop + recipe.n_fft)
    sound = 0.2 * torch.sin(2 * torch.pi * 131 / recipe.rate * time) * (time < 9 * recipe.hop)
    mel = transform.mel(sound[None] + 1e-3 * torch.randn(len(time)))
    envelope = transform.envelope(mel)
    hertz, salience = transform.pitch(envelope, model.shape)
    assert (transform.refined(hertz, mel, model.shape.refine) != hertz).any()
    assert (salience - transform.flat(model.shape) < model.shape.unvoiced).any()
    return dict(found_mel=mel[0].log(), found_spoken=model.speak(transform, mel[0].log().T, SEED))


def write(name: str, section: dict[str, Any], frames: int, shape: dict[str, Any], **loss_keys: Any) -> None:
    recipe = features.recipe_of(section)
    is_pitched = shape.get("source") == "pitch"
    model: Any = pitched.build(shape) if is_pitched else spectral.build(shape, recipe.n_fft)
    transform = pitched.Transform(recipe) if is_pitched else spectral.Transform(recipe)
    with torch.no_grad():
        # Initial corrections are too small for every term to show in the result.
        for key, parameter in model.named_parameters():
            if "write" in key:
                parameter.uniform_(-0.1, 0.1)
    time = torch.arange((frames - 1) * recipe.hop + recipe.n_fft)
    k, pitch = torch.arange(1, 9)[:, None, None], torch.tensor([[0.05], [0.08]])
    tones = (torch.sin(pitch * k * time + torch.sin(time / 300)) / k).sum(0)
    real = 0.1 * tones + 0.02 * torch.randn(2, len(time))
    mel = transform.mel(real)
    mel = (mel.log() / features.nats_per_unit(recipe) + recipe.shift) * recipe.factor
    keys = torch.tensor([2**32 - 3, 12345])
    # Rounding in a pitch that is found would add up in the phase.
    given = [(pitch * recipe.rate / (2 * torch.pi) + 9 * torch.sin(torch.arange(frames) / 4))] if is_pitched else []
    made = model(transform, transform.linear(mel), keys, *given)
    pairs = zip(made[:, None], real[:, None])
    loss: Any = partial(pitched_loss.loss, rate=recipe.rate, fmax=recipe.fmax) if is_pitched else spectral_loss.loss
    losses = torch.stack([loss(a, b, recipe.n_fft, recipe.hop, **loss_keys) for a, b in pairs])
    losses.mean().backward()

    header = dict(format=3 if is_pitched else 2, model=shape | loss_keys, mel=section)
    save_file(model.state_dict(), FOLDER / f"{name}.safetensors", {"melwave": json.dumps(header)})
    values = {key: parameter.grad for key, parameter in model.named_parameters() if parameter.grad is not None}
    spoken = model.speak(transform, mel[0].T, SEED, *(hertz[0] for hertz in given))
    values.update(keys=keys, mel=mel, real=real, made=made, losses=losses, spoken=spoken)
    values.update(zip(["pitch"], given))
    if shape.get("refine"):
        values.update(found_pitch(model, transform))
    save_file({key: value.detach().clone() for key, value in values.items()}, FOLDER / f"{name}-pytorch.safetensors")


if __name__ == "__main__":
    torch.manual_seed(0)
    write("spectral", dict(recipe="tacotron2", n_fft=256, win=256, hop=64, pad=128, mels=20), 27, SHAPE)
    damped = SHAPE | dict(rumble_gain=0.6)
    write("spectral-whisper", dict(recipe="whisper", mels=20), 17, damped, pulse_weight=2.0, pulse_coupling=3.0)
    odd = dict(recipe="tacotron2", rate=16000, n_fft=400, win=360, hop=150, pad=100, mels=20)
    write("pitched", odd, 26, SHAPE | dict(source="pitch", width=3))
    torch.manual_seed(1)
    further = SHAPE | dict(source="pitch", rounds=0, blocks=1, width=3)
    further |= dict(neighbours=True, unvoiced=0.1, refine=0.005, short_windows=True, fundamental=True)
    weights = dict(band_weight=1.5, top_weight=10.0, steady_weight=1.5, roughness_weight=2.0, shortfall=0.4)
    write("pitched-further", odd | dict(mels=40, fmax=6010.0), 26, further, **weights)
