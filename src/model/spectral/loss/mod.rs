//! The spectral model's loss, which `peer/spectral_loss.py` and `pitched_loss.py` define: two signals in, a number and a gradient out.
//! It knows nothing of the network. No term depends on absolute phase, which a mel does not determine.

mod cpu;
#[cfg(feature = "cuda")]
mod cuda;
mod reference;
#[cfg(test)]
mod tests;

use std::ops::Range;

use anyhow::Result;
use melwave_core::spectral::SpectralConfig;
use melwave_core::spectral::constants::{MARGIN, POWER_BANDS, PULSE_SIZE};

pub use self::cpu::CpuLoss;
#[cfg(feature = "cuda")]
pub use self::cuda::CudaLoss;
pub use self::reference::ReferenceLoss;
use crate::config::MelConfig;
use crate::device::Buffer;

/// The share of the spectrum, about 700 Hz, above which a bin's weight falls as on the mel scale.
const KNEE: f64 = 1.0 / 16.0;

/// One back end's form of the [`Terms`]. No call waits for the device.
pub trait Loss: Send {
    /// Resizes and overwrites `losses` with each item's loss times the count of its scored samples.
    fn compare(&mut self, signals: Signals, losses: &mut Buffer<f32>, gradient: Option<WantedGradient>) -> Result<()>;

    /// At least the bytes that it holds at once for items with so many scored samples.
    fn bytes(&self, items: usize, scored: usize, trains: bool) -> usize;
}

/// Each is `[items, samples]`, margins included.
#[derive(Clone, Copy)]
pub struct Signals<'a> {
    pub made: &'a Buffer<f32>,
    pub real: &'a Buffer<f32>,
    pub items: usize,
}

impl Signals<'_> {
    pub fn samples(self) -> usize {
        self.real.len() / self.items
    }
}

/// Asks for the gradient of `scale` times the sum of the losses.
pub struct WantedGradient<'a> {
    pub scale: f32,
    /// Resized and overwritten.
    pub of_made: &'a mut Buffer<f32>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Terms {
    pub resolutions: [Resolution; 4],
    /// The pulse term compares the spectrum of each bin's loudness over time, which shows glottal pulses without asking
    /// where they fall.
    pub pulse_weight: f32,
    /// It adds this times the mean loudness of all bins to each one's. Pulses show in that mean only where they fall
    /// together, as a glottis makes them. The map is its own adjoint.
    pub pulse_coupling: f32,
    /// The loudness is that of an STFT of this size, whose hop is a quarter of it, like that of every term.
    pub loudness_size: usize,
    /// With the pitch source.
    pub texture: Option<Texture>,
    /// Samples left out at each end of an item.
    pub cut: usize,
}

impl Terms {
    pub fn new(config: &SpectralConfig, recipe: &MelConfig) -> Self {
        let MelConfig { n_fft, hop, .. } = *recipe;
        let is_pitched = config.is_pitched();
        let scale = config.loss_scale(recipe.rate);
        let size = config.loss_window(n_fft, recipe.rate);
        // Against phases that the mel does not show, silence would be the best guess.
        let top = if config.top_weight > 0.0 { (2.0 * recipe.fmax / recipe.rate_of_bank()).min(1.0) } else { 1.0 };
        let resolution = |size, weight, phase| Resolution::new(size, weight, phase, KNEE / scale as f64, top);
        Self {
            resolutions: [
                resolution(size / 8, 1.0 / 3.0, 0.0),
                resolution(size / 2, 1.0 / 3.0, 0.3),
                resolution(size, 0.5, 0.3),
                resolution(2 * size, 1.0 / 3.0, 0.3),
            ],
            pulse_weight: if is_pitched { 2.0 } else { config.pulse_weight as f32 },
            pulse_coupling: if is_pitched { 3.0 } else { config.pulse_coupling as f32 },
            loudness_size: PULSE_SIZE * scale,
            texture: is_pitched.then(|| Texture::new(config, recipe.rate, size / 2, top)),
            cut: MARGIN * hop + (n_fft - hop) / 2,
        }
    }

    /// The part of an item's `samples` that is compared. It holds two frames of each resolution, and one of pulses.
    pub fn scored(&self, samples: usize) -> Range<usize> {
        self.cut..samples - self.cut
    }
}

