//! Working out a mel's recipe from the mel and its recording.
//!
//! A band's values are a straight line of the logarithm of its energy, whatever the base, norm, gain or
//! standardisation. So frames and bands are found first, by how straight those lines are, and the lines give the rest.

mod doubt;
mod evidence;
mod guess;
mod levels;
mod search;
mod survey;
#[cfg(test)]
mod tests;

use rayon::prelude::*;

pub use self::doubt::Doubt;
use self::evidence::{Audio, Evidence, mean_difference};
use self::guess::Guess;
use self::levels::SharedLine;
use self::search::{BLUR, first_near_best};
use crate::audio::resample;
use crate::config::{MOST_MELS, MelConfig, RECIPES};
use crate::mel_array::unpadded_frames;
use melwave_core::mel::log_mel;

pub const FEWEST_FRAMES: usize = 24;
/// The search looks no further into a clip.
const SEARCHED_SECONDS: f64 = 20.0;
const SEARCHED_FRAMES: usize = 2000;
/// Toolkits pad differently, which moves the count of frames by this much at most.
pub const TOLERATED_FRAMES: usize = 2;
/// Errors, as shares of a band's deviation: that of single precision, and the most that counts as the same mel.
const ROUNDING: f64 = 2e-5;
const EXACT: f64 = 0.005;
/// A band that leaves more unexplained correlates with the clip's by less than 0.8.
const UNRELATED: f64 = 0.6;
const LEAST_CONTRAST: f64 = 0.75;
/// A prediction may be this much too loud or too quiet. An FFT of twice the length makes 6 dB.
const PREDICTED_DECIBELS: f64 = 4.0;
/// What a filter bank is left at by mistake: torchaudio's default, librosa's, and those of copied configs.
const BANK_RATES: [u32; 4] = [16_000, 22_050, 24_000, 44_100];

/// A mel, `[frames, mels]`, and the recording that it is said to be of.
#[derive(Clone, Copy)]
pub struct Pair<'a> {
    pub mel: &'a [f32],
    pub mels: usize,
    pub samples: &'a [f32],
    pub rate: u32,
}

pub struct Identified {
    /// Named after the built-in recipe that it differs least from.
    pub recipe: MelConfig,
    /// The recording's mel under that recipe.
    pub own: Vec<f32>,
    /// The mean absolute difference between the two mels.
    pub error: f64,
    pub is_exact: bool,
    /// Whether the mel is smoother than the recipe's.
    pub is_blurred: bool,
    /// Why the recipe may not be the mel's own, though none fits better.
    pub doubt: Option<Doubt>,
}

