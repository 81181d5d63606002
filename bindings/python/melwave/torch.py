"""A vocoder as a `torch.nn.Module`, which takes the place of HiFi-GAN, BigVGAN, Vocos or SpeechT5's HiFi-GAN."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from os import PathLike
from typing import Any

import torch
from numpy.typing import ArrayLike
from torch import Tensor

import melwave

from . import _arrays, _device, _native
from ._arrays import Layout

__all__ = ["Vocoder"]

# Resampling fades out the top of the lower rate's band, as the host's does, and rings for so many of its samples.
_FADED_SHARE = 0.04
_RINGING = 1024


class Vocoder(torch.nn.Module):
    """Takes the arguments of `melwave.Vocoder`, and `layout` for mels that have as many frames as bands.

    Its samples are float32, on the mel's device, and have no gradient. In a CUDA build it speaks a mel on the GPU where
    that lies, and any other on its own `device`, which `to` changes. Without CUDA it speaks all on the CPU.
    """

    def __init__(
        self,
        model: str | PathLike[str],
        recipe: str | PathLike[str] | Mapping[str, Any] | None = None,
        device: str | int | torch.device = "cpu",
        seed: int = 0,
        *,
        output_rate: int | None = None,
        trust_mels: bool = False,
        layout: Layout | None = None,
    ) -> None:
        super().__init__()
        self._host = melwave.Vocoder(model, recipe, "cpu", seed, output_rate=output_rate, trust_mels=trust_mels)
        self.rate = self._host.rate
        self.mel_rate = self._host.mel_rate
        self.hop = self._host.hop
        self.mels = self._host.mels
        self.layout = layout
        self.device = torch.device(_device.indexed(device))
        self._on_gpus = {} if self.device.type == "cpu" else {self.device: self._host._on(self.device)}

    def forward(
        self,
        mel: Tensor,
        lengths: ArrayLike | None = None,
        f0: ArrayLike | None = None,
        *,
        layout: Layout | None = None,
    ) -> Tensor:
        """`[batch, mels, frames]` gives `[batch, 1, samples]`, as from HiFi-GAN and BigVGAN.

        `[batch, frames, mels]` gives `[batch, samples]`, as SpeechT5 expects. A mel without the axis `batch` gives
        samples without it. `lengths` and `f0` are as in `melwave.Vocoder.batch`.
        """
        batch = mel[None] if mel.ndim == 2 else mel
        is_frames_first = _arrays.is_frames_first(batch, self._host._native, layout or self.layout)
        speech = self._speak(batch.mT if is_frames_first else batch, lengths, f0)
        speech = speech if is_frames_first else speech[:, None]
        return speech[0] if mel.ndim == 2 else speech

    def decode(
        self,
        mel: Tensor,
        lengths: ArrayLike | None = None,
        f0: ArrayLike | None = None,
        *,
        layout: Layout | None = None,
    ) -> Tensor:
        """As a call, but gives `[batch, samples]`, as Vocos does."""
        speech = self(mel, lengths, f0, layout=layout)
        return speech.squeeze(-2) if speech.ndim == mel.ndim else speech

    def samples(self, frames: int) -> int:
        """How many samples so many frames give."""
        return self._host.samples(frames)

    def remove_weight_norm(self) -> None:
        """Does nothing. Programs call it on HiFi-GAN and BigVGAN before they speak."""

    def _speak(self, mels: Tensor, lengths: ArrayLike | None, f0: ArrayLike | None) -> Tensor:
        """From `[batch, mels, frames]` to `[batch, samples]`."""
        device = mels.device if mels.is_cuda else self.device
        vocoder = self._vocoder_on(device)
        if vocoder is self._host or not mels.is_floating_point() or not vocoder._native.speaks_on_device(mels.shape[2]):
            return torch.from_numpy(vocoder.batch(mels, lengths, f0, layout="bands-first")).to(mels.device)
        items, _, frames = mels.shape
        ends = _arrays.item_lengths(mels, lengths)
        lent = mels.detach().to(device, torch.float32).contiguous()
        speech = lent.new_empty(items, frames * self.hop)
        vocoder._native.speak_on_device(
            {
                "mels": lent.data_ptr(),
                "frames": frames,
                "lengths": ends,
                "f0": None if f0 is None else _arrays.batch_hertz(f0, items, frames).tobytes(),
                "samples": speech.data_ptr(),
                "stream": torch.cuda.current_stream(device).cuda_stream,
            }
        )
        return self._at_output_rate(speech, ends).to(mels.device)

    def _at_output_rate(self, speech: Tensor, lengths: list[int]) -> Tensor:
        """Resamples on the GPU, by cutting or padding each item's spectrum. `lengths` are in frames."""
        if self.rate == self.mel_rate:
            return speech
        wanted = self.samples(speech.shape[1] // self.hop)
        if not speech.numel():
            return speech.new_zeros(len(speech), wanted)
        lower = min(self.rate, self.mel_rate)
        # Both transforms span whole seconds, so bins are shared. Their count is a power of two, so few plans are made.
        seconds = 2 ** math.ceil(math.log2(max(speech.shape[1] / self.mel_rate + _RINGING / lower, 1)))
        spectrum = torch.fft.rfft(speech, seconds * self.mel_rate, norm="forward")[:, : seconds * lower // 2]
        below_nyquist = 1 - torch.arange(spectrum.shape[1], device=speech.device) / (seconds * lower / 2)
        fade = torch.sin((below_nyquist / _FADED_SHARE).clamp(max=1) * (math.pi / 2)) ** 2
        resampled = torch.fft.irfft(spectrum * fade, seconds * self.rate, norm="forward")[:, :wanted]
        ends = torch.tensor([self.samples(length) for length in lengths], device=speech.device)
        return resampled * (torch.arange(wanted, device=speech.device) < ends[:, None])

    def _vocoder_on(self, device: torch.device) -> melwave.Vocoder:
        if device.type != "cuda" or not _native.HAS_CUDA:
            return self._host
        if device not in self._on_gpus:
            self._on_gpus[device] = self._host._on(device)
        return self._on_gpus[device]

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Vocoder:
        # `to`, `cuda` and `cpu` come here, also those of a module that holds this one.
        self.device = fn(torch.empty(0, device=self.device)).device
        self._on_gpus = {device: own for device, own in self._on_gpus.items() if device == self.device}
        return self

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_on_gpus": {}}

    def extra_repr(self) -> str:
        return f"mels={self.mels}, hop={self.hop}, rate={self.rate}, device={self.device}"
