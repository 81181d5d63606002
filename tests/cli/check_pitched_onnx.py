"""Holds FOLDER/whole.onnx to the peer, and FOLDER/stream.onnx to that, on a clip's mel.

python check_pitched_onnx.py FOLDER MODEL CLIP MEL_KEYS_AS_JSON   # prints one JSON object
"""

import json
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import torch
import torch.nn.functional as F

import features
import pitched
import pitched_synth
from spectral import MARGIN


class AtPitch(pitched.Transform):
    """Rounding in the pitch adds up in the phase, so the peer's pulses get the file's. `--f0` would also voice them."""

    hertz: torch.Tensor
    found: torch.Tensor

    def pulses(self, hertz: torch.Tensor, envelope: torch.Tensor, keys: torch.Tensor) -> torch.Tensor:
        self.found = hertz
        return super().pulses(self.hertz, envelope, keys)


def load(path: Path, *more_outputs: str) -> onnxruntime.InferenceSession:
    model = onnx.load(path)
    onnx.checker.check_model(model, full_check=True)
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in more_outputs)
    return onnxruntime.InferenceSession(model.SerializeToString())


def decibels(samples: np.ndarray, expected: np.ndarray) -> float:
    assert samples.shape == expected.shape
    return float(10 * np.log10(np.sum(expected**2) / (np.sum((samples - expected) ** 2) + 1e-20)))


def streamed(session: onnxruntime.InferenceSession, mel: np.ndarray, hop: int, longest: int) -> np.ndarray:
    """Without the delay, and so without the last samples."""
    state = np.zeros(session.get_inputs()[1].shape, np.float32)
    ends = np.cumsum(np.random.default_rng(0).integers(1, longest + 1, mel.shape[1]))
    pieces = []
    for piece in np.split(mel, ends[ends < mel.shape[1]], 1):
        audio, state = session.run(["audio", "next_state"], {"mel": piece[None], "state": state})
        assert audio.shape == (1, piece.shape[1] * hop) and np.isfinite(state).all()
        pieces.append(audio[0])
    early, samples = np.split(np.concatenate(pieces), [int(session.get_modelmeta().custom_metadata_map["delay"])])
    assert not early.any()
    return samples


@torch.no_grad()
def main(folder: Path, model: str, clip: str, keys: str) -> dict[str, object]:
    whole, stream = load(folder / "whole.onnx", "pitch"), load(folder / "stream.onnx")
    recipe = features.recipe_of(json.loads(keys))
    mel = features.log_mel(features.read(clip, recipe, resample=True), recipe)[:, :120].astype(np.float32)
    audio, found = whole.run(["audio", "pitch"], {"mel": mel[None]})

    transform = AtPitch(recipe)
    transform.hertz = torch.tensor(found[0, 0])
    linear = transform.linear(F.pad(torch.tensor(mel)[None], (MARGIN, MARGIN), mode="replicate").mT)
    voice = pitched_synth.load(model)
    signal = voice(transform, linear, torch.zeros(1, dtype=torch.long))
    expected = signal[0, MARGIN * recipe.hop + recipe.pad :][: audio.shape[1]].numpy()
    _, salience = transform.pitch(transform.envelope(linear), voice.shape)
    cents = (1200 * (transform.hertz / transform.found).log2()).abs()[salience > pitched.VOICED]

    mel[:, 50:53] = 0
    [with_gap] = whole.run(["audio"], {"mel": mel[None]})[0]
    streams = [streamed(stream, mel, recipe.hop, longest) for longest in (1, 20)]
    return dict(
        against_peer=decibels(audio[0], expected),
        same_pitch=float((cents < 5).float().mean()),
        streams=[decibels(samples, with_gap[: len(samples)]) for samples in streams],
        delay=audio.shape[1] - len(streams[0]),
    )


if __name__ == "__main__":
    print(json.dumps(main(Path(sys.argv[1]), *sys.argv[2:])))
