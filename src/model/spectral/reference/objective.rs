//! The loss. No term depends on absolute phase, which a mel does not determine.

use candle_core::{Device, Result, Tensor};

use super::fourier::{Complex, Stft};
use crate::model::spectral::loss::{
    BIN_EPSILON, COMPRESSION, LEVEL_EPSILON, Loss, PULSE_EPSILON, PULSE_HOPS, PULSE_SIZE, Resolution, STEP_EPSILON,
    unit_window,
};

/// A [`Loss`] on a device.
pub struct Objective {
    loss: Loss,
    /// For each resolution, with the weights of its bins.
    stfts: Vec<(Stft, Tensor)>,
    pulses: [Stft; 2],
}

impl Objective {
    pub fn new(loss: &Loss, device: &Device) -> Result<Self> {
        let stft = |term: &Resolution| {
            Ok((Stft::new(&term.window, term.hop, device)?, Tensor::new(term.bin_weights.as_slice(), device)?))
        };
        let [first, second] = PULSE_HOPS.map(|hop| Stft::new(&unit_window(PULSE_SIZE), hop, device));
        let stfts = loss.resolutions.iter().map(stft).collect::<Result<_>>()?;
        Ok(Self { loss: loss.clone(), stfts, pulses: [first?, second?] })
    }

    /// Each item's loss times the count of its scored samples.
    pub fn of(&self, made: &Tensor, real: &Tensor) -> Result<Tensor> {
        let scored = self.loss.scored(real.dim(1)?);
        let cut = |signal: &Tensor| signal.narrow(1, scored.start, scored.len());
        let level = (cut(real)?.sqr()?.mean_keepdim(1)? + f64::from(LEVEL_EPSILON))?.sqrt()?;
        let (made, real) = (cut(made)?.broadcast_div(&level)?, cut(real)?.broadcast_div(&level)?);
        let pulses = (self.pulses(&made)? - self.pulses(&real)?)?.abs()?.mean(1)?;
        let mut error = (pulses * f64::from(self.loss.pulse_weight))?;
        for (term, (stft, weights)) in self.loss.resolutions.iter().zip(&self.stfts) {
            let own = spectrum_error([stft.of(&made)?, stft.of(&real)?], weights, term.phase)?;
            error = (error + own * f64::from(term.weight))?;
        }
        error * scored.len() as f64
    }

    /// The spectrum of each band's loudness over time: it shows glottal pulses without asking where they fall.
    fn pulses(&self, signal: &Tensor) -> Result<Tensor> {
        let loudness = self.pulses[0].of(signal)?.modulus(BIN_EPSILON)?.powf(f64::from(COMPRESSION))?;
        let loudness = loudness.broadcast_add(&(loudness.mean_keepdim(2)? * f64::from(self.loss.pulse_coupling))?)?;
        let over_time = loudness.transpose(1, 2)?.contiguous()?.flatten_to(1)?;
        self.pulses[1].of(&over_time)?.modulus(PULSE_EPSILON)?.reshape((signal.dim(0)?, ()))
    }
}

/// Compressed magnitudes, and the phase steps from frame to frame and from bin to bin.
fn spectrum_error([made, real]: [Complex; 2], weights: &Tensor, phase: f32) -> Result<Tensor> {
    let power = f64::from(COMPRESSION);
    let weighted_mean = |error: Tensor| {
        let bins = error.dim(2)?;
        error.broadcast_mul(&weights.narrow(0, weights.dim(0)? - bins, bins)?)?.mean(2)?.mean(1)
    };
    let (made_size, real_size) = (made.modulus(BIN_EPSILON)?, real.modulus(BIN_EPSILON)?);
    let mut error = weighted_mean((made_size.powf(power)? - real_size.powf(power)?)?.abs()?)?;
    if phase > 0.0 {
        let made = made.scaled(&made_size.powf(power / 2.0 - 1.0)?)?;
        let real = real.scaled(&real_size.powf(power / 2.0 - 1.0)?)?;
        for axis in [1, 2] {
            let steps = |spectrum: &Complex| {
                let from = |start: usize| spectrum.map(|part| part.narrow(axis, start, part.dim(axis)? - 1));
                from(1)?.times_conjugate(&from(0)?)
            };
            let own = weighted_mean(steps(&made)?.minus(&steps(&real)?)?.modulus(STEP_EPSILON)?)?;
            error = (error + own * f64::from(phase))?;
        }
    }
    Ok(error)
}
