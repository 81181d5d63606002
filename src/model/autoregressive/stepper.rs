//! A model that advances many independent streams one sample at a time.

use anyhow::Result;

use crate::model::{Layout, Model};

/// The next few frames of every stream. All slices are stream-major.
#[derive(Clone, Copy)]
pub struct Chunk<'a> {
    pub frames: usize,
    /// `[streams, frames + 1 + 2 × CONTEXT, mels]`, not yet normalized.
    pub mel: &'a [f32],
    /// `[streams, frames × hop]`, uniform in `[0, 1)`. Each sample is the first class whose cumulative probability
    /// exceeds its draw.
    pub draws: &'a [f32],
    /// Logits are divided by this, which is above 0.
    pub temperature: f32,
    /// Classes less likely than this share of the likeliest one, after the temperature, are never drawn.
    pub tail_cut: f32,
    /// `[streams, frames × hop]` true classes, to feed back in place of the sampled ones.
    pub forced: Option<&'a [u32]>,
}

pub trait Stepper: Send {
    /// How many streams keep this device busy without slowing each one much.
    fn preferred_streams(&self) -> usize;

    /// Starts `streams` streams afresh: no history, and silence as the previous sample.
    fn reset(&mut self, streams: usize) -> Result<()>;

    /// Continues every stream and returns the sampled classes, `[streams, frames × hop]`.
    /// `logits` is overwritten with `[streams, frames × hop, classes]`, before the temperature.
    fn generate(&mut self, chunk: Chunk, logits: Option<&mut Vec<f32>>) -> Result<Vec<u32>>;
}

/// A model's tensors by name, from which a fused stepper packs its weights.
pub struct Tensors<'a> {
    pub layout: Layout,
    pub weights: &'a [f32],
}

impl<'a> Tensors<'a> {
    pub fn of(model: &'a Model) -> Self {
        Self { layout: model.spec.layout(), weights: &model.weights }
    }
}
