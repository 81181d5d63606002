//! Mel settings that work, and that few would choose knowingly.

use super::MelBasis;
use crate::config::{MelConfig, Overlay};

/// A recipe's `fmax` is out of place at this many times its rate.
const FAR_HIGHER: f64 = 1.4;

/// Warnings about `mel`, which was resolved from `layers`.
pub fn doubts(mel: &MelConfig, layers: &[Overlay]) -> Vec<String> {
    let last = |key: &str| layers.iter().rposition(|layer| layer.keys.contains_key(key));
    let is_outgrown =
        |named: MelConfig| mel.fmax == named.fmax && f64::from(mel.rate) >= FAR_HIGHER * f64::from(named.rate);
    let is_left_over = last("mel.fmax") < last("mel.rate") && MelConfig::named(&mel.recipe).is_some_and(is_outgrown);
    let narrow = is_left_over.then(|| {
        let fmax = mel.fmax;
        let nyquist = mel.rate / 2;
        format!("mel.fmax is still {fmax}, so the mels say nothing of the sound from there to {nyquist} Hz; set it too")
    });
    MelBasis::new(mel).warning().into_iter().chain(narrow).collect()
}
