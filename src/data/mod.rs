//! Finding inputs, datasets, and drawing items from them.

mod blur;
mod corpus;
pub mod dataset;
mod export;
mod given_mels;
mod hold_out;
mod ingest;
pub mod inputs;
pub mod mel_file;
mod mel_stats;
mod other_recipes;
mod padded;
mod preprocess;
mod sampler;
mod span;
mod speed;
mod spool;
mod statistics;
mod synthetic;
#[cfg(test)]
mod tests;

pub use blur::Blur;
pub use corpus::Corpus;
pub use export::Export;
pub use given_mels::{mel_files, read_mels};
pub use ingest::{Reading, too_short, usable_ranges};
pub use mel_stats::load_stats;
pub use preprocess::Preprocessing;
pub use sampler::{Sampler, scatter};
pub use span::Span;
pub use spool::SpooledClips;
pub use synthetic::{add_synthetic_items, hold_pauses};
