//! The loss on candle and its autograd.

use anyhow::Result;
use melwave_core::spectral::constants::*;

use super::{Loss, Resolution, Signals, Terms, Texture, WantedGradient, unit_window};
use crate::device::{Buffer, Device};
use crate::model::autograd::gradients;
use crate::model::spectral::forward::Analysis;
use crate::model::tensor::{self, Candle};

type Tensor = tensor::Tensor<Candle>;
type Complex = tensor::Complex<Candle>;

pub struct ReferenceLoss {
    terms: Terms,
    device: Device,
    /// One for each resolution.
    stfts: Vec<Analysis<Candle>>,
    /// Of the signal, and of a bin's loudness.
    pulse_stfts: [Analysis<Candle>; 2],
}

/// Of `[items, 1, 1, samples]`.
fn spectrum(stft: &Analysis<Candle>, signal: &Tensor, samples: usize) -> Complex {
    stft.of(&stft.framing.to_columns(signal, samples))
}

impl ReferenceLoss {
    pub fn new(terms: Terms, device: &Device) -> Result<Self> {
        let like = device.zeros::<f32>(1)?.to_tensor()?.into();
        let stft = |size: usize, hop: usize| Analysis::new(&like, &unit_window(size), hop);
        Ok(Self {
            stfts: terms.resolutions.iter().map(|term| Analysis::new(&like, &term.window, term.hop)).collect(),
            pulse_stfts: [stft(terms.loudness_size, terms.loudness_size / 4), stft(PULSE_SIZE, PULSE_HOP)],
            device: device.clone(),
            terms,
        })
    }

    /// Of `[items, 1, 1, samples]`, margins included.
    fn losses(&self, made: &Tensor, real: &Tensor, samples: usize) -> Tensor {
        let scored = self.terms.scored(samples).len();
        let [made, real] = [made, real].map(|signal| signal.trim(3, [self.terms.cut; 2]));
        let level = ((&real * &real).mean(3) + LEVEL_EPSILON).sqrt();
        let [made, real] = [made, real].map(|signal| signal / &level);
        let mut error =
            (self.pulses(&made, scored) - self.pulses(&real, scored)).abs().mean(3) * self.terms.pulse_weight;
        for (term, stft) in self.terms.resolutions.iter().zip(&self.stfts) {
            let [made, real] = [&made, &real].map(|signal| spectrum(stft, signal, scored));
            error = error + spectrum_error(term, &made, &real);
            if let Some(texture) = self.terms.texture.as_ref().filter(|texture| texture.size == term.size) {
                error = error + texture_error(texture, [&made, &real], stft.framing.frames(scored));
            }
        }
        error * scored as f32
    }

    /// Each item's magnitudes, along the last axis.
    fn pulses(&self, signal: &Tensor, samples: usize) -> Tensor {
        let [of_signal, of_loudness] = &self.pulse_stfts;
        let loudness = spectrum(of_signal, signal, samples).modulus(BIN_EPSILON).powf(COMPRESSION);
        let coupled = &loudness + loudness.mean(2) * self.terms.pulse_coupling;
        let frames = of_signal.framing.frames(samples);
        let beats = spectrum(of_loudness, &coupled.reshape(&[-1, 1, 1, frames as i64]), frames);
        let per_item = self.terms.loudness_size / 2 * PULSE_SIZE / 2 * of_loudness.framing.frames(frames);
        beats.modulus(PULSE_EPSILON).reshape(&[-1, 1, 1, per_item as i64])
    }
}

fn texture_error(texture: &Texture, spectra: [&Complex; 2], frames: usize) -> Tensor {
    let levels = spectra.map(|spectrum| spectrum.modulus(BIN_EPSILON).powf(COMPRESSION));
    let steady = (&levels[0] - &levels[1]).mean(3).abs().mean(2) * texture.steady_weight;
    let error = patch_error(texture, levels, frames) + steady;
    if texture.bands.is_empty() {
        return error;
    }
    let bank = error.constant(&[texture.bands.len(), texture.size / 2], &texture.bank());
    let powers = spectra.map(|spectrum| bank.matmul(&spectrum.power()) + BIN_EPSILON);
    let distance = |[made, real]: &[Tensor; 2]| (made.powf(COMPRESSION / 2.0) - real.powf(COMPRESSION / 2.0)).abs();
    let top_weights = error.column(texture.bands.iter().map(|band| band.top_weight));
    let top = distance(&powers.each_ref().map(|power| power.mean(3))) * top_weights;
    (distance(&powers).mean(3) * texture.band_weight + top).mean(2) + error
}