/// Compressed magnitudes, and the phase steps from frame to frame and from bin to bin, of one STFT. Its spectra have
/// `size / 2` bins, and no padding.
#[derive(Clone, Debug, PartialEq)]
pub struct Resolution {
    pub size: usize,
    pub hop: usize,
    pub weight: f32,
    /// The share of the phase steps; 0 leaves them out.
    pub phase: f32,
    /// Only the steps of so many bins count: those in time, and those from the bin below.
    pub phase_bins: usize,
    /// [`unit_window`] of `size`.
    pub window: Vec<f32>,
    /// Their mean is 1.
    pub bin_weights: Vec<f32>,
}

impl Resolution {
    fn new(size: usize, weight: f32, phase: f32, knee: f64, top: f64) -> Self {
        let falling: Vec<f64> = (0..size / 2).map(|bin| (knee + bin as f64 / (size / 2) as f64).recip()).collect();
        let mean = falling.iter().sum::<f64>() / falling.len() as f64;
        let bin_weights = falling.iter().map(|weight| (weight / mean) as f32).collect();
        let phase_bins = (top * (size / 2) as f64).ceil() as usize;
        Self { size, hop: size / 4, weight, phase, phase_bins, window: unit_window(size), bin_weights }
    }
}

/// The terms that compare sums of one resolution's magnitudes. Bin by bin, smooth and quiet noise would be the safest
/// guess.
#[derive(Clone, Debug, PartialEq)]
pub struct Texture {
    /// That resolution's.
    pub size: usize,
    /// Roughness and level are compared in patches.
    pub roughness_weight: f32,
    /// The roughness's error `e`, the made one's less the real one's, counts `|e| - shortfall × e`.
    pub shortfall: f32,
    /// Of each bin's mean compressed magnitude. Without it, fixed lines would pass for roughness.
    pub steady_weight: f32,
    /// Of each band's power in each frame. A mel nearly settles that, even where it leaves the bins open.
    pub band_weight: f32,
    /// `POWER_BANDS`, or none.
    pub bands: Vec<PowerBand>,
}

/// A triangle on the mel scale, whose compressed mean power is compared. Only neighbours overlap.
#[derive(Clone, Debug, PartialEq)]
pub struct PowerBand {
    pub first_bin: usize,
    /// Their sum is 1, unless there are none.
    pub shares: Vec<f32>,
    /// Of its power over the whole item, and 0 under the mel's top. The best guess for one frame is a median, which
    /// lies below the mean.
    pub top_weight: f32,
}

impl Texture {
    /// The mel covers the share `top` of the spectrum.
    fn new(config: &SpectralConfig, rate: u32, size: usize, top: f64) -> Self {
        let place = |share: f64| (share * f64::from(rate) / 2.0 / 700.0).ln_1p();
        let spacing = place(1.0) / (POWER_BANDS + 1) as f64;
        let places: Vec<f64> = (0..size / 2).map(|bin| place(bin as f64 / (size / 2) as f64) / spacing).collect();
        let band = |centre: f64| {
            let first_bin = places.partition_point(|&place| place <= centre - 1.0);
            let heights = places[first_bin..].iter().map(|place| 1.0 - (place - centre).abs());
            let heights: Vec<f64> = heights.take_while(|&height| height > 0.0).collect();
            let sum: f64 = heights.iter().sum();
            PowerBand {
                first_bin,
                shares: heights.iter().map(|own| (own / sum) as f32).collect(),
                top_weight: if centre * spacing > place(top) { config.top_weight as f32 } else { 0.0 },
            }
        };
        let count = if config.band_weight + config.top_weight > 0.0 { POWER_BANDS } else { 0 };
        Self {
            size,
            roughness_weight: config.roughness_weight as f32,
            shortfall: config.shortfall as f32,
            steady_weight: config.steady_weight as f32,
            band_weight: config.band_weight as f32,
            bands: (1..=count).map(|centre| band(centre as f64)).collect(),
        }
    }

    /// The bands' shares as `[bands, bins]`.
    pub fn bank(&self) -> Vec<f32> {
        let mut bank = vec![0.0; self.bands.len() * self.size / 2];
        for (band, row) in self.bands.iter().zip(bank.chunks_mut(self.size / 2)) {
            row[band.first_bin..][..band.shares.len()].copy_from_slice(&band.shares);
        }
        bank
    }
}

/// The periodic Hann window, divided by the square root of its size.
fn unit_window(size: usize) -> Vec<f32> {
    let hann = |index: usize| (std::f64::consts::PI * index as f64 / size as f64).sin().powi(2);
    (0..size).map(|index| (hann(index) / (size as f64).sqrt()) as f32).collect()
}
