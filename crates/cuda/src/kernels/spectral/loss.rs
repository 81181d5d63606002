//! Launchers for `loss.cu`.

use std::ops::Range;

use anyhow::Result;
use melwave_core::spectral::constants::PULSE_SIZE;

use super::fft::{FftPlan, RawSignal};
use super::texture::{Counts, RawTexture, Texture, TextureTerm};
use super::{Address, Fft, Signal, View, grid};
use crate::device::{Argument, Gpu, GpuBuffer, Launch, Module};

static MODULE: Module = module!("spectral/loss");
const SUM_THREADS: usize = 1024;
/// Of a `Compressed` bin of the made signal and one of the real signal.
const BIN_FLOATS: usize = 8;

/// One STFT of the loss.
pub struct LossTerm<'a> {
    pub window: &'a [f32],
    pub hop: usize,
    pub bin_weights: &'a [f32],
    pub weight: f32,
    /// The share of the phase steps, and how many bins have them.
    pub phase: f32,
    pub phase_bins: usize,
}

/// Two `[items, samples]` signals, and the part of each item that counts.
pub struct Compared<'a> {
    pub made: View<'a>,
    pub real: View<'a>,
    pub items: usize,
    pub samples: usize,
    pub scored: Range<usize>,
}

#[repr(C)]
struct Term {
    fft: FftPlan,
    window: Address,
    bin_weights: Address,
    spectra: Address,
    errors: Address,
    gradient: Address,
    hop: u32,
    per_item: u32,
    count: u32,
    first_error: u32,
    errors_per_item: u32,
    phase_bins: u32,
    factors: [f32; 3],
    pulse_coupling: f32,
    texture: RawTexture,
}

#[repr(C)]
struct Scored([u32; 3]);

#[repr(C)]
struct TermGradients<'a>([RawSignal<'a>; 5]);

impl Argument for Term {}
impl Argument for Scored {}
impl Argument for TermGradients<'_> {}

struct Resolution {
    fft: Fft,
    window: GpuBuffer<f32>,
    bin_weights: GpuBuffer<f32>,
    hop: usize,
    weight: f32,
    phase: f32,
    phase_bins: usize,
}

const SPECTRA: usize = 4;
/// The pulse term's two STFTs follow the others.
const LOUDNESS: usize = 4;
const PULSES: usize = 5;

/// Of a row of loudness, so that each starts at a multiple of 16 bytes.
fn pitch(frames: usize) -> usize {
    frames.next_multiple_of(4)
}

pub struct LossKernels {
    gpu: Gpu,
    resolutions: Vec<Resolution>,
    pulse_coupling: f32,
    texture: Option<Texture>,
}

/// The memory of a call, which the kernels of any terms can share.
pub struct LossScratch {
    gains: GpuBuffer<f32>,
    spectra: GpuBuffer<f32>,
    loudness: GpuBuffer<f32>,
    errors: GpuBuffer<f32>,
    texture: GpuBuffer<f32>,
    /// For each resolution, of each frame's samples.
    gradients: Vec<GpuBuffer<f32>>,
}

impl LossScratch {
    pub fn new(gpu: &Gpu) -> Result<Self> {
        Ok(Self {
            gains: gpu.zeros(0)?,
            spectra: gpu.zeros(0)?,
            loudness: gpu.zeros(0)?,
            errors: gpu.zeros(0)?,
            texture: gpu.zeros(0)?,
            gradients: (0..=PULSES).map(|_| gpu.zeros(0)).collect::<Result<_>>()?,
        })
    }
}

/// What one item has.
struct Sizes {
    scored: usize,
    /// Of each resolution.
    frames: [usize; 6],
    texture: Option<Counts>,
    /// The floats of each part of the scratch memory.
    spectra: usize,
    loudness: usize,
    errors: usize,
    texture_gradients: usize,
    gradients: [usize; 6],
}

