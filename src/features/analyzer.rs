//! Log-mel columns on one CPU thread.

use std::ops::Range;

use super::MelBasis;
use super::framing::{copy_reflected, silence_padding};
use super::lane_spectra::LaneSpectra;
use super::logarithm::ln;
use super::spectrum::Spectrum;
use crate::config::MelConfig;
use crate::device::Buffer;
use crate::kernels::cpu::simd::{Isa, MOST_LANES, Simd, Vector, dispatch};

/// Frames of a whole clip are transformed this many at a time, so that memory does not grow with the clip.
const CHUNK_COLUMNS: usize = 2048;
/// The errors that may be expected in a column's natural logarithms: over its bands, and in any one.
const MEAN_DOUBT: f32 = 1e-5;
const LARGEST_DOUBT: f32 = 2e-4;

/// Estimates in single precision, and transforms again in double each frame whose weak bands lie close to the rounding
/// errors of its strong ones. In speech that is about one frame in a hundred.
pub struct Analyzer {
    config: MelConfig,
    quick: Option<LaneSpectra>,
    exact: Spectrum,
    bands: Vec<(Range<usize>, usize)>,
    weights: Buffer<f32>,
    /// For each band, how much of an error in every bin reaches it.
    sensitivities: Vec<f32>,
}

impl Analyzer {
    pub fn new(config: &MelConfig) -> Self {
        let (bands, weights) = MelBasis::new(config).resident();
        Self::with_basis(config, bands, Buffer::Host(weights))
    }

    pub(super) fn with_basis(config: &MelConfig, bands: Vec<(Range<usize>, usize)>, weights: Buffer<f32>) -> Self {
        let bins = bands.iter().map(|(bins, _)| bins.end).max().unwrap_or(0);
        let sensitivity = |(bins, place): &(Range<usize>, usize)| {
            let weights = weights.host()[*place..][..bins.len()].iter();
            match config.power {
                1 => weights.map(|weight| weight * weight).sum::<f32>().sqrt(),
                _ => 2.0 * weights.copied().fold(0.0, f32::max).sqrt(),
            }
        };
        let (quick, exact) = (LaneSpectra::new(config, bins), Spectrum::new(config, bins));
        let sensitivities = bands.iter().map(sensitivity).collect();
        Self { config: config.clone(), quick, exact, bands, weights, sensitivities }
    }

    pub fn recipe(&self) -> &MelConfig {
        &self.config
    }

    /// Writes `[columns, mels]` as [`MelSource::Audio`](super::MelSource::Audio) describes.
    pub fn columns(&self, samples: &[f32], starts: &[u32], floors: &[f32], out: &mut [f32]) {
        self.columns_on(Isa::best(), samples, starts, floors, out);
    }

    pub(super) fn columns_on(&self, isa: Isa, samples: &[f32], starts: &[u32], floors: &[f32], out: &mut [f32]) {
        dispatch!(isa, |simd| self.columns_in_lanes(simd, samples, starts, floors, out));
    }

    #[inline(always)]
    fn columns_in_lanes<S: Simd>(&self, simd: S, samples: &[f32], starts: &[u32], floors: &[f32], out: &mut [f32]) {
        let (mels, bins) = (self.config.mels, self.exact.bins());
        let mut quick = self.quick.as_ref().map(|quick| (quick, quick.scratch(simd)));
        let (mut scratch, mut own_powers) = (self.exact.scratch(), vec![0.0; bins]);
        let (mut powers, mut levels) = (vec![0.0; bins * S::LANES], vec![simd.splat(0.0); bins]);
        let mut energies = vec![0.0; mels * S::LANES];
        let groups = starts.chunks(S::LANES).zip(floors.chunks(S::LANES)).zip(out.chunks_mut(S::LANES * mels));
        for ((starts, floors), columns) in groups {
            let mut is_certain = [false; MOST_LANES];
            if let Some((quick, values)) = &mut quick {
                let error = quick.powers(simd, samples, starts, values, &mut powers);
                self.sum_bands(simd, &powers, &mut levels, &mut energies);
                is_certain = self.are_certain(simd, &energies, error);
            }
            if is_certain[..starts.len()].contains(&false) {
                for lane in (0..starts.len()).filter(|&lane| !is_certain[lane]) {
                    self.exact.powers(&samples[starts[lane] as usize..], &mut scratch, &mut own_powers);
                    powers.chunks_exact_mut(S::LANES).zip(&own_powers).for_each(|(bin, &power)| bin[lane] = power);
                }
                self.sum_bands(simd, &powers, &mut levels, &mut energies);
            }
            for (lane, (column, &floor)) in columns.chunks_mut(mels).zip(floors).enumerate() {
                column.iter_mut().zip(energies.chunks_exact(S::LANES)).for_each(|(value, band)| *value = band[lane]);
                self.compress(column, floor);
            }
        }
    }

