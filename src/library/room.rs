//! What the core's [`Room`] has to know of a model file and of a voice.

use std::path::Path;

use melwave_core::room::Footprint;
pub use melwave_core::room::Room;

use crate::architecture::Architecture;
use crate::voice::Voice;

/// A built-in voice has no file, and is smaller than this.
const BUILT_IN_BYTES: usize = 16 << 20;

pub fn model_bytes(file: &Path) -> usize {
    file.metadata().map_or(BUILT_IN_BYTES, |facts| facts.len() as usize)
}

pub fn footprint(voice: &Voice) -> Footprint<'_> {
    let spectral = match voice.model().map(|model| model.spec.model) {
        Some(Architecture::Spectral(shape)) => Some(shape),
        _ => None,
    };
    Footprint { recipe: voice.recipe(), weights: voice.model().map_or(0, |model| model.weights.len()), spectral }
}
