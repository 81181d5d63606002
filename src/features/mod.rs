//! From samples to what a model reads: classes and log-mel columns, computed on the device that uses them.

mod batch;

pub use batch::{Batch, CONTEXT, Features, Item, MelSource};
