//! From a mel to its envelope, and the Griffin-Lim rounds that give the network its start.

use melwave_core::spectral::constants::{ENVELOPE_FLOOR, ENVELOPE_ROUNDS, LEVEL_NATS, MODULUS_EPSILON, MOMENTUM};
use melwave_core::spectral::{Bin, MelBand, Octave, Plan, Transform};

use super::fourier::{Analysis, Synthesis};
use super::source::{PitchSource, Pulses, Track};
use crate::config::MelConfig;
use crate::model::tensor::{Backend, Complex, Fill, Tensor};

/// A recipe's [`Transform`] as tensors, which stay where they are made.
pub struct Spectra<B> {
    pub transform: Transform,
    pub rate: u32,
    /// Those whose bins the spectrum has.
    pub octaves: Vec<Octave>,
    pub source: Option<PitchSource<B>>,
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
    has_slopes: bool,
}

/// What every stage reads of the mel.
pub struct Conditioning<B> {
    /// Each band's energy.
    pub mel: Tensor<B>,
    /// A smooth magnitude spectrum that has this mel.
    pub envelope: Tensor<B>,
    /// The envelope as a feature.
    pub level: Tensor<B>,
    /// With the pitch source.
    pub pulses: Option<Pulses<B>>,
    /// The first phases, as unit vectors.
    pub noise: Complex<B>,
    /// With `neighbours`, the tanh of the log envelope's rise from the frame before to the next, and from the bin below
    /// to that above. Else empty.
    pub slopes: Vec<Tensor<B>>,
}

impl<B: Backend> Spectra<B> {
    pub fn new(like: &Tensor<B>, plan: &Plan, recipe: &MelConfig) -> Self {
        let transform = plan.transform_of(recipe);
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
        let analysis = Analysis::new(like, &transform.window, *hop);
        let source = plan.config.is_pitched().then(|| PitchSource::new(like, &plan.config, recipe, &analysis));
        Self {
            rate: recipe.rate,
            octaves: plan.octaves_of(recipe.n_fft),
            // The pitch source adds its frames up in several ways, each with a scale of its own.
            synthesis: Synthesis::new(
                like,
                if source.is_some() { &transform.window } else { &transform.synthesis },
                *hop,
            ),
            analysis,
            source,
            basis: by_bin(|bin| bin.basis).permute(&[1, 0]),
            spread: by_bin(|bin| bin.spread),
            inverse_sum: per_band(|band| band.inverse_sum),
            scale: per_band(|band| band.scale),
            shift: per_band(|band| band.shift),
            advance: Complex { re: advance(0), im: advance(1) },
            has_slopes: plan.config.neighbours,
            transform,
        }
    }

    /// Tokens in a frame.
    pub fn bands(&self) -> usize {
        self.octaves.iter().map(|octave| octave.bands).sum()
    }

    /// From a mel as the recipe gives it. With the pitch source, `track` makes a [`Track`] of the hertz that it finds.
    pub fn condition(
        &self,
        log_mel: &Tensor<B>,
        noise: Complex<B>,
        track: impl FnOnce(Tensor<B>) -> Track<B>,
    ) -> Conditioning<B> {
        let Transform { offset, least, most, .. } = self.transform;
        let mel = ((log_mel * &self.scale + &self.shift).exp() - offset).clamp(least, most);
        let means = &mel * &self.inverse_sum;
        let mut magnitude = self.spread(&means);
        for _ in 0..ENVELOPE_ROUNDS {
            magnitude = &magnitude * self.gain(&magnitude, &mel);
        }
        let envelope = magnitude + ENVELOPE_FLOOR;
        let level_scale = self.source.as_ref().map_or(1.0, |source| source.level_scale);
        let level = envelope.log() / LEVEL_NATS + (1.0 + level_scale.ln() / LEVEL_NATS);
        let magnitudes = || if self.transform.squared { means.sqrt() } else { means.clone() };
        let pulses = self.source.as_ref().map(|source| source.pulses([&envelope, &magnitudes()], &noise, track));
        let slope = |axis: usize| {
            let power = &envelope * &envelope;
            let [before, after] = [power.previous_with(axis, Fill::Edge), power.next_with(axis, Fill::Edge)];
            (&after - &before) / (after + before)
        };
        let slopes = if self.has_slopes { vec![slope(3), slope(2)] } else { Vec::new() };
        Conditioning { mel, envelope, level, pulses, noise, slopes }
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

    /// What passes from stage to stage of a `spectrum`: its signal, or with the pitch source its windowed frames.
    pub fn synthesize(&self, spectrum: &Complex<B>) -> Tensor<B> {
        if self.source.is_some() { self.synthesis.frames(spectrum) } else { self.synthesis.of(spectrum) }
    }

    /// The other way. With the pitch source, a frame sees the next one only if it looks `ahead`.
    pub fn analyse(&self, samples: &Tensor<B>, ahead: bool) -> Complex<B> {
        self.source.as_ref().map_or_else(|| self.analysis.of(samples), |source| source.reanalyse(samples, ahead))
    }

    /// The signal of what the last stage has synthesized: `[batch, 1, 1, samples]`.
    pub fn finish(&self, samples: &Tensor<B>) -> Tensor<B> {
        let framing = self.analysis.framing;
        let added = self.source.as_ref().map(|source| framing.overlap_add(samples) * &source.coverage);
        framing.to_samples(added.as_ref().unwrap_or(samples))
    }

    /// `phases` have about unit size.
    pub fn griffin_lim(&self, given: &Conditioning<B>, phases: &Complex<B>, rounds: usize) -> Tensor<B> {
        let project = |spectrum: &Complex<B>| self.project(spectrum, &given.mel);
        let mut spectrum = phases.scaled(&given.envelope);
        let mut last = None;
        for _ in 0..rounds {
            let consistent = self.analyse(&self.synthesize(&project(&project(&spectrum))), false);
            let change = last.map_or(consistent.clone(), |last| consistent.minus(&last));
            spectrum = consistent.plus(&change.map(|part| part * MOMENTUM));
            last = Some(consistent);
        }
        self.synthesize(&project(&spectrum))
    }

    /// The frame before, turned by the phase that each bin's own frequency gains in a hop.
    pub fn earlier(&self, spectrum: &Complex<B>) -> Complex<B> {
        spectrum.map(|part| part.previous(3)).times(&self.advance)
    }

    pub fn later(&self, spectrum: &Complex<B>) -> Complex<B> {
        spectrum.map(|part| part.next(3)).times_conjugate(&self.advance)
    }
}