impl Pair<'_> {
    fn seconds(&self) -> f64 {
        self.samples.len() as f64 / f64::from(self.rate)
    }

    /// Without the frames of zeros that pad a batch.
    fn frames(&self) -> usize {
        unpadded_frames(self.mel, self.mels).unwrap_or(0)
    }

    fn frames_under(&self, recipe: &MelConfig) -> usize {
        recipe.columns((self.seconds() * f64::from(recipe.rate)).round() as usize)
    }

    /// Calls `work` with the sampled and the whole evidence, unless there is too little to tell anything from.
    fn examine<T>(&self, work: impl FnOnce(&Evidence, &Evidence) -> Option<T>) -> Option<T> {
        let frames = self.frames();
        let all = self.mel.len() / self.mels;
        let hop = self.seconds() / frames as f64;
        if frames < FEWEST_FRAMES || self.mels > MOST_MELS || !(0.0005..0.2).contains(&hop) {
            return None;
        }
        let searched = ((SEARCHED_SECONDS / self.seconds() * all as f64) as usize).min(SEARCHED_FRAMES).min(frames);
        let samples = ((searched + 32) as f64 * hop * f64::from(self.rate)) as usize;
        let audio = Audio::new(&self.samples[..samples.min(self.samples.len())], self.rate);
        let mel = &self.mel[..frames * self.mels];
        let whole = Evidence::whole(&audio, mel, self.mels, searched);
        let sampled = Evidence::sampled(&audio, mel, self.mels, searched);
        (whole.spread > 0.0).then(|| work(&sampled, &whole))?
    }

    /// How far the mel is from `recipe`'s when a prediction's smoothing and level are allowed for, as a share of a band's deviation.
    pub fn distance(&self, recipe: &MelConfig) -> Option<f64> {
        self.examine(|sampled, whole| {
            Some(whole.passband_error(&smoothed(sampled, Guess::new(recipe.clone())), PREDICTED_DECIBELS))
        })
    }

    /// None if nothing fits. Among recipes that fit about equally, `expected` comes first, and then the built-in ones.
    pub fn identify(&self, expected: &MelConfig) -> Option<Identified> {
        let found = self.identify_as_labelled(expected)?;
        if found.doubt.is_none() {
            return Some(found);
        }
        let mut others = BANK_RATES.into_iter().filter(|&bank_rate| bank_rate != self.rate);
        others.find_map(|bank_rate| self.identify_with_bank(bank_rate, expected)).or(Some(found))
    }

    /// A filter bank for another rate makes the ordinary mel of the same samples, played at that rate.
    fn identify_with_bank(&self, bank_rate: u32, expected: &MelConfig) -> Option<Identified> {
        let found = Pair { rate: bank_rate, ..*self }.identify_as_labelled(expected)?;
        let is_certain = found.is_exact && found.doubt.is_none() && found.recipe.rate == bank_rate;
        let recipe = MelConfig { rate: self.rate, bank_rate, ..found.recipe.clone() };
        is_certain.then(|| Identified { recipe: named_after_nearest(recipe), ..found })
    }

    /// The search looks only at filter banks that were made for their recipe's rate.
    fn identify_as_labelled(&self, expected: &MelConfig) -> Option<Identified> {
        let counts = self.frames().saturating_sub(TOLERATED_FRAMES)..=self.mel.len() / self.mels + TOLERATED_FRAMES;
        let known = [expected.clone()].into_iter().chain(RECIPES.into_iter().filter_map(MelConfig::named));
        let known = known.filter(|recipe| recipe.mels == self.mels && counts.contains(&self.frames_under(recipe)));
        let known: Vec<Guess> = known.map(Guess::new).collect();
        self.examine(|sampled, whole| {
            let exact = known.par_iter().find_first(|guess| whole.error(guess) < ROUNDING).cloned();
            let guess = exact.or_else(|| self.search(sampled, whole, &known, expected.rate))?;
            let mut recipe = guess.recipe().filter(|_| SharedLine::new(whole, &guess).residual < UNRELATED)?;
            let with_last = self.frames_under(&MelConfig { drop_last_frame: false, ..recipe.clone() });
            recipe.drop_last_frame = with_last == self.mel.len() / self.mels + 1;
            let recipe = named_after_nearest(recipe);
            let own = log_mel(&resample(self.samples, self.rate, recipe.rate), &recipe);
            let error = mean_difference(&own, &self.mel[..self.frames() * self.mels]);
            let is_exact = error < EXACT * whole.spread;
            let doubt = doubt(sampled, whole, &guess, &known, expected.rate);
            Some(Identified { recipe, own, error, is_exact, is_blurred: guess.is_blurred(), doubt })
        })
    }

    fn search(&self, sampled: &Evidence, whole: &Evidence, known: &[Guess], expected_rate: u32) -> Option<Guess> {
        // Frames of zeros are padding, or silence under a recipe whose floor has the value 0.
        let mut counts = vec![self.frames(), self.mel.len() / self.mels];
        counts.dedup_by(|all, unpadded| *all <= *unpadded + TOLERATED_FRAMES);
        let rough = |&frames: &usize| {
            sampled.roughly(survey::band_edges(sampled, &survey::timing(whole, frames, self.seconds())))
        };
        let rough = counts.iter().map(rough).min_by(|a, b| a.misfit.total_cmp(&b.misfit))?.guess;
        let is_related = SharedLine::new(sampled, &rough).residual < UNRELATED + 0.1;
        let found = if is_related { sampled.exactly(&rough, expected_rate) } else { Vec::new() };
        let with_levels = |plain: &Guess| {
            let levelled = whole.with_levels(plain);
            // A mild pre-emphasis nearly passes for another norm and a gain.
            let has_gain = levelled.mel.shift != 0.0 && whole.error(&levelled) > ROUNDING;
            let emphasised =
                (has_gain || !levelled.mel.stats.is_empty()).then(|| whole.with_preemphasis(sampled, plain));
            [levelled].into_iter().chain(emphasised.flatten())
        };
        let mut found: Vec<Guess> = found.par_iter().flat_map_iter(with_levels).collect();
        // An offset far above every energy would make a straight line of the logarithm, and so fit a mel that has none.
        let is_logarithmic = |mel: &MelConfig| {
            let energy = |(at, &value): (usize, &f32)| f64::from(mel.energy(at % mel.mels, value));
            whole.given.iter().enumerate().map(energy).any(|energy| energy > mel.offset)
        };
        found.retain(|guess| guess.recipe().is_some_and(|recipe| is_logarithmic(&recipe)));
        // Rates that fit equally differ by a gain, so a shift that is not round tells against a guess.
        let cost = |guess: &Guess| {
            let is_odd = !guess.mel.stats.is_empty() || (20.0 * guess.mel.shift).fract() != 0.0;
            let is_resampled = guess.mel.rate != self.rate;
            (whole.error(guess) + ROUNDING) * if is_odd { 1.3 } else { 1.0 } * if is_resampled { 1.05 } else { 1.0 }
        };
        let found = (!found.is_empty()).then(|| first_near_best(found, cost, 1.0, 0.0));

        let known: Vec<Guess> = known.par_iter().map(|guess| smoothed(sampled, guess.clone())).collect();
        let plain = known.iter().filter(|guess| guess.mel.stats.is_empty() && guess.mel.dynamic_range == 0.0);
        let standardised = plain.map(|guess| whole.standardised(&Guess { contrast: 1.0, ..guess.clone() }));
        let needs_stats = found.as_ref().is_some_and(|found| !found.mel.stats.is_empty());
        let standardised: Vec<Guess> = standardised.filter(|guess| needs_stats && guess.recipe().is_some()).collect();
        // Unless the mel is reproduced in full, its top bands may be another resampler's.
        let is_exact = found.as_ref().is_some_and(|found| whole.error(found) < EXACT);
        let error = |guess: &Guess| if is_exact { whole.error(guess) } else { whole.passband_error(guess, 0.0) };
        let best_of =
            |options: Vec<Guess>| (!options.is_empty()).then(|| first_near_best(options, error, 1.01, ROUNDING));
        let options: Vec<Guess> = [best_of(known), best_of(standardised)].into_iter().flatten().collect();
        // No model of smoothing is right, and free settings can take up some of what it leaves.
        let (ratio, slack) =
            if options.first().is_some_and(Guess::is_blurred) { (1.2, 0.01) } else { (1.05, ROUNDING) };
        let options: Vec<Guess> = options.into_iter().chain(found).filter(|guess| error(guess) < UNRELATED).collect();
        (!options.is_empty()).then(|| first_near_best(options, error, ratio, slack))
    }
}

