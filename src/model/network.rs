//! The seam for compute: a contiguous group of layers on one device, which may be the whole model.

use anyhow::{Result, bail};

use super::Features;
use crate::config::MelConfig;
use crate::device::Buffer;
use melwave_kernels::random::Random;

/// One micro-batch on its way through a network.
#[derive(Clone, Copy)]
pub struct Pass<'a> {
    /// At least one item.
    pub features: &'a Features,
    /// Which workspace keeps the activations until `backward`. Micro-batches in flight together use 0, 1, 2 and so on.
    pub lane: usize,
    /// `None` when only scoring: no dropout, and no `backward` follows.
    pub training: Option<Training>,
}

#[derive(Clone, Copy, Debug)]
pub struct Training {
    /// The loss is this times the sum of the last group's output: one over the samples of the global batch.
    pub loss_scale: f32,
    pub seed: u64,
    pub step: u64,
}

impl Training {
    /// Dropout after `layer` zeroes unit `u` at time `t` of the item in `slot` when
    /// `hash32(key, t × hidden + u) < dropout × 2³²`, so masks do not depend on how the batch is split.
    pub fn dropout_key(&self, slot: usize, layer: usize) -> u32 {
        Random::new("dropout", &[self.seed, self.step, slot as u64, layer as u64]).bits() as u32
    }
}

/// What a neighbouring group has sent, if there is one on that side.
pub type Given<'a> = Option<&'a Buffer<f32>>;
/// Resized and overwritten for a neighbouring group, if there is one on that side.
pub type Wanted<'a> = Option<&'a mut Buffer<f32>>;
/// An LSTM's `[items, layers of this group, h then c, hidden]`: read as each item's first state and overwritten with
/// its last. Without it items start from zeros. No gradient flows into it.
pub type CarriedState<'a> = Option<&'a mut Buffer<f32>>;

/// Weights and gradients follow the group's [`Layout`](super::Layout). All buffers are on its device, and no call
/// waits for that.
///
/// Between two groups passes one f32 buffer, and its gradient in the same form, whatever their kernels:
/// - WaveNet: the residual stream `[rows, residual]`, then the skip sum so far `[rows, skip]` without its bias, then
///   the conditioner's hidden layer `[edges, cond]`.
/// - LSTM: the last layer's output after dropout, `[rows, hidden]`.
/// - Spectral: the tokens `[items, frames, bands, width]`, then the signal `[items, samples]`, or with the pitch source
///   the windowed frames `[items, frames, n_fft]`.
pub trait Network: Send {
    /// Takes the weights for all passes until the next call, in whatever form the kernels want them.
    fn load_weights(&mut self, weights: &Buffer<f32>) -> Result<()>;

    /// Lets passes bring mels of another recipe that the weights fit. `Features::recipe` counts these from 1. It comes
    /// before `load_weights`.
    fn add_recipe(&mut self, _recipe: &MelConfig) -> Result<()> {
        bail!("this kind of model reads only its own mel bands")
    }

    /// `input` is the previous group's output; the first has none. `output` is resized and overwritten. The last group
    /// of a WaveNet or an LSTM gives each row's negative log-likelihood. That of a spectral model gives its signal,
    /// unless it was opened with its loss.
    fn forward(&mut self, pass: Pass, input: Given, state: CarriedState, output: &mut Buffer<f32>) -> Result<()>;

    /// Follows a training `forward` of the same pass, once. Adds to the start of `gradient`.
    /// `later` is the gradient of this group's output, and `earlier` gets that of its input.
    fn backward(&mut self, pass: Pass, later: Given, earlier: Wanted, gradient: &mut Buffer<f32>) -> Result<()>;

    /// At least the bytes that this group and its input and output buffers hold at once, with `lanes` micro-batches of
    /// this size awaiting `backward`. With no lanes it only scores.
    fn bytes(&self, items: usize, frames: usize, lanes: usize) -> usize;
}
