//! Log-mel columns on one CPU thread.

use std::ops::Range;
use std::sync::Arc;

use realfft::{RealFftPlanner, RealToComplex};

use super::MelBasis;
use super::framing::{copy_reflected, precise_window};
use crate::config::MelConfig;
use crate::device::Buffer;

/// Frames of a whole clip are transformed this many at a time, so that memory does not grow with the clip.
const CHUNK_COLUMNS: usize = 2048;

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
        let config = &self.config;
        let (mut frame, mut spectrum) = (self.fft.make_input_vec(), self.fft.make_output_vec());
        let (mut scratch, mut levels) = (self.fft.make_scratch_vec(), vec![0.0; config.bins()]);
        let ceiling = config.largest_energy();
        for ((column, &start), &floor) in out.chunks_mut(config.mels).zip(starts).zip(floors) {
            for ((slot, &sample), weight) in frame.iter_mut().zip(&samples[start as usize..]).zip(&self.window) {
                *slot = f64::from(sample) * weight;
            }
            self.fft.process_with_scratch(&mut frame, &mut spectrum, &mut scratch).expect("the plan made the buffers");
            for (level, bin) in levels.iter_mut().zip(&spectrum) {
                let power = (bin.norm_sqr() + config.epsilon) as f32;
                *level = if config.power == 1 { power.sqrt() } else { power };
            }
            let mut weights = self.weights.host().iter();
            for (value, bins) in column.iter_mut().zip(&self.bands) {
                let energy: f32 = levels[bins.clone()].iter().zip(&mut weights).map(|(a, b)| a * b).sum();
                let logarithm = energy.max(config.floor as f32).min(ceiling).ln() * config.log.per_nat();
                *value = (logarithm.max(floor) + config.shift as f32) * config.factor as f32;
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
