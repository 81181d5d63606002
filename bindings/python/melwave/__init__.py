"""Turns mel spectrograms into speech.

A wrong model, recipe, device, mel or shape raises `ValueError`, a call that does not fit `MemoryError`, and a damaged
file or a failed device `RuntimeError`.
"""

from __future__ import annotations

import importlib
import json
from collections.abc import Mapping
from os import PathLike, fspath
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _arrays, _device, _native
from ._arrays import Layout

if TYPE_CHECKING:
    from torch import device as TorchDevice

__all__ = ["Stream", "Vocoder"]
__version__ = _native.VERSION


def __getattr__(name: str) -> Any:
    # Only `melwave.torch` needs PyTorch, so it is imported when it is first used.
    if name == "torch":
        return importlib.import_module(".torch", __name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


class _Settings(NamedTuple):
    """What a vocoder is opened with, beside its model and recipe."""

    device: str
    seed: int
    trust_mels: bool
    output_rate: int | None

    def native(self) -> _Settings:
        return self._replace(device=_device.native_id(self.device))


def _toml(value: Any) -> str:
    """Numbers, words and lists read the same in JSON. Statistics may be a path, arrays or tensors."""

    def plain(other: Any) -> Any:
        return other.tolist() if hasattr(other, "tolist") else fspath(other)

    return json.dumps(value, default=plain, ensure_ascii=False)


class Vocoder:
    """A model file, a checkpoint, a run folder, a built-in voice or `"griffin-lim"`, ready to speak.

    `recipe` says how the mels were made: a name, a TOML file such as `melwave inspect --audio` prints, or a dict of
    `[mel]` keys. A built-in voice needs it; other models default to their own. `device` is `"cpu"`, or in a CUDA build
    `"cuda"` or `"cuda:1"`, which mean what they mean to PyTorch. The same `seed` repeats the same samples. `trust_mels`
    speaks a mel even if its values show another scale. `output_rate` resamples the speech.

    Several threads may call one vocoder at once, and so may the child of a fork. A pickle holds the model itself.
    """

    def __init__(
        self,
        model: str | PathLike[str],
        recipe: str | PathLike[str] | Mapping[str, Any] | None = None,
        device: str | int | TorchDevice = "cpu",
        seed: int = 0,
        *,
        output_rate: int | None = None,
        trust_mels: bool = False,
    ) -> None:
        name, keys = None, []
        if isinstance(recipe, Mapping):
            keys = [f"{key}={_toml(value)}" for key, value in recipe.items()]
        elif recipe is not None:
            name = fspath(recipe)
        if output_rate is not None:
            if not 0 <= output_rate < 2**32 or output_rate % 1:
                raise ValueError(f"output_rate is {output_rate}\nhelp: give whole hertz, such as 16000 or 48000")
            output_rate = int(output_rate)
        self._settings = _Settings(_device.indexed(device), seed, trust_mels, output_rate)
        self._native = _native.Vocoder(model, name, keys, self._settings.native())

    def __getstate__(self) -> dict[str, Any]:
        return {"model": self._native.to_bytes(), "settings": self._settings._asdict()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._settings = _Settings(**state["settings"])
        self._native = _native.Vocoder.from_bytes(state["model"], self._settings.native())

    def _on(self, device: TorchDevice) -> Vocoder:
        """The same vocoder on another device."""
        other = Vocoder.__new__(Vocoder)
        other._settings = self._settings._replace(device=_device.indexed(device))
        other._native = self._native.reopen(other._settings.native())
        return other

    @property
    def rate(self) -> int:
        """Samples a second: `output_rate` if that was given, and else the recipe's."""
        return self._native.rate

    @property
    def mel_rate(self) -> int:
        """The recipe's rate, whatever `output_rate` is."""
        return self._native.mel_rate

    @property
    def hop(self) -> int:
        """Samples a frame, at `mel_rate`."""
        return self._native.hop

    @property
    def mels(self) -> int:
        """Bands of a frame."""
        return self._native.mels

    def samples(self, frames: int) -> int:
        """How many samples so many frames give: `frames * hop`, unless `output_rate` changes that."""
        return self._native.samples(frames)

    def __call__(
        self,
        mel: ArrayLike,
        f0: ArrayLike | None = None,
        *,
        layout: Layout | None = None,
    ) -> NDArray[np.float32]:
        """The samples of a `[mels, frames]`, `[frames, mels]` or `[1, mels, frames]` array or tensor.

        A model with the pitch source takes `f0`: hertz for each frame, or 0 where it is to find them.
        A square mel is bands first, unless `layout`, or beyond doubt its values, say otherwise.
        """
        array = _arrays.floats(mel, "the mel's values")
        return np.frombuffer(self._native.speak(array.tobytes(), array.shape, _arrays.hertz(f0), layout), np.float32)

    def batch(
        self,
        mels: ArrayLike,
        lengths: ArrayLike | None = None,
        f0: ArrayLike | None = None,
        *,
        layout: Layout | None = None,
    ) -> NDArray[np.float32]:
        """The `[batch, samples]` of `[batch, mels, frames]` or `[batch, frames, mels]`, each as if alone.

        An item has the frames that `lengths` gives, or else those before its padding of zeros. Past them its samples
        are zeros. `f0` is `[batch, frames]`.
        """
        array = _arrays.floats(mels, "the mel's values")
        if _arrays.is_frames_first(array, self._native, layout):
            array = array.swapaxes(1, 2)
        items, _, frames = array.shape
        ends = _arrays.item_lengths(array, lengths)

        def unpadded(rows: NDArray[np.float32]) -> list[bytes]:
            return [row[:end].tobytes() for row, end in zip(rows, ends)]

        pitches = None if f0 is None else unpadded(_arrays.batch_hertz(f0, items, frames))
        speech = np.zeros((items, self.samples(frames)), np.float32)
        for row, spoken in zip(speech, self._native.speak_batch(unpadded(array.swapaxes(1, 2)), pitches)):
            row[: len(spoken) // row.itemsize] = np.frombuffer(spoken, np.float32)
        return speech

    def mel(self, samples: ArrayLike) -> NDArray[np.float32]:
        """The `[mels, frames]` of mono samples from -1 to 1, at `rate`."""
        values = self._native.mel(_arrays.row(samples, "the samples", "a mel is made of one channel"))
        return np.frombuffer(values, np.float32).reshape(-1, self.mels).T.copy()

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
        array = _arrays.floats(mel, "the mel's values")
        return np.frombuffer(self._native.push(array.tobytes(), array.shape, _arrays.hertz(f0)), np.float32)

    def finish(self) -> NDArray[np.float32]:
        """Ends the utterance, and returns the rest of its samples."""
        return np.frombuffer(self._native.finish(), np.float32)
