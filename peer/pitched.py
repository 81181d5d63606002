"""The `spectral` vocoder with `source = "pitch"`, in PyTorch.

It reads the pitch off the mel, starts from a train of glottal pulses at that pitch, and offers those pulses to every
stage. Each stage looks one frame ahead and no further, and no weight's shape depends on the recipe, so one model
streams exactly and speaks any FFT size, hop and rate. Complex numbers are a last axis of (real, imaginary).
"""

import math
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import features
import pitched_loss
import spectral
from spectral import MARGIN, first_phases, low_precision, modulus, normalized, polar, times, times_conjugate

OCTAVES = ((16, 4), (8, 8), (8, 16), (8, 32), (8, 64))  # (bands, bins in each): up to an FFT of 2,048
TRAITS = 7  # numbers that tell the network what the recipe shows of a band
LOWEST_PITCH, PITCHES, PER_OCTAVE = 50.0, 456, 96  # candidates, up to 1,335 Hz
USUAL_SECONDS = 0.044  # a window that resolves the harmonics of every candidate
UNDER_PITCH = 0.15  # with `fundamental`, the depth of the sieve under its first peak
VOICED = 0.12  # the salience at which the start is half pulses and half noise
FIT_TOP, FIT_HARMONICS, FIT_REACH = 1400, 28, 2400  # a refined pitch lies within FIT_REACH / hertz candidates: 17 Hz

SHAPES: dict[str, dict[str, Any]] = {
    "pitched-small": dict(kind="spectral", source="pitch", rounds=2, stages=4, blocks=1, width=48),
    "pitched-base": dict(kind="spectral", source="pitch", rounds=2, stages=8, blocks=2, width=96),
}
# The further keys, at the values that paid. Rounds that see no frame ahead gain nothing.
TUNED = dict(rounds=0, neighbours=True, unvoiced=0.04, refine=0.005, short_windows=True)
TUNED |= dict(band_weight=1.5, top_weight=10, steady_weight=1.5, roughness_weight=2.5, shortfall=0.3)
SHAPES["universal"] = SHAPES["pitched-base"] | TUNED | dict(stages=12, blocks=1)
SHAPES["universal-small"] = SHAPES["pitched-small"] | TUNED | dict(width=44)


@dataclass(frozen=True)
class Shape:
    """The keys of a model. None of those with a default makes a stream wait longer."""

    rounds: int
    stages: int
    blocks: int
    width: int
    # A stage also reads the envelope's slopes in time and in frequency, which set the phase's own slopes. It writes
    # multiples of the bins below and above, which move energy within a frame, and none of the frame two back. So it has
    # ten numbers for a bin in place of eight.
    neighbours: bool = False
    # The salience, over a flat envelope's, under which noise takes the place of the pulses. On a held frame of noise,
    # steady pulses make a chord.
    unvoiced: float = 0
    # The sieve is biased on a lone partial, and where the mel barely resolves harmonics. Its pitch gives way to one
    # nearby whose harmonics leave less than this share of the mel unexplained. A looser fit does harm in speech.
    refine: float = 0
    # A short window blurs a low voice's harmonics, and the sieve then takes a subharmonic or a formant. See `boost`.
    short_windows: bool = False
    # A formant that holds one strong harmonic is taken for the pitch, unless what lies under a candidate counts
    # against it. That favours subharmonics, so the sieve then has all harmonics and the troughs between them.
    fundamental: bool = False