impl LossKernels {
    /// `pulses` are the pulse term's STFT of the signal, and its STFT of each bin's loudness.
    pub fn new(
        gpu: &Gpu,
        spectra: [LossTerm; SPECTRA],
        pulses: [LossTerm; 2],
        pulse_coupling: f32,
        texture: Option<TextureTerm>,
    ) -> Result<Self> {
        let [of_signal, of_loudness] = pulses.each_ref().map(|term| term.window.len());
        assert!([PULSE_SIZE, 2 * PULSE_SIZE].contains(&of_signal) && of_loudness == PULSE_SIZE);
        let resolution = |(index, term): (usize, &LossTerm)| {
            let bins = term.window.len() / 2;
            assert!(index >= SPECTRA || bins == term.bin_weights.len());
            Ok(Resolution {
                fft: Fft::new(gpu, term.window.len(), if index == PULSES { bins } else { 0 })?,
                window: gpu.upload(term.window)?,
                bin_weights: gpu.upload(term.bin_weights)?,
                hop: term.hop,
                weight: term.weight,
                phase: term.phase,
                phase_bins: term.phase_bins.min(bins),
            })
        };
        Ok(Self {
            gpu: gpu.clone(),
            resolutions: spectra.iter().chain(&pulses).enumerate().map(resolution).collect::<Result<_>>()?,
            pulse_coupling,
            texture: texture.map(|term| Texture::new(gpu, &term)).transpose()?,
        })
    }

    /// The frames that each resolution has in one item.
    fn frames(&self, scored: usize) -> [usize; 6] {
        let count = |index: usize, samples: usize| {
            let Resolution { fft, hop, .. } = &self.resolutions[index];
            samples.checked_sub(fft.size()).map_or(0, |rest| rest / hop + 1)
        };
        let pulses = self.resolutions[LOUDNESS].fft.size() / 2 * count(PULSES, count(LOUDNESS, scored));
        std::array::from_fn(|index| if index == PULSES { pulses } else { count(index, scored) })
    }

    /// The resolution whose spectra the texture terms read too.
    fn textured(&self) -> Option<(usize, &Texture)> {
        let texture = self.texture.as_ref()?;
        let index = self.resolutions[..SPECTRA].iter().position(|own| own.fft.size() == texture.size);
        Some((index.expect("the texture's STFT is a resolution's"), texture))
    }

    fn sizes(&self, scored: usize) -> Sizes {
        let frames = self.frames(scored);
        let samples: [usize; 6] = std::array::from_fn(|index| frames[index] * self.resolutions[index].fft.size());
        let errors = (0..SPECTRA).chain([PULSES]).map(|index| frames[index] * self.resolutions[index].fft.warps());
        let texture = self.textured().map(|(index, texture)| texture.counts(frames[index]));
        Sizes {
            scored,
            frames,
            texture,
            spectra: samples[..PULSES].iter().max().unwrap_or(&0) * BIN_FLOATS / 2,
            loudness: self.resolutions[LOUDNESS].fft.size() * pitch(frames[LOUDNESS]),
            errors: errors.sum::<usize>() + texture.map_or(0, Counts::errors),
            texture_gradients: texture.map_or(0, Counts::gradients),
            gradients: samples,
        }
    }

    /// Of the scratch memory, and at least those of the tables.
    pub fn bytes(&self, items: usize, scored: usize) -> usize {
        let Sizes { spectra, loudness, errors, texture_gradients, gradients, .. } = self.sizes(scored);
        let tables: usize = self.resolutions.iter().map(|own| 32 * own.fft.size()).sum();
        tables + 4 * items * (1 + spectra + loudness + errors + texture_gradients + gradients.iter().sum::<usize>())
    }

