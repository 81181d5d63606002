//! What a model is, apart from any device.

use crate::config::{AudioConfig, Config, MelConfig, ModelConfig, SynthConfig};

/// Everything about a model that training does not change.
#[derive(Clone, Debug, PartialEq)]
pub struct Spec {
    pub model: ModelConfig,
    pub mel: MelConfig,
    pub audio: AudioConfig,
    pub synth: SynthConfig,
    /// `cond.mean`: each band's mean over the training audio.
    pub mel_mean: Vec<f32>,
    /// `cond.std`, at least 0.1.
    pub mel_std: Vec<f32>,
}

impl Spec {
    pub fn new(config: &Config, (mel_mean, mel_std): (Vec<f32>, Vec<f32>)) -> Self {
        let Config { model, mel, audio, synth, .. } = config.clone();
        Self { model, mel, audio, synth, mel_mean, mel_std }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Model {
    pub spec: Spec,
    /// In the order of [`Layout::whole`](super::Layout::whole).
    pub weights: Vec<f32>,
}
