//! Phrases that several explanations share.

use serde_json::{Value, json};

use super::Row;
use crate::config::MelConfig;
use crate::report::visual::{Picture, histogram};
use crate::wording::counted;

pub fn duration(seconds: f64) -> String {
    match seconds {
        ..1.0 => format!("{seconds:.3} s"),
        ..120.0 => format!("{seconds:.1} s"),
        ..3_600.0 => format!("{:.1} min", seconds / 60.0),
        _ => format!("{:.2} hours", seconds / 3_600.0),
    }
}

pub fn recipe_row(mel: &MelConfig) -> Row {
    let MelConfig { recipe, rate, n_fft, hop, mels, .. } = mel;
    let [fmin, fmax] = [mel.fmin, mel.fmax].map(|edge| (10.0 * mel.heard_hertz(edge)).round() / 10.0);
    let changes = MelConfig::named(recipe).map(|named| mel.differences(&named)).filter(|changes| !changes.is_empty());
    let changes = changes.map(|changes| format!("; changed: {}", changes.join("; "))).unwrap_or_default();
    ("recipe", format!("{recipe}: {rate} Hz, n_fft {n_fft}, hop {hop}, {mels} mels from {fmin} to {fmax} Hz{changes}"))
}

/// The clips' lengths in seconds, from the shortest to the longest.
pub struct Lengths(Vec<f64>);

impl Lengths {
    pub fn new(seconds: impl Iterator<Item = f64>) -> Self {
        let mut seconds: Vec<f64> = seconds.collect();
        seconds.sort_by(f64::total_cmp);
        Self(seconds)
    }

    fn total(&self) -> f64 {
        self.0.iter().fold(0.0, |total, seconds| total + seconds)
    }

    fn spread(&self) -> Option<[f64; 3]> {
        Some([*self.0.first()?, self.0[self.0.len() / 2], *self.0.last()?])
    }

    pub fn json(&self, kind: &str) -> Value {
        let lengths =
            self.spread().map(|[least, median, most]| json!({ "shortest": least, "median": median, "longest": most }));
        json!({ "kind": kind, "clips": self.0.len(), "seconds": self.total(), "lengths": lengths })
    }

    pub fn rows(&self) -> Vec<Row> {
        let spread = self.spread().map(|spread| spread.map(duration));
        let spread = spread.map(|[least, median, most]| ("lengths", format!("{least} to {most}, median {median}")));
        let total = ("audio", format!("{}, {}", counted(self.0.len(), "clip"), duration(self.total())));
        [total].into_iter().chain(spread).collect()
    }

    pub fn picture(&self, title: &str) -> Picture {
        histogram(title, ["clip length (s)", "clips"], &self.0)
    }
}