    /// Writes each item's loss times its scored samples to `output`, and, if asked, the gradient of their sum times a scale.
    pub fn run(
        &self,
        scratch: &mut LossScratch,
        compared: Compared,
        output: View,
        gradient: Option<(f32, View)>,
    ) -> Result<()> {
        let Compared { made, real, items, samples, scored } = compared;
        let sizes = self.sizes(scored.len());
        let Sizes { frames, errors, .. } = sizes;
        assert!(scored.end <= samples && frames.iter().all(|&count| count > 1), "the items are too short for the loss");
        scratch.gains.set_len(items)?;
        scratch.spectra.set_len(items * sizes.spectra)?;
        scratch.loudness.set_len(items * sizes.loudness)?;
        scratch.errors.set_len(items * errors)?;
        scratch.texture.set_len(items * sizes.texture_gradients)?;
        for (buffer, floats) in scratch.gradients.iter_mut().zip(sizes.gradients) {
            buffer.set_len(if gradient.is_some() { items * floats } else { 0 })?;
        }

        let launch = |name: &str, launch: Launch, arguments: &[&dyn Argument]| {
            // SAFETY: the buffers were sized above for these frames, and each view is checked below.
            unsafe { self.gpu.kernel(&MODULE, name)?.launch(launch, arguments) }
        };
        let gains = scratch.gains.ptr();
        let part = Scored([samples, scored.start, scored.len()].map(|value| value as u32));
        launch("unit_gains", grid(items, 1, SUM_THREADS), &[&real.floats(items * samples), &part, &gains])?;
        let [made, real] = [made, real].map(|signal| signal.floats(items * samples));
        let pitch = pitch(frames[LOUDNESS]) as u32;
        let on_frames = |index: usize, rows: usize| self.resolutions[index].fft.launch(items * frames[index], rows);
        let term = |index: usize| self.term(index, scratch, &sizes, items);
        for index in 0..=LOUDNESS {
            let term = term(index);
            let loudness = if index == LOUDNESS { scratch.loudness.ptr().0 } else { 0 };
            let arguments: [&dyn Argument; 7] = [&term, &made, &real, &part, &gains, &loudness, &pitch];
            launch("compressed_spectra", on_frames(index, 2), &arguments)?;
            if let Some(counts) = sizes.texture.filter(|_| self.textured().is_some_and(|(own, _)| own == index)) {
                counts.launches(items).into_iter().try_for_each(|(name, grid)| launch(name, grid, &[&term]))?;
            }
            if index < SPECTRA {
                launch("spectrum_errors", on_frames(index, 1), &[&term])?;
            }
        }
        let bins = self.resolutions[LOUDNESS].fft.size() / 2;
        let windows = frames[PULSES] / bins;
        let arguments: [&dyn Argument; 4] = [&term(PULSES), &scratch.loudness.ptr(), &pitch, &(windows as u32)];
        launch("pulse_errors", on_frames(PULSES, 1), &arguments)?;
        let arguments: [&dyn Argument; 3] = [&scratch.errors.ptr(), &(errors as u32), &output.floats(items)];
        launch("sum_errors", grid(items, 1, SUM_THREADS), &arguments)?;

        let Some((scale, gradient)) = gradient else { return Ok(()) };
        let framed = |index: usize, count: usize| {
            let Resolution { fft, hop, .. } = &self.resolutions[index];
            Signal::framed((&scratch.gradients[index]).into(), count, fft.size(), *hop)
        };
        let of_loudness = framed(PULSES, windows).raw(items * bins);
        launch("loudness_backward", on_frames(LOUDNESS, 1), &[&term(LOUDNESS), &of_loudness])?;
        let terms = TermGradients(std::array::from_fn(|index| framed(index, frames[index]).raw(items)));
        let arguments: [&dyn Argument; 6] =
            [&terms, &part, &(items as u32), &gains, &scale, &gradient.floats(items * samples)];
        launch("signal_gradient", Launch::elementwise(items * samples), &arguments)
    }

    fn term(&self, index: usize, scratch: &LossScratch, sizes: &Sizes, items: usize) -> Term {
        let Resolution { fft, window, bin_weights, hop, weight, phase, phase_bins } = &self.resolutions[index];
        let Sizes { scored, frames, errors, .. } = *sizes;
        let gradient = &scratch.gradients[index];
        let count = frames[index];
        let bins = fft.size() / 2;
        let mean_of = |terms: usize| weight * scored as f32 / terms as f32;
        let earlier = (0..index.min(SPECTRA)).map(|index| frames[index] * self.resolutions[index].fft.warps());
        let texture =
            self.textured().filter(|&(own, _)| own == index).zip(sizes.texture).map(|((_, texture), counts)| {
                texture.raw(counts, (&scratch.texture).into(), [items, scored, errors - counts.errors()])
            });
        Term {
            fft: fft.plan,
            window: window.ptr().0,
            bin_weights: bin_weights.ptr().0,
            spectra: scratch.spectra.ptr().0,
            errors: scratch.errors.ptr().0,
            gradient: if gradient.len() > 0 { gradient.ptr().0 } else { 0 },
            hop: *hop as u32,
            per_item: count as u32,
            count: (items * count) as u32,
            first_error: earlier.sum::<usize>() as u32,
            errors_per_item: errors as u32,
            phase_bins: *phase_bins as u32,
            factors: [mean_of(count * bins), phase * mean_of((count - 1) * bins), phase * mean_of(count * (bins - 1))],
            pulse_coupling: self.pulse_coupling,
            texture: texture.unwrap_or_default(),
        }
    }
}