def octaves(bins: int) -> list[tuple[int, int]]:
    """The first bands of OCTAVES, as many as cover the bins."""
    used = []
    for bands, width in OCTAVES:
        if bins > 0:
            used.append((min(bands, -(-bins // width)), width))
        bins -= bands * width
    return used


def pitch_at(candidate: Tensor) -> Tensor:
    return LOWEST_PITCH * 2 ** (candidate / PER_OCTAVE)


def summit(scores: Tensor, best: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The hertz at the top of a parabola through `best` and its neighbours, the score of `best`, and that top's."""
    left, peak, right = (scores.gather(-1, best + step)[..., 0] for step in (-1, 0, 1))
    offset = (0.5 * (left - right) / (left - 2 * peak + right).clamp(max=-1e-9)).clamp(-0.5, 0.5)
    return pitch_at(best[..., 0] + offset), peak, peak - 0.25 * (left - right) * offset


def envelope_slopes(envelope: Tensor) -> Tensor:
    """[B, frames, bins, 2]: from the frame before to the next, and from the bin below to that above."""
    level = F.pad(envelope.log(), (1, 1, 1, 1), mode="replicate")
    return torch.stack([level[:, 2:, 1:-1] - level[:, :-2, 1:-1], level[:, 1:-1, 2:] - level[:, 1:-1, :-2]], -1).tanh()


def sieve(hertz: Tensor, fundamental: bool) -> Tensor:
    """[bins, PITCHES]: peaks at a pitch's first and prime harmonics, so that its subharmonics score low."""
    pitch = pitch_at(torch.arange(PITCHES).double())
    harmonic = hertz[:, None] / pitch
    counts = torch.zeros(int(harmonic.max()) + 2).double()
    sieved = range(1, 24) if fundamental else (1, 2, 3, 5, 7, 11, 13, 17, 19, 23)
    counts[[n for n in sieved if n < len(counts)]] = 1
    wave, below = (2 * math.pi * harmonic).cos(), harmonic.long()
    comb = wave * torch.where(wave > 0, counts[harmonic.round().long()], (counts[below] + counts[below + 1]) / 2)
    if fundamental:
        comb = comb - UNDER_PITCH * ((hertz[:, None] > LOWEST_PITCH) & (harmonic < 0.75)).double()
    comb = comb * hertz.clamp(min=40)[:, None] ** -0.5 / (1 + (hertz[:, None] / (900 + 4 * pitch)) ** 4)
    return comb / comb.clamp(min=0).norm(dim=0).clamp(min=1e-12)


def boost(seconds: float) -> Tensor:
    """[PITCHES]: raises each salience under a window so long to what the usual window gives.

    The comb of a pitch with under two periods in the window is finer than the spectrum, and would match its aliases.
    """
    pitch = pitch_at(torch.arange(PITCHES).double())
    lag = 1 / (pitch * torch.tensor([[USUAL_SECONDS], [seconds]], dtype=pitch.dtype))
    # A Hann window's autocorrelation at the period, which is the depth of the ripple that harmonics make.
    usual, own = (1 - lag) * (2 + (math.tau * lag).cos()) / 3 + (math.tau * lag).sin() / math.tau
    return torch.where(pitch * seconds < 2, 0, (usual / own).clamp(min=1))


class Transform(spectral.Transform):
    sieves: Tensor
    combs: Tensor
    boost: Tensor
    low: Tensor
    pulsed: Tensor
    lifter: Tensor
    traits: Tensor
    rate: Tensor

    def __init__(self, recipe: features.Recipe) -> None:
        super().__init__(recipe)
        self.win = recipe.win or recipe.n_fft
        self.groups = octaves(self.bins)
        hertz = torch.arange(self.bins).double() * recipe.rate / recipe.n_fft
        lag = torch.arange(recipe.n_fft) / (0.0018 * recipe.rate)  # shorter than any period, so it keeps only formants
        covered = self.basis.sum(1) > 0
        buffers = dict(
            sieves=torch.stack([sieve(hertz, False), sieve(hertz, True)]) * covered[:, None],
            boost=boost(self.win / recipe.rate),
            combs=self.projectors(hertz),
            low=(hertz < 3000) & covered,
            pulsed=0.95 / (1 + (hertz / 4000) ** 4),
            lifter=(1 + (math.pi * lag).cos()) * (lag < 1),
            traits=self.describe(hertz),
            rate=torch.tensor(recipe.rate),
        )
        for name, value in buffers.items():
            self.register_buffer(name, value.float().contiguous(), persistent=False)

    def describe(self, hertz: Tensor) -> Tensor:
        """[bands, TRAITS]: each band's frequency, whether the mel covers it and how finely, and the frames' shape."""
        recipe, basis = self.recipe, self.basis.double()
        breadth = (basis.sum(0) / basis.amax(0).clamp(min=1e-30)).clamp(min=1) @ self.spread.double()
        per_bin = [((hertz + 100) / 1000).log2() / 2, (basis.sum(1) > 0).double(), breadth.log2() / 2]
        edges = list(accumulate(width for bands, width in self.groups for _ in range(bands)))
        means = torch.stack([band.mean(0) for band in torch.stack(per_bin, 1).tensor_split(edges[:-1])])
        seconds = self.win / recipe.rate
        shape = [seconds / USUAL_SECONDS, self.win / recipe.hop / 4, recipe.n_fft / self.win, recipe.power]
        return torch.cat([means, torch.tensor(shape).log2().expand(len(means), -1)], 1)

    def projectors(self, hertz: Tensor) -> Tensor:
        """[PITCHES, low bands, low bands]: each keeps the part of a mel that one candidate's harmonics can make."""
        basis = self.basis.double() / self.basis.double().sum(0).clamp(min=1e-12)
        basis = basis[:, : max(1, int((hertz @ basis < FIT_TOP).cumprod(0).sum()))]
        used = basis.sum(1) > 0
        partials = pitch_at(torch.arange(PITCHES).double())[:, None] * torch.arange(1, FIT_HARMONICS + 1)
        away = (hertz[used] - partials[..., None]) * self.win / self.recipe.rate
        lobes = (away.sinc() + (away - 1).sinc() / 2 + (away + 1).sinc() / 2) * (away.abs() < 2)
        mels = (lobes.abs() ** self.power @ basis[used]) ** (1 / self.power)
        ridge = 1e-3 * mels.square().sum(-1).amax(-1)[:, None, None] + 1e-12
        return mels.mT @ torch.linalg.solve(mels @ mels.mT + ridge * torch.eye(FIT_HARMONICS), mels)

    def salience(self, envelope: Tensor, shape: Shape) -> Tensor:
        root, table = envelope.sqrt(), self.sieves[int(shape.fundamental)]
        salience = root / (root * self.low).norm(dim=-1, keepdim=True).clamp(min=1e-12) @ table
        return salience * self.boost if shape.short_windows else salience

    def flat(self, shape: Shape) -> Tensor:
        """The salience of a flat envelope, which is well above 0 where the mel leaves out the lowest bins."""
        return self.salience(torch.ones_like(self.low), shape)[1:-1].max()

    def pitch(self, envelope: Tensor, shape: Shape) -> tuple[Tensor, Tensor]:
        """Hertz and salience, [B, frames]. Three frames before and one after help to choose among the peaks."""
        salience = self.salience(envelope, shape)
        nearby = F.avg_pool1d(F.pad(F.max_pool1d(salience, 9, 1, 4).mT, (3, 1), mode="replicate"), 5, 1).mT
        around = (salience + nearby).argmax(-1, keepdim=True) + torch.arange(-4, 5, device=envelope.device)
        around = around.clamp(1, PITCHES - 2)
        return summit(salience, around.gather(-1, salience.gather(-1, around).argmax(-1, keepdim=True)))[:2]

    def refined(self, hertz: Tensor, mel: Tensor, misfit: float) -> Tensor:
        """The nearby pitch that best explains the low bands, in frames where it leaves less than `misfit` of them."""
        sums = self.basis.sum(0)
        low = (mel * (sums > 0) / sums.clamp(min=1e-12))[..., : self.combs.shape[1]].double() ** (1 / self.power)
        low = F.normalize(low, dim=-1, eps=1e-30)
        fits = (low[..., None] * low[..., None, :]).flatten(-2) @ self.combs.flatten(1).double().T
        found = ((hertz / LOWEST_PITCH).log2() * PER_OCTAVE).round()[..., None]
        near = (torch.arange(PITCHES, device=mel.device) - found).abs() <= (FIT_REACH / hertz).clamp(min=3)[..., None]
        better, _, fit = summit(fits, (fits * near).argmax(-1, keepdim=True).clamp(1, PITCHES - 2))
        return torch.where(1 - fit < misfit, better.to(hertz.dtype), hertz)

    def pulses(self, hertz: Tensor, envelope: Tensor, keys: Tensor) -> Tensor:
        """The spectra of a pulse train of unit power, each pulse ringing with the envelope's minimum phase."""
        size, hop = self.recipe.n_fft, self.recipe.hop
        edged = F.pad(hertz[:, None] / self.rate, (1, 1), mode="replicate")[:, 0]
        before, now, after = edged[:, :-2], edged[:, 1:-1], edged[:, 2:]
        # Whole numbers sum to the same turn however a stream is cut, and doubles keep their rounding from drifting.
        exact = torch.cat([hertz[:, :1], hertz], 1).double()
        steps = ((exact[:, :-1] + exact[:, 1:]) * (hop * 2**23) / self.rate.double()).round().long()
        turn = ((steps.cumsum(1) + keys[:, None] * 10_368_889) % 2**24).to(hertz.dtype)[..., None] / 2**24
        glide = ((after - before) / (2 * hop * now) * size).clamp(-0.4, 0.4)[..., None]
        time = torch.arange(size, device=hertz.device) / size - 0.5
        speed = now[..., None] * (1 + glide * time)
        turn = turn + now[..., None] * size * time * (1 + glide * time / 2)
        distance = (turn - turn.round()) / speed
        train = torch.sinc(distance) * (-((distance / 6) ** 2)).exp() / speed.sqrt() - speed.sqrt()
        flat = torch.view_as_real(torch.fft.rfft(train * self.window))[:, :, : self.bins] / self.window.norm()
        level = (envelope + 1e-3 * envelope.amax(-1, keepdim=True)).log()
        cepstrum = torch.fft.irfft(F.pad(level, (0, 1), mode="replicate"))
        return times(flat, polar(torch.fft.rfft(cepstrum * self.lifter).imag[..., : self.bins]))

    def reanalyse(self, spectrum: Tensor, ahead: int) -> Tensor:
        """Each frame again, from its overlap with the frames before it and `ahead` frames after it."""
        size, hop, count, back = self.recipe.n_fft, self.recipe.hop, spectrum.shape[1], self.overlap - 1
        frames = torch.fft.irfft(torch.view_as_complex(F.pad(spectrum, (0, 0, 0, 1)).contiguous())) * self.window
        parts = F.pad(F.pad(frames, (0, -size % hop)).unflatten(-1, (-1, hop)), (0, 0, back, back, back, back))
        weights = F.pad(F.pad(self.window**2, (0, -size % hop)).view(-1, hop), (0, 0, back, back))
        shifts = range(-back, ahead + 1)
        added = cast(Tensor, sum(parts[:, back + s : back + s + count, back - s : 2 * back + 1 - s] for s in shifts))
        weight = cast(Tensor, sum(weights[back - s : 2 * back + 1 - s] for s in shifts)).flatten()[:size]
        windowed = added.flatten(-2)[..., :size] * (self.window / (weight + 1e-4))
        return torch.view_as_real(torch.fft.rfft(windowed))[:, :, : self.bins]

    def round(self, spectrum: Tensor, last: Tensor, mel: Tensor) -> tuple[Tensor, Tensor]:
        consistent = self.reanalyse(self.project(self.project(spectrum, mel), mel), 0)
        return consistent + 0.8 * (consistent - last), consistent


class Block(spectral.Block):
    """Its filter sees this frame and the four before."""

    def __init__(self, width: int) -> None:
        super().__init__(width)
        self.conv.padding = (0, 1)
        self.conv.weight.data = self.conv.weight.data.roll(2, 2)

    def forward(self, hidden: Tensor) -> Tensor:
        with low_precision(hidden):
            padded = F.pad(normalized(hidden), (0, 0, 0, 0, 4, 0))
            gate, value = self.up(self.conv(padded.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)).chunk(2, -1)
            return hidden + self.down(F.silu(gate) * value)


class Stage(nn.Module):
    """Reads phase steps and each bin's phase against the pulses', and writes multiples of the phases it was given."""

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.neighbours, self.taps = shape.neighbours, 4 + shape.neighbours
        self.read = nn.ModuleList(nn.Linear(bins * 2 * self.taps, shape.width) for _, bins in OCTAVES)
        self.blocks = nn.ModuleList(Block(shape.width) for _ in range(shape.blocks))
        self.write = nn.ModuleList(nn.Linear(shape.width, bins * 2 * self.taps) for _, bins in OCTAVES)
        for layer in cast(list[nn.Linear], self.write):
            layer.weight.data.mul_(0.05)
            layer.bias.data.zero_()

    def enter(
        self,
        transform: Transform,
        hidden: Tensor,
        spectrum: Tensor,
        mel: Tensor,
        envelope: Tensor,
        pulses: Tensor,
        *slopes: Tensor,
    ) -> tuple[Tensor, Tensor]:
        relative = transform.project(transform.reanalyse(spectrum, 1), mel) / envelope[..., None]
        size = modulus(relative, 1e-3)[..., None]
        root = relative / size.sqrt()
        seen = [
            (envelope * (1024 / transform.win)).log()[..., None] / 3 + 1,
            size.log(),
            times_conjugate(root, transform.earlier(root)),
            times_conjugate(root, F.pad(root, (0, 0, 1, 0))[:, :, :-1]),
            times_conjugate(pulses / modulus(pulses, 1e-3).sqrt()[..., None], root),
            *slopes,
        ]
        sizes = [bands * bins for bands, bins in transform.groups]
        parts = F.pad(torch.cat(seen, -1), (0, 0, 0, sum(sizes) - transform.bins)).split(sizes, 2)
        with low_precision(hidden):
            tokens = [
                layer(part.reshape(*part.shape[:2], -1, layer.in_features)) for layer, part in zip(self.read, parts)
            ]
        return hidden + torch.cat(tokens, 2), relative

    def leave(self, transform: Transform, hidden: Tensor, relative: Tensor, envelope: Tensor, pulses: Tensor) -> Tensor:
        parts = normalized(hidden).split([bands for bands, _ in transform.groups], 2)
        with low_precision(hidden):
            taps = torch.cat([layer(part).flatten(2) for layer, part in zip(self.write, parts)], 2)
        factors = taps.to(relative.dtype).unflatten(2, (-1, self.taps, 2))[:, :, : transform.bins].unbind(3)
        unit = relative / modulus(relative, 0.1)[..., None]
        before = transform.earlier(unit)
        if self.neighbours:
            now, last, pulse, below, above = factors
            edged = F.pad(unit, (0, 0, 1, 1))
            rest = times(edged[:, :, :-2], below) + times(edged[:, :, 2:], above)
        else:
            now, last, older, pulse = factors
            rest = times(transform.earlier(before), older)
        change = times(unit, now) + times(before, last) + rest
        return (relative + change + times(pulses, pulse) + 0.1 * pulses) * envelope[..., None]


class Pitched(nn.Module):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.shape, width = shape, shape.width
        self.band = nn.Parameter(0.3 * torch.randn(sum(bands for bands, _ in OCTAVES), width))
        self.traits = nn.Linear(TRAITS, width, bias=False)
        self.stages = nn.ModuleList(Stage(shape) for _ in range(shape.stages))

    @torch.no_grad()
    def start(
        self, transform: Transform, mel: Tensor, keys: Tensor, given: Tensor | None
    ) -> tuple[Tensor, Tensor, Tensor]:
        envelope = transform.envelope(mel)
        hertz, salience = transform.pitch(envelope, self.shape)
        if self.shape.refine:
            hertz = transform.refined(hertz, mel, self.shape.refine)
        pulses = transform.pulses(hertz if given is None else torch.where(given > 0, given, hertz), envelope, keys)
        share = (torch.sigmoid((salience - VOICED) / 0.03)[..., None] * transform.pulsed)[..., None]
        noise = polar(first_phases(keys, *envelope.shape[1:]).to(mel.dtype))
        if self.shape.unvoiced:
            flat = transform.flat(self.shape)
            voiced = torch.sigmoid(4 * ((salience - flat) / self.shape.unvoiced - 1))
            voiced = voiced if given is None else torch.where(given > 0, 1, voiced)
            pulses = torch.lerp(noise, pulses, voiced[..., None, None])
        spectrum = (pulses * share + noise * (1 - share)) * envelope[..., None]
        last = torch.zeros_like(spectrum)
        for _ in range(self.shape.rounds):
            spectrum, last = transform.round(spectrum, last, mel)
        return transform.project(spectrum, mel), envelope, pulses

    def forward(self, transform: Transform, mel: Tensor, keys: Tensor, pitch: Tensor | None = None) -> Tensor:
        """Linear mel [B, frames, mels] -> the signal under those frames' windows. `pitch` is hertz, or 0 to find it."""
        spectrum, envelope, pulses = self.start(transform, mel, keys, pitch)
        bands = self.band[: len(transform.traits)] + self.traits(transform.traits)
        hidden = bands.to(torch.bfloat16 if Block.bf16 else mel.dtype).expand(*mel.shape[:2], -1, -1).contiguous()
        slopes = [envelope_slopes(envelope)] if self.shape.neighbours else []
        for stage in cast(list[Stage], self.stages):
            hidden, relative = stage.enter(transform, hidden, spectrum, mel, envelope, pulses, *slopes)
            for block in stage.blocks:
                hidden = block(hidden)
            spectrum = stage.leave(transform, hidden, relative, envelope, pulses)
        return transform.synthesize(spectrum)

    @torch.no_grad()
    def speak(self, transform: Transform, log_mel: Tensor, seed: int = 0, pitch: Tensor | None = None) -> Tensor:
        """A whole clip's log-mel [mels, frames] -> frames * hop samples."""
        recipe, edges = transform.recipe, (MARGIN, MARGIN)
        mel = transform.linear(F.pad(log_mel[None], edges, mode="replicate").mT)
        given = None if pitch is None else F.pad(pitch[None], edges, mode="replicate")
        signal = self(transform, mel, torch.full((1,), seed * 1_000_003 % 2**32, device=mel.device), given)
        return signal[0, MARGIN * recipe.hop + recipe.pad :][: log_mel.shape[1] * recipe.hop]


def build(shape: dict[str, Any]) -> Pitched:
    return Pitched(Shape(**{key: shape[key] for key in shape.keys() - {"kind", "source", *pitched_loss.KEYS}}))


PARTS: list[tuple[object, str]] = [(Block, "forward"), (Stage, "enter"), (Stage, "leave"), (Transform, "round")]


def compile_parts() -> None:
    torch._dynamo.config.recompile_limit = 64
    for owner, name in PARTS:
        setattr(owner, name, torch.compile(getattr(owner, name), dynamic=False))
