//! The `[train]` section.

use std::collections::HashSet;

use melwave_kernels::random::Random;
use serde::{Deserialize, Serialize};

use super::MelConfig;
use super::random_recipes::{RANDOM, RANDOM_COUNT, random_recipe};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct TrainConfig {
    pub steps: u64,
    pub seed: u64,
    pub batch_size: usize,
    pub segment_frames: usize,
    /// Each device works through its items in this many passes; 0 lets melwave choose.
    pub micro_batches: usize,
    pub learning_rate: f64,
    pub warmup_steps: u64,
    pub weight_decay: f64,
    pub clip_norm: f64,
    pub ema_decay: f64,
    /// Each item is scaled by a random gain within this of `gain_offset_db`.
    pub gain_db: f64,
    pub gain_offset_db: f64,
    /// Half of all items are turned upside down.
    pub flip_polarity: bool,
    /// Each item is played up to this much faster or slower.
    pub speed_percent: f64,
    /// The share of items whose mel is blurred, as a TTS model's is.
    pub mel_blur: f64,
    /// The share of items that are synthetic tones and glides, that are synthetic vowels, and that are noise whose mel
    /// stands still, as in a TTS model's pause.
    pub tones: f64,
    pub vowels: f64,
    pub pauses: f64,
    /// Each step follows one of these recipes, at random. Without any, the run's own. [`RANDOM`] stands for many.
    pub recipes: Vec<String>,
    /// The standard deviation, in classes, of noise added to the model's input but not to its targets.
    pub input_noise: f64,
    pub carry_state: bool,
    pub log_every: u64,
    pub valid_every: u64,
    pub checkpoint_every: u64,
}

impl TrainConfig {
    /// A recipe may be listed several times, to be drawn more often.
    fn distinct_names(&self) -> Vec<&str> {
        let mut seen = HashSet::new();
        self.recipes.iter().map(String::as_str).filter(|&name| seen.insert(name)).collect()
    }

    /// Each that `recipes` stands for, once.
    pub fn distinct_recipes(&self) -> Vec<MelConfig> {
        let of_name = |name: &str| match name {
            RANDOM => (0..RANDOM_COUNT).map(|index| random_recipe(self.seed, index)).collect(),
            _ => Vec::from_iter(MelConfig::named(name)),
        };
        self.distinct_names().into_iter().flat_map(of_name).collect()
    }

    /// Which of `Config::training_recipes` all mels of `step` follow.
    pub fn recipe_of_step(&self, step: u64) -> usize {
        if self.recipes.is_empty() {
            return 0;
        }
        let mut random = Random::new("recipe", &[self.seed, step]);
        let name = &self.recipes[random.below(self.recipes.len())];
        let count = |name: &str| if name == RANDOM { RANDOM_COUNT } else { 1 };
        let before: usize = self.distinct_names().into_iter().take_while(|other| other != name).map(count).sum();
        1 + before + random.below(count(name))
    }
}

impl Default for TrainConfig {
    fn default() -> Self {
        Self {
            steps: 10_000,
            seed: 0,
            batch_size: 8,
            segment_frames: 64,
            micro_batches: 0,
            learning_rate: 3e-3,
            warmup_steps: 100,
            weight_decay: 0.01,
            clip_norm: 1.0,
            ema_decay: 0.999,
            gain_db: 0.0,
            gain_offset_db: 0.0,
            flip_polarity: false,
            speed_percent: 0.0,
            mel_blur: 0.0,
            tones: 0.0,
            vowels: 0.0,
            pauses: 0.0,
            recipes: Vec::new(),
            input_noise: 0.0,
            carry_state: false,
            log_every: 50,
            valid_every: 1000,
            checkpoint_every: 1000,
        }
    }
}
