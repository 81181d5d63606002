//! Generating speech and measuring how it sounds.

mod fold;
mod generate;
pub mod griffin_lim;
mod join;
mod likeness;
mod mel_scale;
pub mod quality;
mod score;

pub use generate::{Speaker, speak};
pub use likeness::{Excerpt, Likeness};
pub use mel_scale::ScaleCheck;
pub use score::{Score, Scorer, passages, score};
