//! Log-mel columns on one CPU thread.

use std::ops::Range;

use super::MelBasis;
use super::basis::padded;
use super::framing::copy_reflected;
use super::logarithm::ln;
use super::spectrum::Spectrum;
use crate::config::MelConfig;
use crate::device::Buffer;
use crate::kernels::cpu::simd::{Simd, Vector, dispatch};

/// Frames of a whole clip are transformed this many at a time, so that memory does not grow with the clip.
const CHUNK_COLUMNS: usize = 2048;

pub struct Analyzer {
    config: MelConfig,
    spectrum: Spectrum,
    bands: Vec<(Range<usize>, usize)>,
    weights: Buffer<f32>,
}

impl Analyzer {
    pub fn new(config: &MelConfig) -> Self {
        let (bands, weights) = MelBasis::new(config).resident();
        Self::with_basis(config, bands, Buffer::Host(weights))
    }

    pub(super) fn with_basis(config: &MelConfig, bands: Vec<(Range<usize>, usize)>, weights: Buffer<f32>) -> Self {
        let spectrum = Spectrum::new(config, bands.iter().map(|(bins, _)| bins.end).max().unwrap_or(0));
        Self { config: config.clone(), spectrum, bands, weights }
    }

    /// Writes `[columns, mels]` as [`MelSource::Audio`](super::MelSource::Audio) describes.
    pub fn columns(&self, samples: &[f32], starts: &[u32], floors: &[f32], out: &mut [f32]) {
        let (mut scratch, mut levels) = (self.spectrum.scratch(), vec![0.0; self.spectrum.bins() + padded(1)]);
        let columns = out.chunks_mut(self.config.mels).zip(starts).zip(floors);
        // Most of this is plain loops, which the compiler turns into the vectors of each instruction set.
        dispatch!(Isa::best(), |simd| for ((column, &start), &floor) in columns {
            self.spectrum.powers(&samples[start as usize..], &mut scratch, &mut levels);
            self.raise(&mut levels[..self.spectrum.bins()]);
            self.sum_bands(simd, &levels, column);
            self.compress(column, floor);
        });
    }

    #[inline(always)]
    fn raise(&self, powers: &mut [f32]) {
        let (epsilon, exponent) = (self.config.epsilon as f32, self.config.power);
        for power in powers {
            *power = if exponent == 1 { (*power + epsilon).sqrt() } else { *power + epsilon };
        }
    }

    #[inline(always)]
    fn sum_bands<S: Simd>(&self, simd: S, levels: &[f32], energies: &mut [f32]) {
        let weights = self.weights.host();
        for (energy, (bins, place)) in energies.iter_mut().zip(&self.bands) {
            let (weights, mut sum) = (&weights[*place..][..padded(bins.len())], simd.splat(0.0));
            for (levels, weights) in levels[bins.start..].chunks_exact(S::LANES).zip(weights.chunks_exact(S::LANES)) {
                sum = simd.load(levels).mul_add(simd.load(weights), sum);
            }
            *energy = sum.sum_lanes();
        }
    }

    #[inline(always)]
    fn compress(&self, column: &mut [f32], lowest: f32) {
        let config = &self.config;
        let (floor, ceiling, per_nat) = (config.floor as f32, config.largest_energy(), config.log.per_nat());
        let (shift, factor) = (config.shift as f32, config.factor as f32);
        for value in column {
            *value = ((ln(value.max(floor).min(ceiling)) * per_nat).max(lowest) + shift) * factor;
        }
    }
}

/// Hands `each` the columns of a whole clip, a chunk at a time, as padded samples, starts and floors.
pub fn for_each_chunk<E>(
    samples: &[f32],
    config: &MelConfig,
    mut each: impl FnMut(&[f32], &[u32], &[f32]) -> Result<(), E>,
) -> Result<(), E> {
    let columns = if samples.is_empty() { 0 } else { config.columns(samples.len()) };
    let starts: Vec<u32> = (0..columns.min(CHUNK_COLUMNS)).map(|column| (column * config.hop) as u32).collect();
    let (floors, mut chunk) = (vec![f32::NEG_INFINITY; starts.len()], Vec::new());
    for first in (0..columns).step_by(CHUNK_COLUMNS) {
        let count = (columns - first).min(CHUNK_COLUMNS);
        chunk.resize((count - 1) * config.hop + config.n_fft, 0.0);
        copy_reflected(samples, (first * config.hop) as isize - config.pad as isize, &mut chunk);
        each(&chunk, &starts[..count], &floors[..count])?;
    }
    Ok(())
}

/// Applies `dynamic_range` to a clip's finished columns, and returns the floor that it set for their logarithms.
pub fn limit_range(mel: &mut [f32], config: &MelConfig) -> Option<f32> {
    if config.dynamic_range == 0.0 {
        return None;
    }
    let lowest = mel.iter().copied().reduce(f32::max)? - (config.dynamic_range * config.factor) as f32;
    mel.iter_mut().for_each(|value| *value = value.max(lowest));
    Some(lowest / config.factor as f32 - config.shift as f32)
}

/// The mel of a whole clip, `[columns, mels]`.
pub fn log_mel(samples: &[f32], config: &MelConfig) -> Vec<f32> {
    let (analyzer, mut mel) = (Analyzer::new(config), Vec::new());
    let Ok(()) = for_each_chunk(samples, config, |chunk, starts, floors| {
        let done = mel.len();
        mel.resize(done + starts.len() * config.mels, 0.0);
        analyzer.columns(chunk, starts, floors, &mut mel[done..]);
        Ok::<_, std::convert::Infallible>(())
    });
    limit_range(&mut mel, config);
    mel
}
