//! What WaveNet and the LSTM share: they predict each sample's mu-law class from those before it, through the same
//! conditioner and head, and differ in the [`Backbone`] between those.

pub mod cpu;
pub mod cpu_stepper;
#[cfg(feature = "cuda")]
pub mod cuda;
#[cfg(feature = "cuda")]
pub mod cuda_stepper;
pub mod encoder;
pub mod extent;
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
