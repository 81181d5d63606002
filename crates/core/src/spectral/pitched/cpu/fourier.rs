//! Between one frame's samples and its spectrum, and the sums of overlapping frames.

use std::ops::RangeInclusive;
use std::sync::Arc;

use melwave_kernels::Isa;
use melwave_kernels::simd::{Simd, dispatch_f32};
use realfft::num_complex::Complex32;
use realfft::{ComplexToReal, RealFftPlanner, RealToComplex};

use super::rows::Rows;
use super::tables::Tables;

pub struct Fourier {
    forward: Arc<dyn RealToComplex<f32>>,
    inverse: Arc<dyn ComplexToReal<f32>>,
}

impl Fourier {
    pub fn new(n_fft: usize) -> Self {
        let mut planner = RealFftPlanner::new();
        Self { forward: planner.plan_fft_forward(n_fft), inverse: planner.plan_fft_inverse(n_fft) }
    }
}

#[derive(Default)]
pub struct FourierScratch {
    bins: Vec<Complex32>,
    work: Vec<Complex32>,
}

impl FourierScratch {
    /// The bins, with the Nyquist bin and the padding, and the FFT's own memory.
    fn sized(&mut self, tables: &Tables) -> (&mut [Complex32], &mut [Complex32]) {
        let Fourier { forward, inverse } = &tables.fourier;
        self.bins.resize(tables.padded_bins + 1, Complex32::ZERO);
        self.work.resize(forward.get_scratch_len().max(inverse.get_scratch_len()), Complex32::ZERO);
        (&mut self.bins, &mut self.work)
    }

    /// Overwrites `spectrum` with that of `samples`, which it spoils. There is no Nyquist bin.
    pub fn analyse(&mut self, tables: &Tables, samples: &mut [f32], spectrum: &mut [f32]) {
        let (bins, work) = self.sized(tables);
        let half = samples.len() / 2;
        tables.fourier.forward.process_with_scratch(samples, &mut bins[..=half], work).expect("planned sizes");
        bins[half..].fill(Complex32::ZERO);
        dispatch_f32!(tables.isa, |simd| split_parts(simd, bins, spectrum));
    }

    /// Overwrites `samples` with `n_fft` times the inverse transform. `ends` are the real DC and Nyquist bins.
    pub fn invert(&mut self, tables: &Tables, spectrum: &[f32], ends: [f32; 2], samples: &mut [f32]) {
        let (bins, work) = self.sized(tables);
        let half = samples.len() / 2;
        dispatch_f32!(tables.isa, |simd| join_parts(simd, spectrum, bins));
        [bins[0], bins[half]] = ends.map(Complex32::from);
        tables.fourier.inverse.process_with_scratch(&mut bins[..=half], samples, work).expect("a real signal");
    }

    /// Overwrites `frame` with the windowed inverse transform.
    pub fn synthesize(&mut self, tables: &Tables, spectrum: &[f32], frame: &mut [f32]) {
        self.invert(tables, spectrum, [spectrum[0], 0.0], frame);
        multiply(tables.isa, frame, &tables.recipe.transform.window, 1.0 / frame.len() as f32);
    }

    /// A frame's spectrum again, from its overlap with the windowed `frames` before it and `ahead` after it.
    pub fn reanalyse(
        &mut self,
        tables: &Tables,
        frames: &Rows,
        frame: usize,
        ahead: usize,
        samples: &mut [f32],
        spectrum: &mut [f32],
    ) {
        overlap(tables, frames, frame, -(tables.recipe.overlapping() as isize)..=ahead as isize, samples);
        multiply(tables.isa, samples, &tables.recipe.reanalysis[ahead], 1.0);
        self.analyse(tables, samples, spectrum);
    }
}

#[inline(always)]
fn split_parts<S: Simd>(_: S, bins: &[Complex32], spectrum: &mut [f32]) {
    for (bins, parts) in bins.chunks_exact(S::LANES).zip(spectrum.chunks_exact_mut(2 * S::LANES)) {
        for lane in 0..S::LANES {
            parts[lane] = bins[lane].re;
            parts[S::LANES + lane] = bins[lane].im;
        }
    }
}

#[inline(always)]
fn join_parts<S: Simd>(_: S, spectrum: &[f32], bins: &mut [Complex32]) {
    for (bins, parts) in bins.chunks_exact_mut(S::LANES).zip(spectrum.chunks_exact(2 * S::LANES)) {
        for lane in 0..S::LANES {
            bins[lane] = Complex32::new(parts[lane], parts[S::LANES + lane]);
        }
    }
}

/// Each of `samples` times its weight and `scale`.
pub fn multiply(isa: Isa, samples: &mut [f32], weights: &[f32], scale: f32) {
    dispatch_f32!(isa, |_simd| for (sample, weight) in samples.iter_mut().zip(weights) {
        *sample *= weight * scale;
    });
}

/// Overwrites `sums` with the samples under `frame`'s window, of the frames so many `steps` after it.
pub fn overlap(tables: &Tables, frames: &Rows, frame: usize, steps: RangeInclusive<isize>, sums: &mut [f32]) {
    let hop = tables.recipe.transform.hop;
    sums.copy_from_slice(frames.row(frame));
    dispatch_f32!(tables.isa, |_simd| for step in steps {
        let Some(other) = frames.beside(frame, step).filter(|_| step != 0) else { continue };
        let shift = step.unsigned_abs() * hop;
        let [own, theirs] = if step > 0 { [shift, 0] } else { [0, shift] };
        for (sum, sample) in sums[own..].iter_mut().zip(&other[theirs..]) {
            *sum += sample;
        }
    });
}

/// Overwrites `samples` with those from `start` on of the signal that the windowed `frames` add up to.
pub fn overlap_add(tables: &Tables, frames: &Rows, start: usize, samples: &mut [f32]) {
    let n_fft = tables.recipe.transform.n_fft;
    let hop = tables.recipe.transform.hop;
    let end = start + samples.len();
    samples.fill(0.0);
    dispatch_f32!(tables.isa, |_simd| {
        for frame in (start + 1).saturating_sub(n_fft).div_ceil(hop)..end.div_ceil(hop).min(frames.end()) {
            let from = start.max(frame * hop);
            for (sum, sample) in samples[from - start..].iter_mut().zip(&frames.row(frame)[from - frame * hop..]) {
                *sum += sample;
            }
        }
    });
    let (first, rest) = samples.split_at_mut((start.next_multiple_of(hop) - start).min(end - start));
    multiply(tables.isa, first, &tables.recipe.coverage[start % hop..], 1.0);
    rest.chunks_mut(hop).for_each(|samples| multiply(tables.isa, samples, &tables.recipe.coverage, 1.0));
}
