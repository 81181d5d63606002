//! From samples to what a model reads: classes and log-mel columns, computed on the device that uses them.

mod analyzer;
mod basis;
mod batch;
mod doubts;
mod extractor;
mod framing;
#[cfg(feature = "cli")]
pub mod identify;
mod lane_spectra;
mod logarithm;
mod mu_law;
mod quantizer;
mod spectrum;
#[cfg(test)]
mod tests;

pub use analyzer::{Analyzer, for_each_chunk, limit_range, log_mel};
pub use basis::{MelBasis, band_centre};
pub use batch::{Batch, Item, MelSource};
pub use doubts::doubts;
pub use extractor::{MelExtractor, SharedExtractor};
pub use framing::{copy_reflected, silence_padding, window};
pub use mu_law::MuLaw;
pub use quantizer::Quantizer;
