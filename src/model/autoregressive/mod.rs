//! What WaveNet and the LSTM share: they predict each sample's mu-law class from those before it, through the same
//! conditioner and head, and differ in the [`Backbone`] between those.

pub mod cpu;
pub mod cpu_stepper;
#[cfg(feature = "cuda")]
pub mod cuda;
#[cfg(feature = "cuda")]
pub mod cuda_stepper;
pub mod encoder;
mod fold;
pub mod forms;
pub mod generate;
mod join;
mod noise;
pub mod projection;
pub mod reference;
mod stepper;

pub use self::forms::Backbone;
pub use self::stepper::{Chunk, Stepper};
use super::{Features, Spec};
use crate::architecture::{Architecture, CONTEXT};
use crate::features::Item;

pub fn backbone(spec: &Spec) -> &dyn Backbone {
    match &spec.model {
        Architecture::Wavenet(shape) => shape,
        Architecture::Lstm(shape) => shape,
        Architecture::Spectral(_) => unreachable!("the spectral model is not autoregressive"),
    }
}

impl Item {
    /// The conditioner gives one vector for each frame edge.
    pub fn edges(&self) -> usize {
        self.frames + 1
    }

    pub fn columns(&self) -> usize {
        self.edges() + 2 * CONTEXT
    }
}

impl Features {
    pub fn rows(&self) -> usize {
        self.targets.len()
    }

    pub fn edges(&self) -> usize {
        self.items.iter().map(Item::edges).sum()
    }
}

/// The sizes of one micro-batch that a group's memory grows with, for each form's `Network::bytes`.
#[derive(Clone, Copy)]
pub struct Extent {
    pub rows: usize,
    pub edges: usize,
    /// Micro-batches whose activations are held at once.
    pub lanes: usize,
    pub training: bool,
}

impl Extent {
    pub fn new(items: usize, frames: usize, hop: usize, lanes: usize) -> Self {
        Self { rows: items * frames * hop, edges: items * (frames + 1), lanes: lanes.max(1), training: lanes > 0 }
    }

    pub fn if_training(self, count: usize) -> usize {
        if self.training { count } else { 0 }
    }

    /// The bytes of the caller's buffers: the rows' losses, and `values` and their gradient for each neighbouring group.
    pub fn boundary_bytes(self, values: usize, is_first: bool, is_last: bool) -> usize {
        let neighbours = usize::from(!is_first) + usize::from(!is_last);
        size_of::<f32>() * (self.lanes * self.rows + neighbours * (self.lanes + 1) * values)
    }

    /// The same on a CPU, where a copy of each is also in transit between the two groups that share it.
    pub fn host_boundary_bytes(self, values: usize, is_first: bool, is_last: bool) -> usize {
        self.boundary_bytes(values + values / 2, is_first, is_last)
    }
}