fn named_after_nearest(recipe: MelConfig) -> MelConfig {
    let named = RECIPES.into_iter().filter_map(MelConfig::named);
    let nearest = named.min_by_key(|named| named.differences(&recipe).len()).expect("there are named recipes");
    MelConfig { recipe: nearest.recipe, ..recipe }
}

/// A `known` recipe stands unless the search has beaten it. Settings that were fitted have to show more.
fn doubt(sampled: &Evidence, whole: &Evidence, best: &Guess, known: &[Guess], expected_rate: u32) -> Option<Doubt> {
    let is_known = |mel: &MelConfig| known.iter().any(|known| known.mel.differences(mel).is_empty());
    let recipe = best.recipe()?;
    if is_known(&recipe) {
        None
    } else if !best.is_blurred() && !whole.leaves_only_noise(best) {
        Some(Doubt::MissingStep)
    } else if whole.passband_error(best, 0.0) < EXACT || is_known(&MelConfig { stats: Vec::new(), ..recipe }) {
        None
    } else {
        sampled.rival(best, expected_rate).map(|rival| Doubt::Rival(rival.into()))
    }
}

/// With the blur and the loss of contrast that bring it nearest to the mel.
fn smoothed(sampled: &Evidence, guess: Guess) -> Guess {
    let blurred = sampled.descend(guess.clone(), &BLUR, 1.0, 0.03).guess;
    if !blurred.is_blurred() {
        return guess;
    }
    let slope = SharedLine::new(sampled, &blurred).slope;
    Guess { contrast: if (LEAST_CONTRAST..0.98).contains(&slope) { slope } else { 1.0 }, ..blurred }
}
