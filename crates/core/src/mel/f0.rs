//! The pitch that a caller gives with a mel: hertz for each frame, or 0 to leave a frame's to the model.

use anyhow::Result;

use crate::error::{failure, usage};

/// Wider than any voice, and above the logarithms and standard scores that toolkits also store.
const LOWEST_HERTZ: f32 = 20.0;
const HIGHEST_HERTZ: f32 = 4000.0;

/// `name` is what the caller calls the pitch.
pub fn require_source(is_pitched: bool, name: &str) -> Result<()> {
    if is_pitched {
        return Ok(());
    }
    Err(usage(
        format!("{name} was given, but the model has no pitch source"),
        "leave it out, or use a spectral model that was trained with model.source = \"pitch\"",
    ))
}

pub fn check_length(values: usize, frames: usize, name: &str) -> Result<()> {
    if values == frames {
        return Ok(());
    }
    Err(failure(
        format!("{name} has {values} values, but the mel has {frames} frames"),
        "give one value for each frame, at the mel's own hop",
    ))
}

/// Of the pitch for so many `frames`.
pub fn check(f0: &[f32], frames: usize, name: &str) -> Result<()> {
    check_length(f0.len(), frames, name)?;
    let is_sane = |hertz: f32| hertz == 0.0 || (LOWEST_HERTZ..=HIGHEST_HERTZ).contains(&hertz);
    let Some(frame) = f0.iter().position(|&hertz| !is_sane(hertz)) else { return Ok(()) };
    Err(failure(
        format!("{name} is {} at frame {frame}, but must be 0 or from {LOWEST_HERTZ} to {HIGHEST_HERTZ} Hz", f0[frame]),
        "give hertz, not their logarithms or standard scores, and 0 where a frame has no pitch",
    ))
}
