//! What a model is, apart from any device.

use crate::config::{AudioConfig, MelConfig, ModelConfig};

/// Everything about a model that training does not change.
#[derive(Clone, Debug, PartialEq)]
pub struct Spec {
    pub model: ModelConfig,
    pub mel: MelConfig,
    pub audio: AudioConfig,
    /// `cond.mean`: each band's mean over the training audio.
    pub mel_mean: Vec<f32>,
    /// `cond.std`, at least 0.1.
    pub mel_std: Vec<f32>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Model {
    pub spec: Spec,
    /// In the order of [`Layout::whole`](super::Layout::whole).
    pub weights: Vec<f32>,
}
