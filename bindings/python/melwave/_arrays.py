"""What callers give: NumPy arrays, lists, and PyTorch's tensors on any device."""

from __future__ import annotations

from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _native

Layout = Literal["bands-first", "frames-first"]


def _array(given: Any) -> NDArray[Any]:
    if hasattr(given, "detach"):
        # NumPy takes no tensor that has a gradient, is bfloat16 or lies on a GPU.
        given = given.detach().cpu()
        given = given.float() if given.is_floating_point() else given
    return np.asarray(given)


def floats(given: Any, what: str) -> NDArray[np.float32]:
    array = _array(given)
    if array.dtype.kind != "f":
        raise ValueError(f"{what} must be floats, not {array.dtype}")
    return array.astype(np.float32, copy=False)


def row(given: ArrayLike, what: str, rule: str) -> bytes:
    """Floats along one axis."""
    array = floats(given, what)
    if array.squeeze().ndim > 1:
        raise ValueError(f"{what} cannot have the shape {list(array.shape)}: {rule}")
    return array.tobytes()


def hertz(f0: ArrayLike | None) -> bytes | None:
    return None if f0 is None else row(f0, "f0", "it is one value for each frame")


def is_frames_first(mels: Any, vocoder: _native.Vocoder, layout: Layout | None) -> bool:
    """Of a batch. Squares go by `layout`, or else by the first item whose values show it beyond doubt."""
    if layout not in (None, "bands-first", "frames-first"):
        raise ValueError(f"the layout {layout!r} is unknown\nhelp: give bands-first or frames-first")
    if mels.ndim != 3 or vocoder.mels not in mels.shape[1:]:
        raise ValueError(
            f"the mels have the shape {list(mels.shape)}, but the recipe has {vocoder.mels} mel bands\n"
            f"help: give [batch, {vocoder.mels}, frames], or name the recipe that made them"
        )
    if mels.shape[1] != mels.shape[2]:
        return mels.shape[2] == vocoder.mels
    if layout is not None:
        return layout == "frames-first"
    verdicts = (vocoder.shows_frames_first(floats(mel, "the mel's values").tobytes()) for mel in mels)
    return next((verdict for verdict in verdicts if verdict is not None), False)


def item_lengths(mels: Any, lengths: ArrayLike | None) -> list[int]:
    """The frames of each item of `[batch, mels, frames]`: as given, or else up to the zeros that pad it."""
    items, _, frames = mels.shape
    if lengths is None:
        return (_array((mels != 0).any(1)) * np.arange(1, frames + 1)).max(1, initial=0).tolist()
    given = _array(lengths)
    is_whole = given.dtype.kind in "iuf" and bool(np.all(given == np.round(given)))
    if given.shape != (items,) or not is_whole or not np.all((given >= 0) & (given <= frames)):
        raise ValueError(
            f"lengths is {np.array2string(given, threshold=16)}, for {items} items of {frames} frames\n"
            f"help: give each item's count of frames, from 0 to {frames}"
        )
    return given.astype(int).tolist()


def batch_hertz(f0: ArrayLike, items: int, frames: int) -> NDArray[np.float32]:
    """As `[batch, frames]`, whatever axes of length 1 it has."""
    array = floats(f0, "f0")
    if array.squeeze().shape != tuple(length for length in (items, frames) if length != 1):
        raise ValueError(f"f0 has the shape {list(array.shape)}, and must be [{items}, {frames}]: hertz for each frame")
    return array.reshape(items, frames)
