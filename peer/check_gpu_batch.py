"""Check `melwave.torch` on a GPU, and time a batch of 32 clips of 5 s against Vocos on the same batch.

python check_gpu_batch.py [--device cuda] [MODEL...]    # with a CUDA build of the package installed

Prints one line for each check, and one JSON object for each model. Vocos runs in its faster of f32 and bf16.
"""

import argparse
import json
import pickle
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path

import melwave.torch
import soundfile
import torch
from torch import Tensor

from bench_rivals import RECIPE, Vocos

CLIPS, FRAMES = 32, 431
DEMO = Path(__file__).resolve().parents[1] / "data/demo"


def speech_mels() -> Tensor:
    analyser = melwave.Vocoder("griffin-lim", "tacotron2")
    mel = torch.cat(
        [torch.from_numpy(analyser.mel(soundfile.read(path)[0])) for path in sorted(DEMO.glob("*.flac"))], 1
    )
    return mel.unfold(1, FRAMES, (mel.shape[1] - FRAMES) // CLIPS).movedim(1, 0)[:CLIPS].contiguous()


def decibels(got: Tensor, expected: Tensor) -> float:
    return float(10 * torch.log10(expected.square().sum() / ((got.to(expected) - expected).square().sum() + 1e-20)))


def checks(model: str, mels: Tensor) -> dict[str, float]:
    """How well two ways agree, in decibels. Over 150 they have the same bits."""
    device = mels.device
    vocoder = melwave.torch.Vocoder(model, "tacotron2").to(device)
    lengths = [FRAMES, 1, 5, *range(60, FRAMES, 13)][: len(mels)]
    is_padding = torch.arange(FRAMES, device=device) >= torch.tensor(lengths, device=device)[:, None, None]
    f0 = torch.linspace(100, 250, len(mels) * FRAMES).view(len(mels), FRAMES)
    whole = vocoder.decode(mels, lengths)
    assert whole.device == device and whole.dtype == torch.float32 and vocoder.device == device

    def against_alone(speak: Callable[..., object], batch: Tensor, pitch: Tensor | None = None) -> float:
        worst = float("inf")
        for item, length in enumerate(lengths):
            own = None if pitch is None else pitch[item, :length]
            alone = torch.as_tensor(speak(mels[item, :, :length], f0=own, layout="bands-first"))
            worst = min(worst, decibels(torch.nn.functional.pad(alone, (0, batch.shape[1] - len(alone))), batch[item]))
        return worst

    resampling = melwave.torch.Vocoder(model, "tacotron2", device, output_rate=48000)
    through_host = melwave.Vocoder(model, "tacotron2", device)
    results = {
        "an item and that item alone": against_alone(vocoder.decode, whole),
        "the same with f0": against_alone(vocoder.decode, vocoder.decode(mels, lengths, f0.to(device)), f0),
        "the same through the host": against_alone(through_host, vocoder.decode(mels, lengths, f0), f0),
        "the same at 48 kHz": against_alone(resampling.decode, resampling.decode(mels, lengths)),
        "zeros in place of lengths": decibels(vocoder.decode(mels.masked_fill(is_padding, 0)), whole),
        "NaN past the lengths": decibels(vocoder.decode(mels.masked_fill(is_padding, torch.nan), lengths), whole),
        "frames first": decibels(vocoder(mels.mT.contiguous(), lengths), whole),
        "a mel on the host": decibels(vocoder.decode(mels.cpu(), lengths), whole),
        "half precision": decibels(vocoder.half().decode(mels.half()), vocoder.decode(mels.half().float())),
        "a pickle": decibels(pickle.loads(pickle.dumps(vocoder)).decode(mels, lengths), whole),
    }
    if device.type == "cuda":
        late = torch.full_like(mels, torch.nan)
        torch.cuda.synchronize(device)
        with torch.cuda.stream(torch.cuda.Stream(device)):
            # The mel is there only after a long wait on this stream, and the samples are read on it at once.
            torch.cuda._sleep(200_000_000)
            results["another stream"] = decibels(vocoder.decode(late.copy_(mels), lengths).clone(), whole)
    return results


def median_seconds(call: Callable[[], Tensor], device: torch.device) -> float:
    times: list[float] = []
    while len(times) < 3 or sum(times[1:]) < 1.5:
        began = time.perf_counter()
        call()
        if device.type == "cuda":
            torch.cuda.synchronize(device)
        times.append(time.perf_counter() - began)
    return statistics.median(times[1:])


def timings(model: str, mels: Tensor) -> dict[str, object]:
    device = mels.device
    vocoder, vocos = melwave.torch.Vocoder(model, "tacotron2", device), Vocos().to(device).eval()
    trusting = melwave.torch.Vocoder(model, "tacotron2", device, trust_mels=True)
    lengths = [FRAMES] * len(mels)

    def rival(bf16: bool) -> float:
        with torch.autocast(device.type, torch.bfloat16, enabled=bf16):
            return median_seconds(lambda: vocos(mels), device)

    seconds = {
        "melwave": median_seconds(lambda: vocoder.decode(mels), device),
        "with_lengths_and_trust": median_seconds(lambda: trusting.decode(mels, lengths), device),
        "vocos": min(rival(bf16) for bf16 in {False, device.type == "cuda"}),
    }
    return {
        "model": model,
        **{f"{name}_ms": round(1000 * own, 2) for name, own in seconds.items()},
        "real_time": round(len(mels) * FRAMES * RECIPE.hop / RECIPE.rate / seconds["melwave"]),
        "times_vocos": round(seconds["vocos"] / seconds["melwave"], 2),
    }


@torch.inference_mode()
def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=["universal", "universal-small"])
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--clips", type=int, default=CLIPS, help="fewer, for a trial on a CPU")
    arguments = parser.parse_args()
    torch.backends.cudnn.benchmark = True
    mels, passed = speech_mels()[: arguments.clips].to(arguments.device), True
    for model in arguments.models:
        for name, agreement in checks(model, mels).items():
            print(f"{'ok  ' if agreement > 60 else 'FAIL'} {model}, {name}: {agreement:.0f} dB", flush=True)
            passed &= agreement > 60
        print(json.dumps(timings(model, mels)), flush=True)
    return passed


if __name__ == "__main__":
    sys.exit(not main())
