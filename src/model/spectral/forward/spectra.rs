//! From a mel to its envelope, and the Griffin-Lim rounds that give the network its start.

use melwave_core::spectral::constants::{ENVELOPE_FLOOR, ENVELOPE_ROUNDS, MODULUS_EPSILON, MOMENTUM};
use melwave_core::spectral::{Bin, MelBand, Transform};

use super::fourier::{Analysis, Synthesis};
use crate::model::tensor::{Backend, Complex, Tensor};

/// A recipe's [`Transform`] as tensors, which stay where they are made.
pub struct Spectra<B> {
    pub transform: Transform,
    pub analysis: Analysis<B>,
    pub synthesis: Synthesis<B>,
    /// `[mels, bins]` and `[bins, mels]`.
    basis: Tensor<B>,
    spread: Tensor<B>,
    /// A value for each band.
    inverse_sum: Tensor<B>,
    scale: Tensor<B>,
    shift: Tensor<B>,
    advance: Complex<B>,
}

/// What every stage reads of the mel.
pub struct Conditioning<B> {
    /// Each band's energy.
    pub mel: Tensor<B>,
    /// A smooth magnitude spectrum that has this mel.
    pub envelope: Tensor<B>,
}

impl<B: Backend> Spectra<B> {
    pub fn new(like: &Tensor<B>, transform: Transform) -> Self {
        let Transform { bins, mel_bands, hop, .. } = &transform;
        let by_bin = |weights: fn(&Bin) -> [f32; 2]| {
            let mut matrix = vec![0.0; bins.len() * mel_bands.len()];
            for (bin, row) in bins.iter().zip(matrix.chunks_mut(mel_bands.len())) {
                bin.bands.into_iter().zip(weights(bin)).for_each(|(band, weight)| row[band] += weight);
            }
            like.constant(&[bins.len(), mel_bands.len()], &matrix)
        };
        let per_band = |value: fn(&MelBand) -> f32| like.column(mel_bands.iter().map(value));
        let advance = |part: usize| like.column(bins.iter().map(|bin| bin.advance[part]));
        Self {
            analysis: Analysis::new(like, &transform.window, *hop),
            synthesis: Synthesis::new(like, &transform.synthesis, *hop),
            basis: by_bin(|bin| bin.basis).permute(&[1, 0]),
            spread: by_bin(|bin| bin.spread),
            inverse_sum: per_band(|band| band.inverse_sum),
            scale: per_band(|band| band.scale),
            shift: per_band(|band| band.shift),
            advance: Complex { re: advance(0), im: advance(1) },
            transform,
        }
    }

    /// From a mel as the recipe gives it.
    pub fn condition(&self, log_mel: &Tensor<B>) -> Conditioning<B> {
        let Transform { offset, least, most, .. } = self.transform;
        let mel = ((log_mel * &self.scale + &self.shift).exp() - offset).clamp(least, most);
        let mut magnitude = self.spread(&(&mel * &self.inverse_sum));
        for _ in 0..ENVELOPE_ROUNDS {
            magnitude = &magnitude * self.gain(&magnitude, &mel);
        }
        Conditioning { mel, envelope: magnitude + ENVELOPE_FLOOR }
    }

    fn spread(&self, mel: &Tensor<B>) -> Tensor<B> {
        let spread = self.spread.matmul(mel);
        if self.transform.squared { spread.sqrt() } else { spread }
    }

    fn gain(&self, magnitude: &Tensor<B>, mel: &Tensor<B>) -> Tensor<B> {
        let energy = if self.transform.squared { &(magnitude * magnitude) } else { magnitude };
        self.spread(&(mel / (self.basis.matmul(energy) + self.transform.gain_epsilon)))
    }

    /// Scales each bin toward the wanted mel, and keeps its phase.
    pub fn project(&self, spectrum: &Complex<B>, mel: &Tensor<B>) -> Complex<B> {
        spectrum.scaled(&self.gain(&spectrum.modulus(MODULUS_EPSILON), mel))
    }

    /// `phases` are the unit vectors to start from.
    pub fn griffin_lim(&self, given: &Conditioning<B>, phases: &Complex<B>, rounds: usize) -> Tensor<B> {
        let project = |spectrum: &Complex<B>| self.project(spectrum, &given.mel);
        let mut spectrum = phases.scaled(&given.envelope);
        let mut last = None;
        for _ in 0..rounds {
            let consistent = self.analysis.of(&self.synthesis.of(&project(&project(&spectrum))));
            let change = last.map_or(consistent.clone(), |last| consistent.minus(&last));
            spectrum = consistent.plus(&change.map(|part| part * MOMENTUM));
            last = Some(consistent);
        }
        self.synthesis.of(&project(&spectrum))
    }

    /// The frame before, turned by the phase that each bin's own frequency gains in a hop.
    pub fn earlier(&self, spectrum: &Complex<B>) -> Complex<B> {
        spectrum.map(|part| part.previous(3)).times(&self.advance)
    }

    pub fn later(&self, spectrum: &Complex<B>) -> Complex<B> {
        spectrum.map(|part| part.next(3)).times_conjugate(&self.advance)
    }
}
