//! Log-mel columns on one CPU thread.

use std::f32::consts::{FRAC_1_SQRT_2, LN_2};
use std::ops::Range;
use std::sync::Arc;

use realfft::num_complex::Complex;
use realfft::{RealFftPlanner, RealToComplex};

use super::MelBasis;
use super::framing::{copy_reflected, precise_window};
use crate::config::MelConfig;
use crate::device::Buffer;
use crate::kernels::cpu::Isa;
use crate::kernels::cpu::simd::dispatch;

/// Frames of a whole clip are transformed this many at a time, so that memory does not grow with the clip.
const CHUNK_COLUMNS: usize = 2048;
/// The basis is applied to this many frames side by side.
const TILE: usize = 16;

/// The transform is in double precision: in single, rounding would show above the lowest floors.
pub struct Analyzer {
    config: MelConfig,
    bands: Vec<Range<usize>>,
    weights: Buffer<f32>,
    window: Vec<f64>,
    fft: Arc<dyn RealToComplex<f64>>,
}

impl Analyzer {
    pub fn new(config: &MelConfig) -> Self {
        let basis = MelBasis::new(config);
        Self::with_basis(config, basis.bands, Buffer::Host(basis.weights))
    }

    pub(super) fn with_basis(config: &MelConfig, bands: Vec<Range<usize>>, weights: Buffer<f32>) -> Self {
        let fft = RealFftPlanner::new().plan_fft_forward(config.n_fft);
        Self { config: config.clone(), bands, weights, window: precise_window(config), fft }
    }

    /// Writes `[columns, mels]` as [`MelSource::Audio`](super::MelSource::Audio) describes.
    pub fn columns(&self, samples: &[f32], starts: &[u32], floors: &[f32], out: &mut [f32]) {
        let (isa, mels) = (Isa::best(), self.config.mels);
        let (mut frame, mut spectrum) = (self.fft.make_input_vec(), self.fft.make_output_vec());
        let used_bins = self.bands.iter().map(|bins| bins.end).max().unwrap_or(0);
        let (mut scratch, mut levels) = (self.fft.make_scratch_vec(), vec![0.0; used_bins]);
        let mut tile = vec![[0.0; TILE]; used_bins];
        let tiles = out.chunks_mut(TILE * mels).zip(starts.chunks(TILE)).zip(floors.chunks(TILE));
        // Plain loops, which the compiler turns into the vectors of each instruction set.
        dispatch!(isa, |_simd| for ((out, starts), floors) in tiles {
            for (lane, &start) in starts.iter().enumerate() {
                self.apply_window(&samples[start as usize..], &mut frame);
                self.fft.process_with_scratch(&mut frame, &mut spectrum, &mut scratch).expect("the plan made them");
                self.measure(&spectrum, &mut levels);
                for (lanes, &level) in tile.iter_mut().zip(&levels) {
                    lanes[lane % TILE] = level;
                }
            }
            self.sum_bands(&tile, out);
            for (column, &floor) in out.chunks_mut(mels).zip(floors) {
                self.compress(column, floor);
            }
        });
    }

    #[inline(always)]
    fn apply_window(&self, samples: &[f32], frame: &mut [f64]) {
        for ((slot, &sample), weight) in frame.iter_mut().zip(samples).zip(&self.window) {
            *slot = f64::from(sample) * weight;
        }
    }

    #[inline(always)]
    fn measure(&self, spectrum: &[Complex<f64>], levels: &mut [f32]) {
        let MelConfig { epsilon, power: exponent, .. } = self.config;
        for (level, bin) in levels.iter_mut().zip(spectrum) {
            let power = (bin.norm_sqr() + epsilon) as f32;
            *level = if exponent == 1 { power.sqrt() } else { power };
        }
    }

    #[inline(always)]
    fn sum_bands(&self, tile: &[[f32; TILE]], out: &mut [f32]) {
        let mut weights = self.weights.host().iter();
        for (band, bins) in self.bands.iter().enumerate() {
            let mut energies = [0.0; TILE];
            for (levels, weight) in tile[bins.clone()].iter().zip(&mut weights) {
                for (energy, level) in energies.iter_mut().zip(levels) {
                    *energy += level * weight;
                }
            }
            for (value, energy) in out[band..].iter_mut().step_by(self.bands.len()).zip(energies) {
                *value = energy;
            }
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

/// The logarithm of a positive, normal number, without the library call that would keep a loop scalar.
#[inline(always)]
fn ln(x: f32) -> f32 {
    let exponent = (x.to_bits() as i32 - FRAC_1_SQRT_2.to_bits() as i32) >> 23;
    let mantissa = f32::from_bits((x.to_bits() as i32 - (exponent << 23)) as u32);
    let ratio = (mantissa - 1.0) / (mantissa + 1.0);
    let square = ratio * ratio;
    exponent as f32 * LN_2 + ratio * (2.0 + square * (2.0 / 3.0 + square * (2.0 / 5.0 + square * (2.0 / 7.0))))
}

/// Hands `each` the columns of a whole clip, a chunk at a time, as padded samples, starts and floors.
pub fn for_each_chunk<E>(
    samples: &[f32],
    config: &MelConfig,
    mut each: impl FnMut(&[f32], &[u32], &[f32]) -> Result<(), E>,
) -> Result<(), E> {
    let columns = if samples.is_empty() { 0 } else { config.columns(samples.len()) };
    let starts: Vec<u32> = (0..columns.min(CHUNK_COLUMNS)).map(|column| (column * config.hop) as u32).collect();
    let (floors, mut padded) = (vec![f32::NEG_INFINITY; starts.len()], Vec::new());
    for first in (0..columns).step_by(CHUNK_COLUMNS) {
        let count = (columns - first).min(CHUNK_COLUMNS);
        padded.resize((count - 1) * config.hop + config.n_fft, 0.0);
        copy_reflected(samples, (first * config.hop) as isize - config.pad as isize, &mut padded);
        each(&padded, &starts[..count], &floors[..count])?;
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
    let Ok(()) = for_each_chunk(samples, config, |padded, starts, floors| {
        let done = mel.len();
        mel.resize(done + starts.len() * config.mels, 0.0);
        analyzer.columns(padded, starts, floors, &mut mel[done..]);
        Ok::<_, std::convert::Infallible>(())
    });
    limit_range(&mut mel, config);
    mel
}
