//! What the reference, the CPU kernels and the CUDA kernels each implement.

use anyhow::Result;

use super::transform::Transform;
use crate::device::Buffer;
use crate::model::{Given, Wanted};

/// Equally long runs of mel frames. Each is computed as if nothing lay beyond its ends.
#[derive(Clone, Copy)]
pub struct Pieces<'a> {
    /// `[items, frames, mels]` on the device, as the recipe gives it: `Transform::linear` undoes the logarithm.
    pub mel: &'a Buffer<f32>,
    /// For each item, the key of its first frame's phases; see `first_phase`. At least one.
    pub keys: &'a [u32],
    /// In each item, margins included. At least 1, and enough for the loss wherever that is computed.
    pub frames: usize,
    /// 0 for the plan's own, and then those of [`Network::add_recipe`].
    pub recipe: usize,
}

/// One micro-batch on its way through a group of stages.
#[derive(Clone, Copy)]
pub struct MicroBatch<'a> {
    pub pieces: Pieces<'a>,
    /// `[items, Transform::samples(frames)]` on the device: the recording under the frames' windows.
    pub real: &'a Buffer<f32>,
    /// Which workspace keeps the activations until `backward`. Micro-batches in flight together use 0, 1, 2 and so on.
    pub lane: usize,
    /// The objective is this times the sum of the last group's output. `None` when no `backward` follows.
    pub loss_scale: Option<f32>,
}

/// A contiguous group of stages on one device, made from a `Plan`. No call waits for the device.
///
/// Between two groups passes one f32 buffer, and its gradient in the same form, whatever their kernels: the hidden
/// tokens `[items, frames, BANDS, width]`, then the signal `[items, samples]`. Each group computes the envelope itself,
/// and only the first runs Griffin-Lim.
pub trait Network: Send {
    /// Takes the weights, laid out as the plan says, for all calls until the next one.
    fn load_weights(&mut self, weights: &Buffer<f32>) -> Result<()>;

    /// Keeps the tables of a recipe that differs from the plan's only in its bands.
    fn add_recipe(&mut self, transform: Transform) -> Result<()>;

    /// `input` is the previous group's output; the first group has none. `output` is resized and overwritten: by the
    /// last group with `[items]`, each item's loss times the count of its `Loss::scored` samples.
    fn forward(&mut self, batch: MicroBatch, input: Given, output: &mut Buffer<f32>) -> Result<()>;

    /// Follows a `forward` of the same micro-batch, once. Adds to the start of `gradient`.
    /// `later` is the gradient of this group's output, and `earlier` gets that of its input.
    fn backward(&mut self, batch: MicroBatch, later: Given, earlier: Wanted, gradient: &mut Buffer<f32>) -> Result<()>;

    /// Resizes and overwrites `signal` with `[items, Transform::samples(frames)]`. The group has all stages.
    /// Callers keep `items × frames` to a few thousand, and change both freely from call to call.
    fn speak(&mut self, pieces: Pieces, signal: &mut Buffer<f32>) -> Result<()>;

    /// At least the bytes that this network holds at once for such micro-batches, with `lanes` of them awaiting
    /// `backward`. With no lanes it only scores or speaks.
    fn bytes(&self, items: usize, frames: usize, lanes: usize) -> usize;
}