    /// From `[bins, lanes]` to `[mels, lanes]`.
    #[inline(always)]
    fn sum_bands<S: Simd>(&self, simd: S, powers: &[f32], levels: &mut [S::Vector], energies: &mut [f32]) {
        let (epsilon, weights) = (simd.splat(self.config.epsilon as f32), self.weights.host());
        for (level, power) in levels.iter_mut().zip(powers.chunks_exact(S::LANES)) {
            let power = simd.load(power) + epsilon;
            *level = if self.config.power == 1 { power.sqrt() } else { power };
        }
        for (energy, (bins, place)) in energies.chunks_exact_mut(S::LANES).zip(&self.bands) {
            let mut sum = simd.splat(0.0);
            for (level, &weight) in levels[bins.clone()].iter().zip(&weights[*place..]) {
                sum = level.mul_add(simd.splat(weight), sum);
            }
            simd.store(energy, sum);
        }
    }

    /// For each lane, whether an `error` in every magnitude is too small to show.
    #[inline(always)]
    fn are_certain<S: Simd>(&self, simd: S, energies: &[f32], error: S::Vector) -> [bool; MOST_LANES] {
        let (mut sum, mut largest, floor) = (simd.splat(0.0), simd.splat(0.0), simd.splat(self.config.least_energy()));
        for (energy, &sensitivity) in energies.chunks_exact(S::LANES).zip(&self.sensitivities) {
            let energy = simd.load(energy).max(floor);
            let doubt = simd.splat(sensitivity) / if self.config.power == 1 { energy } else { energy.sqrt() };
            (sum, largest) = (sum + doubt, largest.max(doubt));
        }
        let mean = sum / simd.splat(self.config.mels as f32);
        let mut shares = [0.0f32; MOST_LANES];
        simd.store(&mut shares, error * (mean / simd.splat(MEAN_DOUBT)).max(largest / simd.splat(LARGEST_DOUBT)));
        shares.map(|share| share < 1.0)
    }

    /// [`MelConfig::value`] in a form that vectorizes.
    #[inline(always)]
    fn compress(&self, column: &mut [f32], lowest: f32) {
        let config = &self.config;
        let (floor, ceiling, per_nat) = (config.floor as f32, config.largest_energy(), config.log.per_nat());
        let (offset, shift, factor) = (config.offset as f32, config.shift as f32, config.factor as f32);
        for value in &mut *column {
            *value = ((ln(value.max(floor).min(ceiling) + offset) * per_nat).max(lowest) + shift) * factor;
        }
        if let [means, scales] = config.stats.as_slice() {
            for (value, (&mean, &scale)) in column.iter_mut().zip(means.iter().zip(scales)) {
                *value = (*value - mean as f32) / scale as f32;
            }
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
        let start = (first * config.hop) as isize - config.pad as isize;
        copy_reflected(samples, start, &mut chunk);
        silence_padding(config, start, samples.len(), &mut chunk);
        each(&chunk, &starts[..count], &floors[..count])?;
    }
    Ok(())
}

/// Applies `dynamic_range` to a clip's finished columns, and returns the floor that it set for their logarithms.
pub fn limit_range(mel: &mut [f32], config: &MelConfig) -> Option<f32> {
    if config.dynamic_range == 0.0 {
        return None;
    }
    let bands = (0..config.mels).map(|band| config.mean_and_scale(band)).cycle();
    let highest = mel.iter().zip(bands.clone()).map(|(value, (mean, scale))| value * scale + mean).reduce(f32::max)?;
    let lowest = highest - (config.dynamic_range * config.factor) as f32;
    mel.iter_mut().zip(bands).for_each(|(value, (mean, scale))| *value = value.max((lowest - mean) / scale));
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
