//! Finding inputs, datasets, and drawing items from them.

mod corpus;
pub mod dataset;
mod export;
mod given_mels;
mod ingest;
pub mod inputs;
pub mod mel_file;
mod preprocess;
mod sampler;
mod span;
mod speed;
mod spool;
mod spooled_mels;
mod statistics;
#[cfg(test)]
mod tests;

pub use corpus::{Clip, Corpus, Loading};
pub use export::Exports;
pub use preprocess::Preprocessing;
pub use sampler::{Sampler, scatter};
pub use span::Span;
pub use spooled_mels::SpooledMels;
