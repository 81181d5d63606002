//! The spectral model's sizes and tensors, and the recipes that it can speak.

use std::fmt;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::Octave;
use super::constants::{BANDS, FILTER_BANDS, FILTER_FRAMES, PER_BIN};
use crate::error::{refusal, usage, within};
use crate::layout::Layout;
use crate::mel::MelConfig;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SpectralConfig {
    /// Of Griffin-Lim, before the network.
    pub rounds: usize,
    pub stages: usize,
    /// In each stage.
    pub blocks: usize,
    pub width: usize,
    /// The gain, in finished speech, of the frequencies above the mel's last band.
    #[serde(default)]
    pub treble_db: f64,
    /// What each projection onto the mel leaves of the bins that are too low to hear.
    #[serde(default = "usual_rumble_gain")]
    pub rumble_gain: f64,
    /// Of the loss's pulse term.
    #[serde(default = "usual_pulse_weight")]
    pub pulse_weight: f64,
    /// How much that term asks that the pulses of all bands fall together.
    #[serde(default)]
    pub pulse_coupling: f64,
}

fn usual_rumble_gain() -> f64 {
    1.0
}

fn usual_pulse_weight() -> f64 {
    0.5
}

impl SpectralConfig {
    pub const FURTHER_KEYS: [&str; 4] = ["treble_db", "rumble_gain", "pulse_weight", "pulse_coupling"];

    /// With the usual values of the further keys.
    pub fn new(rounds: usize, stages: usize, blocks: usize, width: usize) -> Self {
        let rumble_gain = usual_rumble_gain();
        let pulse_weight = usual_pulse_weight();
        Self { rounds, stages, blocks, width, treble_db: 0.0, rumble_gain, pulse_weight, pulse_coupling: 0.0 }
    }

    /// Also refuses a `recipe` that the model cannot speak.
    pub fn validate(&self, recipe: &MelConfig) -> Result<()> {
        let MelConfig { n_fft, win, hop, pad, .. } = *recipe;
        within("model.rounds", self.rounds, 0..=256)?;
        within("model.stages", self.stages, 1..=64)?;
        within("model.blocks", self.blocks, 1..=16)?;
        within("model.width", self.width, 1..=1024)?;
        within("model.treble_db", self.treble_db, -12.0..=12.0)?;
        within("model.rumble_gain", self.rumble_gain, 0.1..=1.0)?;
        within("model.pulse_weight", self.pulse_weight, 0.0..=100.0)?;
        within("model.pulse_coupling", self.pulse_coupling, 0.0..=100.0)?;
        let require = |holds: bool, key: &str, value: usize, rule: &str| {
            if holds { Ok(()) } else { Err(refusal(key, value, &format!("{rule} for a spectral model"))) }
        };
        require(n_fft.is_multiple_of(16), "mel.n_fft", n_fft, "a multiple of 16")?;
        // Windows must overlap to be added up again, but fade within the margins.
        require(2 * hop <= win, "mel.hop", hop, &format!("at most {}, half of mel.win,", win / 2))?;
        require(hop >= 32 && 8 * hop >= n_fft, "mel.hop", hop, "at least 32 and an eighth of mel.n_fft")?;
        require(pad <= n_fft, "mel.pad", pad, &format!("at most {n_fft} (mel.n_fft)"))
    }

    /// Refuses a `recipe` that weights trained under `own` cannot speak.
    pub fn require_fit(&self, own: &MelConfig, recipe: &MelConfig) -> Result<()> {
        recipe.validate()?;
        if !self.fits(own, recipe) {
            let [own, given] =
                [own, recipe].map(|recipe| format!("an FFT of {} and a hop of {}", recipe.n_fft, recipe.hop));
            return Err(usage(
                format!("the model speaks mels with {own}, not {given}"),
                "use a model that was trained for them",
            ));
        }
        self.validate(recipe)
    }

    /// Whether the frames of `recipe` are those that weights trained under `own` need.
    pub fn fits(&self, own: &MelConfig, recipe: &MelConfig) -> bool {
        own.n_fft == recipe.n_fft && own.hop == recipe.hop
    }

    /// The tensors of a contiguous group of stages.
    pub fn layout(&self, n_fft: usize, stages: std::ops::Range<usize>) -> Layout {
        let mut layout = Layout::empty(stages.clone(), self.stages);
        let width = self.width;
        let sides = Octave::all(n_fft).map(|octave| octave.bins * PER_BIN);
        if layout.is_first {
            layout.push("band", &[BANDS, width]);
        }
        for stage in stages {
            for (octave, side) in sides.into_iter().enumerate() {
                layout.push_linear(&format!("stages.{stage}.read.{octave}"), width, side);
            }
            for block in (0..self.blocks).map(|block| format!("stages.{stage}.blocks.{block}")) {
                layout.push(&format!("{block}.conv.weight"), &[width, 1, FILTER_FRAMES, FILTER_BANDS]);
                layout.push_linear(&format!("{block}.up"), 4 * width, width);
                layout.push(&format!("{block}.down.weight"), &[width, 2 * width]);
            }
            for (octave, side) in sides.into_iter().enumerate() {
                layout.push_linear(&format!("stages.{stage}.write.{octave}"), side, width);
            }
        }
        layout
    }
}

impl fmt::Display for SpectralConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { rounds, stages, blocks, width, treble_db, .. } = self;
        write!(f, "spectral: rounds {rounds}, stages {stages}, blocks {blocks}, width {width}, treble {treble_db} dB")
    }
}
