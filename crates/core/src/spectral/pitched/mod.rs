//! The spectral model with `source = "pitch"`, which `peer/pitched.py` defines.
//!
//! It reads the pitch off the mel, starts from glottal pulses at that pitch, and offers those pulses to every stage.
//! Each stage looks one frame ahead and no further, and no weight's shape depends on the recipe, so one model streams
//! exactly and speaks any FFT size, hop and rate.

mod combs;
pub mod cpu;
mod speaker;
mod transform;
mod windows;

pub use self::combs::Combs;
pub use self::speaker::{Margins, PitchedSpeaker, PitchedWeights, speak_as_streams};
pub use self::transform::{PitchedTransform, Refinement, Voicing};
pub use self::windows::WindowSpeaker;
use super::SpectralConfig;
use super::constants::{FILTER_FRAMES, LOWEST_PITCH, NEARBY_FRAMES, PITCHES_PER_OCTAVE, TURN_MULTIPLIER, TURN_STEPS};
use crate::mel::MelConfig;

fn candidate_hertz(candidate: usize) -> f64 {
    f64::from(LOWEST_PITCH) * (candidate as f64 / PITCHES_PER_OCTAVE as f64).exp2()
}

/// Where in its period the pulse train is before a sequence's first frame, in `TURN_STEPS` parts of a turn.
pub fn first_turn(key: u32) -> u32 {
    key.wrapping_mul(TURN_MULTIPLIER) % TURN_STEPS
}

/// The pitch of equally long items, in the place of what a pass would find.
#[derive(Clone, Debug, Default)]
pub struct GivenPitch {
    /// `[items, frames]`, and 0 where the pass is to find it. A frame with a given pitch is voiced.
    pub hertz: Vec<f32>,
    /// Empty, or what the reference takes itself to have found, since its own bits depend on the count of frames.
    pub found: Vec<f32>,
    /// For each item, in the place of [`first_turn`].
    pub turns: Vec<u32>,
}

/// What the sum of two neighbouring frames' hertz is multiplied by to give the steps between them.
pub fn steps_per_hertz(hop: usize, rate: u32) -> f64 {
    hop as f64 * f64::from(TURN_STEPS / 2) / f64::from(rate)
}

/// The turn at a frame, from that at the frame before. Whole numbers sum to the same turn however a stream is cut, and
/// doubles keep their rounding from drifting.
pub fn next_turn(turn: u32, hertz_before: f32, hertz: f32, steps_per_hertz: f64) -> u32 {
    let steps = ((f64::from(hertz_before) + f64::from(hertz)) * steps_per_hertz).round_ties_even() as u64;
    ((u64::from(turn) + steps) % u64::from(TURN_STEPS)) as u32
}

/// How many frames after a frame its samples depend on: one each for the pitch, its glide and every stage, and those
/// whose windows begin before its samples end.
pub fn lookahead(config: &SpectralConfig, recipe: &MelConfig) -> usize {
    2 + config.stages + recipe.pad.div_ceil(recipe.hop)
}

/// How many frames before a frame its samples depend on, apart from the turn.
pub fn memory(config: &SpectralConfig, recipe: &MelConfig) -> usize {
    let overlapping = recipe.n_fft.div_ceil(recipe.hop) - 1;
    let in_stage = overlapping + 1 + config.blocks * (FILTER_FRAMES - 1);
    NEARBY_FRAMES + (1 + config.rounds) * overlapping + config.stages * in_stage
}
