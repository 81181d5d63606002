//! Tests that drive the real binary.

mod devices;
mod eval;
mod export;
mod fine_tune;
mod formats;
mod inspect;
mod mels;
mod memory;
mod pitched;
mod preprocess;
mod ranks;
mod resume;
mod run_folder;
mod runs;
mod scene;
mod spectral;
mod support;
mod synth;
mod train;
mod universal;
mod usage;
#[cfg(windows)]
mod windows;
