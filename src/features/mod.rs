//! From samples to what a model reads: classes and log-mel columns, computed on the device that uses them.

mod batch;
mod extractor;
pub mod identify;
mod mu_law;
mod quantizer;
#[cfg(test)]
mod tests;

pub use batch::{Batch, Item, MelSource};
pub use extractor::{MelExtractor, SharedExtractor};
pub use melwave_core::mel::{
    Analyzer, MelBasis, band_centre, copy_reflected, emphasise, emphasise_and_pad, for_each_chunk, limit_range,
    log_mel, window,
};
pub use mu_law::MuLaw;
pub use quantizer::Quantizer;
