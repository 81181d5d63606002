//! The spectral model's sizes and tensors, and the recipes that it can speak.

use std::fmt;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::Octave;
use super::constants::{FILTER_BANDS, FILTER_FRAMES, NEIGHBOURS_PER_BIN, PER_BIN, PITCHED_PER_BIN, TRAITS};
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
    /// A stage also reads the envelope's slopes, and its taps take the bins below and above in the place of the frame
    /// two back. Only the pitch source has this key and those below, and only it lacks the four above.
    #[serde(default)]
    pub neighbours: bool,
    /// The salience, over a flat envelope's, under which noise takes the place of the pulses. 0 turns it off.
    #[serde(default)]
    pub unvoiced: f64,
    /// The pitch gives way to one nearby whose harmonics leave less than this share of the low bands unexplained.
    #[serde(default)]
    pub refine: f64,
    /// The search for the pitch makes up for a window so short that it blurs a low voice's harmonics.
    #[serde(default)]
    pub short_windows: bool,
    /// What lies under a candidate for the pitch counts against it, so that a formant is not taken for the pitch.
    #[serde(default)]
    pub fundamental: bool,
    /// Of the power in bands: in each frame, and above the mel's top in the whole item.
    #[serde(default)]
    pub band_weight: f64,
    #[serde(default)]
    pub top_weight: f64,
    /// Of the loss's term for each bin's mean level.
    #[serde(default)]
    pub steady_weight: f64,
    /// Of the roughness in the loss's texture term.
    #[serde(default = "usual_roughness_weight")]
    pub roughness_weight: f64,
    /// Too little roughness counts 1 plus this in the loss, and too much counts 1 less this.
    #[serde(default)]
    pub shortfall: f64,
}

const fn usual_roughness_weight() -> f64 {
    1.5
}

const fn usual_rumble_gain() -> f64 {
    1.0
}

const fn usual_pulse_weight() -> f64 {
    0.5
}

impl SpectralConfig {
    /// The keys that every model's file has. It has the further ones only where they are not as usual.
    pub const FIRST_KEYS: [&str; 4] = ["rounds", "stages", "blocks", "width"];

    /// With the usual values of the further keys.
    pub const fn new(rounds: usize, stages: usize, blocks: usize, width: usize) -> Self {
        Self {
            source: Source::None,
            rounds,
            stages,
            blocks,
            width,
            treble_db: 0.0,
            rumble_gain: usual_rumble_gain(),
            pulse_weight: usual_pulse_weight(),
            pulse_coupling: 0.0,
            neighbours: false,
            unvoiced: 0.0,
            refine: 0.0,
            short_windows: false,
            fundamental: false,
            band_weight: 0.0,
            top_weight: 0.0,
            steady_weight: 0.0,
            roughness_weight: usual_roughness_weight(),
            shortfall: 0.0,
        }
    }

    pub const fn pitched(rounds: usize, stages: usize, blocks: usize, width: usize) -> Self {
        Self { source: Source::Pitch, ..Self::new(rounds, stages, blocks, width) }
    }

    pub fn is_pitched(&self) -> bool {
        self.source == Source::Pitch
    }

    /// The numbers that a stage reads, and writes, for one bin.
    pub fn per_bin(&self) -> usize {
        match self.source {
            Source::None => PER_BIN,
            Source::Pitch if self.neighbours => NEIGHBOURS_PER_BIN,
            Source::Pitch => PITCHED_PER_BIN,
        }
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
        within("model.unvoiced", self.unvoiced, 0.0..=1.0)?;
        within("model.refine", self.refine, 0.0..=1.0)?;
        within("model.band_weight", self.band_weight, 0.0..=100.0)?;
        within("model.top_weight", self.top_weight, 0.0..=100.0)?;
        within("model.steady_weight", self.steady_weight, 0.0..=100.0)?;
        within("model.roughness_weight", self.roughness_weight, 0.0..=100.0)?;
        within("model.shortfall", self.shortfall, 0.0..=1.0)?;
        self.refuse_keys_of_the_other_source()?;
        let require = |holds: bool, key: &str, value: usize, rule: &str| {
            if holds { Ok(()) } else { Err(refusal(key, value, &format!("{rule} for a spectral model"))) }
        };
        require(n_fft.is_multiple_of(16), "mel.n_fft", n_fft, "a multiple of 16")?;
        if self.is_pitched() {
            require(n_fft <= LARGEST_PITCHED_FFT, "mel.n_fft", n_fft, &format!("at most {LARGEST_PITCHED_FFT}"))?;
        }
        // Windows must overlap to be added up again, but fade within the margins.
        require(2 * hop <= win, "mel.hop", hop, &format!("at most {}, half of mel.win,", win / 2))?;
        require(hop >= 32 && 8 * hop >= n_fft, "mel.hop", hop, "at least 32 and an eighth of mel.n_fft")?;
        require(pad <= n_fft, "mel.pad", pad, &format!("at most {n_fft} (mel.n_fft)"))
    }

    fn refuse_keys_of_the_other_source(&self) -> Result<()> {
        let Self { treble_db, rumble_gain, pulse_weight, pulse_coupling, .. } = *self;
        let usual = Self { source: self.source, ..Self::new(self.rounds, self.stages, self.blocks, self.width) };
        let without_pitched_keys = Self { treble_db, rumble_gain, pulse_weight, pulse_coupling, ..usual };
        match self.source {
            Source::Pitch if without_pitched_keys != usual => Err(usage(
                "model.treble_db, rumble_gain, pulse_weight and pulse_coupling mean nothing to the pitch source",
                "leave them out, or set model.source to \"none\"",
            )),
            Source::None if without_pitched_keys != *self => Err(usage(
                "model.neighbours, unvoiced, refine, short_windows, fundamental, band_weight, top_weight, \
                 steady_weight, roughness_weight and shortfall need the pitch source",
                "leave them out, or set model.source to \"pitch\"",
            )),
            _ => Ok(()),
        }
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
