//! Generating speech and measuring how it sounds.

pub mod griffin_lim;
pub mod quality;
