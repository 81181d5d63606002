//! The spectral model's sizes and tensors, and the recipes that it can speak.

use std::fmt;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::Octave;
use super::constants::{FILTER_BANDS, FILTER_FRAMES, PER_BIN, PITCHED_PER_BIN, TRAITS};
use crate::error::{refusal, usage, within};
use crate::layout::Layout;
use crate::mel::MelConfig;

/// The largest FFT whose bins the octaves of the pitch source cover.
const LARGEST_PITCHED_FFT: usize = 2048;

/// What the phases start from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Source {
    /// Noise.
    #[default]
    None,
    /// Glottal pulses at the pitch that the mel shows; see [`pitched`](super::pitched).
    Pitch,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SpectralConfig {
    #[serde(default)]
    pub source: Source,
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

const fn usual_rumble_gain() -> f64 {
    1.0
}

const fn usual_pulse_weight() -> f64 {
    0.5
}

impl SpectralConfig {
    pub const FURTHER_KEYS: [&str; 5] = ["source", "treble_db", "rumble_gain", "pulse_weight", "pulse_coupling"];

    /// With the usual values of the further keys.
    pub const fn new(rounds: usize, stages: usize, blocks: usize, width: usize) -> Self {
        let rumble_gain = usual_rumble_gain();
        let pulse_weight = usual_pulse_weight();
        let source = Source::None;
        Self { source, rounds, stages, blocks, width, treble_db: 0.0, rumble_gain, pulse_weight, pulse_coupling: 0.0 }
    }

    pub const fn pitched(rounds: usize, stages: usize, blocks: usize, width: usize) -> Self {
        Self { source: Source::Pitch, ..Self::new(rounds, stages, blocks, width) }
    }

    pub fn is_pitched(&self) -> bool {
        self.source == Source::Pitch
    }

    /// The numbers that a stage reads, and writes, for one bin.
    pub fn per_bin(&self) -> usize {
        if self.is_pitched() { PITCHED_PER_BIN } else { PER_BIN }
    }

    /// With the pitch source the loss's windows follow the rate, and are so many times their usual size.
    pub fn loss_scale(&self, rate: u32) -> usize {
        if self.is_pitched() && rate > 32_000 { 2 } else { 1 }
    }

    /// The size of the STFT that counts most in the loss. The longest has twice that.
    pub fn loss_window(&self, n_fft: usize, rate: u32) -> usize {
        if self.is_pitched() { 1024 * self.loss_scale(rate) } else { n_fft }
    }

    /// Those that have weights.
    pub fn octaves(&self, n_fft: usize) -> Vec<Octave> {
        if self.is_pitched() { Octave::covering(LARGEST_PITCHED_FFT / 2) } else { Octave::all(n_fft) }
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
        if self.is_pitched() {
            if *self != Self::pitched(self.rounds, self.stages, self.blocks, self.width) {
                let cause =
                    "model.treble_db, rumble_gain, pulse_weight and pulse_coupling mean nothing to the pitch source";
                return Err(usage(cause, "leave them out, or set model.source to \"none\""));
            }
            require(n_fft <= LARGEST_PITCHED_FFT, "mel.n_fft", n_fft, &format!("at most {LARGEST_PITCHED_FFT}"))?;
        }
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
        self.is_pitched() || (own.n_fft == recipe.n_fft && own.hop == recipe.hop)
    }

    /// The tensors of a contiguous group of stages.
    pub fn layout(&self, n_fft: usize, stages: std::ops::Range<usize>) -> Layout {
        let mut layout = Layout::empty(stages.clone(), self.stages);
        let width = self.width;
        let octaves = self.octaves(n_fft);
        let sides = || octaves.iter().map(|octave| octave.bins * self.per_bin()).enumerate();
        if layout.is_first {
            layout.push("band", &[octaves.iter().map(|octave| octave.bands).sum(), width]);
            if self.is_pitched() {
                layout.push("traits.weight", &[width, TRAITS]);
            }
        }
        for stage in stages {
            for (octave, side) in sides() {
                layout.push_linear(&format!("stages.{stage}.read.{octave}"), width, side);
            }
            for block in (0..self.blocks).map(|block| format!("stages.{stage}.blocks.{block}")) {
                layout.push(&format!("{block}.conv.weight"), &[width, 1, FILTER_FRAMES, FILTER_BANDS]);
                layout.push_linear(&format!("{block}.up"), 4 * width, width);
                layout.push(&format!("{block}.down.weight"), &[width, 2 * width]);
            }
            for (octave, side) in sides() {
                layout.push_linear(&format!("stages.{stage}.write.{octave}"), side, width);
            }
        }
        layout
    }
}

impl fmt::Display for SpectralConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { rounds, stages, blocks, width, treble_db, .. } = self;
        write!(f, "spectral: rounds {rounds}, stages {stages}, blocks {blocks}, width {width}, ")?;
        if self.is_pitched() { write!(f, "pitch source") } else { write!(f, "treble {treble_db} dB") }
    }
}
