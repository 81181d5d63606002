//! Launchers for `loss.cu`.

use std::ops::Range;

use anyhow::Result;
use melwave_core::spectral::constants::{PATCH_BINS, PATCH_FRAMES, PULSE_SIZE, ROUGHNESS_REACH};

use super::fft::{FRAME_THREADS, FftPlan, RawSignal};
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
    /// The share of the phase steps.
    pub phase: f32,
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
    factors: [f32; 3],
    pulse_coupling: f32,
    texture: Texture,
}

#[derive(Default)]
#[repr(C)]
struct Texture {
    patches: Address,
    rows: u32,
    columns: u32,
    first_error: u32,
    of_patch: f32,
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
    /// Of each frame's samples.
    gradient: GpuBuffer<f32>,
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
    /// The resolution whose spectra the texture term reads too.
    textured: Option<usize>,
    patches: GpuBuffer<[f32; 2]>,
    gains: GpuBuffer<f32>,
    spectra: GpuBuffer<f32>,
    loudness: GpuBuffer<f32>,
    errors: GpuBuffer<f32>,
}

impl LossKernels {
    /// `pulses` are the pulse term's STFT of the signal, and its STFT of each bin's loudness. A texture term reads the
    /// `textured` one of the `spectra`.
    pub fn new(
        gpu: &Gpu,
        spectra: [LossTerm; SPECTRA],
        pulses: [LossTerm; 2],
        pulse_coupling: f32,
        textured: Option<usize>,
    ) -> Result<Self> {
        let [of_signal, of_loudness] = pulses.each_ref().map(|term| term.window.len());
        assert!([PULSE_SIZE, 2 * PULSE_SIZE].contains(&of_signal) && of_loudness == PULSE_SIZE);
        assert!(textured.is_none_or(|index| index < SPECTRA));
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
                gradient: gpu.zeros(0)?,
            })
        };
        Ok(Self {
            gpu: gpu.clone(),
            resolutions: spectra.iter().chain(&pulses).enumerate().map(resolution).collect::<Result<_>>()?,
            pulse_coupling,
            textured,
            patches: gpu.zeros(0)?,
            gains: gpu.zeros(0)?,
            spectra: gpu.zeros(0)?,
            loudness: gpu.zeros(0)?,
            errors: gpu.zeros(0)?,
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

    /// The texture term's whole patches in one item: in time, and in frequency.
    fn patch_grid(&self, scored: usize) -> [usize; 2] {
        self.textured.map_or([0; 2], |index| {
            let inner_bins = self.resolutions[index].fft.size() / 2 - 2 * ROUGHNESS_REACH;
            [self.frames(scored)[index] / PATCH_FRAMES, inner_bins / PATCH_BINS]
        })
    }

    fn patch_count(&self, scored: usize) -> usize {
        self.patch_grid(scored).iter().product()
    }

    /// For one item, the floats of the spectra, the loudness and the errors, and of each resolution's gradient.
    fn floats(&self, scored: usize) -> ([usize; 3], [usize; 6]) {
        let frames = self.frames(scored);
        let samples: [usize; 6] = std::array::from_fn(|index| frames[index] * self.resolutions[index].fft.size());
        let loudness = self.resolutions[LOUDNESS].fft.size() * pitch(frames[LOUDNESS]);
        let errors = (0..SPECTRA).chain([PULSES]).map(|index| frames[index] * self.resolutions[index].fft.warps());
        let errors = errors.sum::<usize>() + self.patch_count(scored);
        ([samples[..PULSES].iter().max().unwrap_or(&0) * BIN_FLOATS / 2, loudness, errors], samples)
    }

    pub fn bytes(&self, items: usize, scored: usize) -> usize {
        let (shared, gradients) = self.floats(scored);
        4 * items * (1 + 2 * self.patch_count(scored) + shared.iter().chain(&gradients).sum::<usize>())
    }

    /// Writes each item's loss times its scored samples to `output`, and, if asked, the gradient of their sum times a scale.
    pub fn run(&mut self, compared: Compared, output: View, gradient: Option<(f32, View)>) -> Result<()> {
        let Compared { made, real, items, samples, scored } = compared;
        let (frames, ([spectra, loudness, errors], gradients)) = (self.frames(scored.len()), self.floats(scored.len()));
        assert!(scored.end <= samples && frames.iter().all(|&count| count > 1), "the items are too short for the loss");
        let patches = items * self.patch_count(scored.len());
        self.patches.set_len(patches)?;
        self.gains.set_len(items)?;
        self.spectra.set_len(items * spectra)?;
        self.loudness.set_len(items * loudness)?;
        self.errors.set_len(items * errors)?;
        for (resolution, floats) in self.resolutions.iter_mut().zip(gradients) {
            resolution.gradient.set_len(if gradient.is_some() { items * floats } else { 0 })?;
        }

        let launch = |name: &str, launch: Launch, arguments: &[&dyn Argument]| {
            // SAFETY: the buffers were sized above for these frames, and each view is checked below.
            unsafe { self.gpu.kernel(&MODULE, name)?.launch(launch, arguments) }
        };
        let gains = self.gains.ptr();
        let part = Scored([samples, scored.start, scored.len()].map(|value| value as u32));
        launch("unit_gains", grid(items, 1, SUM_THREADS), &[&real.floats(items * samples), &part, &gains])?;
        let [made, real] = [made, real].map(|signal| signal.floats(items * samples));
        let pitch = pitch(frames[LOUDNESS]) as u32;
        let on_frames = |index: usize, rows: usize| self.resolutions[index].fft.launch(items * frames[index], rows);
        let term = |index: usize| self.term(index, &frames, [items, scored.len(), errors], gradient.is_some());
        for index in 0..=LOUDNESS {
            let term = term(index);
            let loudness = if index == LOUDNESS { self.loudness.ptr().0 } else { 0 };
            let arguments: [&dyn Argument; 7] = [&term, &made, &real, &part, &gains, &loudness, &pitch];
            launch("compressed_spectra", on_frames(index, 2), &arguments)?;
            if self.textured == Some(index) {
                launch("texture_errors", grid(patches.div_ceil(FRAME_THREADS / 32), 1, FRAME_THREADS), &[&term])?;
            }
            if index < SPECTRA {
                launch("spectrum_errors", on_frames(index, 1), &[&term])?;
            }
        }
        let bins = self.resolutions[LOUDNESS].fft.size() / 2;
        let windows = frames[PULSES] / bins;
        let arguments: [&dyn Argument; 4] = [&term(PULSES), &self.loudness.ptr(), &pitch, &(windows as u32)];
        launch("pulse_errors", on_frames(PULSES, 1), &arguments)?;
        let arguments: [&dyn Argument; 3] = [&self.errors.ptr(), &(errors as u32), &output.floats(items)];
        launch("sum_errors", grid(items, 1, SUM_THREADS), &arguments)?;

        let Some((scale, gradient)) = gradient else { return Ok(()) };
        let framed = |index: usize, count: usize| {
            let Resolution { gradient, fft, hop, .. } = &self.resolutions[index];
            Signal::framed(gradient.into(), count, fft.size(), *hop)
        };
        let of_loudness = framed(PULSES, windows).raw(items * bins);
        launch("loudness_backward", on_frames(LOUDNESS, 1), &[&term(LOUDNESS), &of_loudness])?;
        let terms = TermGradients(std::array::from_fn(|index| framed(index, frames[index]).raw(items)));
        let arguments: [&dyn Argument; 6] =
            [&terms, &part, &(items as u32), &gains, &scale, &gradient.floats(items * samples)];
        launch("signal_gradient", Launch::elementwise(items * samples), &arguments)
    }

    fn term(&self, index: usize, frames: &[usize; 6], [items, scored, errors]: [usize; 3], trains: bool) -> Term {
        let Resolution { fft, window, bin_weights, hop, weight, phase, gradient } = &self.resolutions[index];
        let count = frames[index];
        let bins = fft.size() / 2;
        let mean_of = |terms: usize| weight * scored as f32 / terms as f32;
        let earlier = (0..index.min(SPECTRA)).map(|index| frames[index] * self.resolutions[index].fft.warps());
        let [rows, columns] = self.patch_grid(scored);
        let texture = (self.textured == Some(index)).then(|| Texture {
            patches: self.patches.ptr().0,
            rows: rows as u32,
            columns: columns as u32,
            first_error: (errors - rows * columns) as u32,
            of_patch: scored as f32 / (rows * columns) as f32,
        });
        Term {
            fft: fft.plan,
            window: window.ptr().0,
            bin_weights: bin_weights.ptr().0,
            spectra: self.spectra.ptr().0,
            errors: self.errors.ptr().0,
            gradient: if trains { gradient.ptr().0 } else { 0 },
            hop: *hop as u32,
            per_item: count as u32,
            count: (items * count) as u32,
            first_error: earlier.sum::<usize>() as u32,
            errors_per_item: errors as u32,
            factors: [mean_of(count * bins), phase * mean_of((count - 1) * bins), phase * mean_of(count * (bins - 1))],
            pulse_coupling: self.pulse_coupling,
            texture: texture.unwrap_or_default(),
        }
    }
}
