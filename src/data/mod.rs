//! Finding inputs, datasets, and drawing items from them.

pub mod inputs;
pub mod mel_file;
