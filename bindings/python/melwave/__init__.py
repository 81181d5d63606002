"""Turns mel spectrograms into speech.

A wrong model, recipe, device, mel or shape raises `ValueError`, a call that does not fit `MemoryError`, and a damaged
file or a failed device `RuntimeError`.
"""

from __future__ import annotations

import json
from collections.abc import Mapping
from os import PathLike, fspath
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _device, _native

if TYPE_CHECKING:
    import torch

__all__ = ["Stream", "Vocoder"]


def _floats(given: Any, what: str) -> NDArray[np.float32]:
    # NumPy takes no torch tensor that has a gradient or is bfloat16.
    if hasattr(given, "detach") and given.is_floating_point():
        given = given.detach().cpu().float()
    array = np.asarray(given)
    if array.dtype.kind != "f":
        raise ValueError(f"{what} must be floats, not {array.dtype}")
    return array.astype(np.float32, copy=False)


def _hertz(f0: ArrayLike | None) -> bytes | None:
    if f0 is None:
        return None
    array = _floats(f0, "f0")
    if array.squeeze().ndim > 1:
        raise ValueError(f"f0 has the shape {list(array.shape)}, and must be one value for each frame")
    return array.tobytes()


def _toml(value: Any) -> str:
    """Numbers, words and lists read the same in JSON. Statistics may be a path, arrays or tensors."""

    def plain(other: Any) -> Any:
        return other.tolist() if hasattr(other, "tolist") else fspath(other)

    return json.dumps(value, default=plain, ensure_ascii=False)


class Vocoder:
    """A model file, a checkpoint, a run folder, `"universal"` or `"griffin-lim"`, ready to speak.

    `recipe` says how the mels were made: a name, a TOML file such as `melwave inspect --audio` prints, or a dict of
    `[mel]` keys. `"universal"` needs it, and other models default to their own. `device` is `"cpu"`, or in a CUDA build
    `"cuda"` or `"cuda:1"`, which mean what they mean to PyTorch. The same `seed` repeats the same samples. `trust_mels`
    speaks a mel even if its values show another scale. Several threads may call one vocoder at once, and so may the
    child of a fork.
    """

    def __init__(
        self,
        model: str | PathLike[str],
        recipe: str | PathLike[str] | Mapping[str, Any] | None = None,
        device: str | int | torch.device = "cpu",
        seed: int = 0,
        *,
        trust_mels: bool = False,
    ) -> None:
        name, keys = None, []
        if isinstance(recipe, Mapping):
            keys = [f"{key}={_toml(value)}" for key, value in recipe.items()]
        elif recipe is not None:
            name = fspath(recipe)
        self._native = _native.Vocoder(model, name, keys, _device.native_id(_device.indexed(device)), seed, trust_mels)

    @property
    def rate(self) -> int:
        """Samples a second."""
        return self._native.rate

    @property
    def hop(self) -> int:
        """Samples a frame."""
        return self._native.hop

    @property
    def mels(self) -> int:
        """Bands of a frame."""
        return self._native.mels

    def __call__(
        self,
        mel: ArrayLike,
        f0: ArrayLike | None = None,
        *,
        layout: Literal["bands-first", "frames-first"] | None = None,
    ) -> NDArray[np.float32]:
        """The `frames * hop` samples of a `[mels, frames]`, `[frames, mels]` or `[1, mels, frames]` array or tensor.

        A model with the pitch source takes `f0`: hertz for each frame, or 0 where it is to find them.
        A square mel is bands first, unless `layout`, or beyond doubt its values, say otherwise.
        """
        array = _floats(mel, "the mel's values")
        return np.frombuffer(self._native.speak(array.tobytes(), array.shape, _hertz(f0), layout), np.float32)

    def mel(self, samples: ArrayLike) -> NDArray[np.float32]:
        """The `[mels, frames]` of mono samples from -1 to 1, at `rate`."""
        array = _floats(samples, "the samples")
        if array.squeeze().ndim > 1:
            raise ValueError(f"the samples have the shape {list(array.shape)}, and a mel is made of one channel")
        return np.frombuffer(self._native.mel(array.tobytes()), np.float32).reshape(-1, self.mels).T.copy()

    def stream(self) -> Stream:
        """Begins an utterance. Any number may be under way at once."""
        return Stream(self._native.stream())


class Stream:
    """One utterance, spoken in pieces of any size and in constant memory. `Vocoder.stream` makes it."""

    def __init__(self, native: _native.Stream) -> None:
        self._native = native

    @property
    def lookahead(self) -> int:
        """The most frames that `push` waits for before it returns a frame's samples."""
        return self._native.lookahead

    def push(self, mel: ArrayLike, f0: ArrayLike | None = None) -> NDArray[np.float32]:
        """Takes the next `[mels, frames]`, and returns the samples that are ready. Refused frames change nothing.

        `f0` is the pitch of these frames, as a call of the vocoder takes it.
        """
        array = _floats(mel, "the mel's values")
        return np.frombuffer(self._native.push(array.tobytes(), array.shape, _hertz(f0)), np.float32)

    def finish(self) -> NDArray[np.float32]:
        """Ends the utterance, and returns the rest of its samples."""
        return np.frombuffer(self._native.finish(), np.float32)