fn patch_error(texture: &Texture, levels: [Tensor; 2], frames: usize) -> Tensor {
    let bins = texture.size / 2 - 2 * ROUGHNESS_REACH;
    let [made, real] = levels.map(|level| {
        let [below, own, above] =
            [0, 1, 2].map(|step| level.trim(2, [step, 2 - step].map(|steps| steps * ROUGHNESS_REACH)));
        let roughness = (&own - (below + above) * 0.5).abs();
        Tensor::concat(&[roughness * texture.roughness_weight, own * PATCH_LEVEL_WEIGHT], 1)
    });
    let whole = (made - real).trim(2, [0, bins % PATCH_BINS]).trim(3, [0, frames % PATCH_FRAMES]);
    let over_bins = whole.reshape(&[0, -1, PATCH_BINS as i64, (frames - frames % PATCH_FRAMES) as i64]).mean(2);
    let patches = over_bins.reshape(&[0, 1, -1, PATCH_FRAMES as i64]).mean(3).reshape(&[0, 1, 2, -1]);
    (patches.abs() - &patches * patches.column([texture.shortfall, 0.0])).mean(3).mean(2) * 2.0
}

fn spectrum_error(term: &Resolution, made: &Complex, real: &Complex) -> Tensor {
    let weighted_mean = |error: Tensor, weights: &[f32]| (&error * error.column(weights.to_vec())).mean(3).mean(2);
    let [made_size, real_size] = [made, real].map(|spectrum| spectrum.modulus(BIN_EPSILON));
    let mut error = weighted_mean((made_size.powf(COMPRESSION) - real_size.powf(COMPRESSION)).abs(), &term.bin_weights);
    if term.phase > 0.0 {
        let made = made.scaled(&made_size.powf(COMPRESSION / 2.0 - 1.0));
        let real = real.scaled(&real_size.powf(COMPRESSION / 2.0 - 1.0));
        let mut weights = term.bin_weights.clone();
        weights[term.phase_bins..].fill(0.0);
        for (axis, weights) in [(3, &weights[..]), (2, &weights[1..])] {
            let steps = |spectrum: &Complex| {
                let later = spectrum.map(|part| part.trim(axis, [1, 0]));
                later.times_conjugate(&spectrum.map(|part| part.trim(axis, [0, 1])))
            };
            error =
                error + weighted_mean(steps(&made).minus(&steps(&real)).modulus(STEP_EPSILON), weights) * term.phase;
        }
    }
    error * term.weight
}

impl Loss for ReferenceLoss {
    fn compare(&mut self, signals: Signals, losses: &mut Buffer<f32>, gradient: Option<WantedGradient>) -> Result<()> {
        let shape = [signals.items as i64, 1, 1, -1];
        let made = Tensor::from(signals.made.to_tensor()?).reshape(&shape);
        let real = Tensor::from(signals.real.to_tensor()?).reshape(&shape);
        let losses_of = |made: &Tensor| self.losses(made, &real, signals.samples());
        *losses = Buffer::from_tensor(&self.device, &losses_of(&made).result()?)?;
        if let Some(WantedGradient { scale, of_made }) = gradient {
            let [found] = gradients([&made], |[made]| vec![losses_of(&made) * scale])?;
            *of_made = Buffer::from_tensor(&self.device, &found.result()?)?;
        }
        Ok(())
    }

    /// Counts of the tensors in its graph, and of the matrices.
    fn bytes(&self, items: usize, scored: usize, trains: bool) -> usize {
        let matrices: usize = self.terms.resolutions.iter().map(|term| 128 * term.size).sum();
        size_of::<f32>() * (items * scored * if trains { 900 } else { 60 } + matrices)
    }
}
