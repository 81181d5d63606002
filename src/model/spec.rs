//! What a model is, apart from any device.

use std::ops::Range;

use melwave_core::spectral::SpectralModel;

use crate::architecture::{Dimensions, Geometry, Layout};
use crate::config::{Architecture, AudioConfig, Config, MelConfig, SynthConfig};

/// Everything about a model that training does not change.
#[derive(Clone, Debug, PartialEq)]
pub struct Spec {
    pub model: Architecture,
    pub mel: MelConfig,
    pub audio: AudioConfig,
    pub synth: SynthConfig,
    /// `cond.mean`: each band's mean over the training audio. Empty for a model that reads no mel bands.
    pub mel_mean: Vec<f32>,
    /// `cond.std`, at least 0.1.
    pub mel_std: Vec<f32>,
}

impl Spec {
    pub fn new(config: &Config, statistics: (Vec<f32>, Vec<f32>)) -> Self {
        let (mel_mean, mel_std) = if config.model.reads_mel_bands() { statistics } else { Default::default() };
        let Config { model, mel, audio, synth, .. } = config.clone();
        Self { model, mel, audio, synth, mel_mean, mel_std }
    }

    pub fn baseline_loss(&self) -> Option<f64> {
        self.model.baseline_loss(self.dimensions())
    }

    /// Each band's mean and deviation over the training audio, if this kind keeps them.
    pub fn statistics(&self) -> Option<(&[f32], &[f32])> {
        (!self.mel_mean.is_empty()).then_some((&self.mel_mean, &self.mel_std))
    }

    pub fn dimensions(&self) -> Dimensions {
        Dimensions::of(&self.mel, &self.audio)
    }

    pub fn geometry(&self) -> Geometry {
        self.model.geometry(self.dimensions())
    }

    /// The tensors of the whole model.
    pub fn layout(&self) -> Layout {
        self.layout_of(0..self.model.layers())
    }

    pub fn layout_of(&self, layers: Range<usize>) -> Layout {
        self.model.layout(self.dimensions(), layers)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Model {
    pub spec: Spec,
    /// In the order of [`Spec::layout`].
    pub weights: Vec<f32>,
}

impl From<SpectralModel> for Model {
    fn from(SpectralModel { config, recipe, weights }: SpectralModel) -> Self {
        let spec = Spec {
            model: Architecture::Spectral(config),
            mel: recipe,
            audio: AudioConfig::default(),
            synth: SynthConfig::default(),
            mel_mean: Vec::new(),
            mel_std: Vec::new(),
        };
        Self { spec, weights }
    }
}
