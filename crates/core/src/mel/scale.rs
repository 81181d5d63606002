//! Knowing a mel that its recipe cannot have made, and that would be spoken as noise.
//!
//! Level and spread show nothing: a recording may be faint, noisy, gated or one long pause. But its samples lie within
//! ±1, which by Parseval's theorem bounds the bands of each frame, and no band lies under the recipe's floor.

use anyhow::Result;

use super::{MelBasis, MelConfig, Silence, window};
use crate::error::failure;

/// Of a mel's samples past full scale, and of its values under the floor. A TTS model may lose its way for a moment.
const TOLERATED_SHARE: f64 = 0.1;
/// Until a mel has ended, it is taken to last at least this long, so that one wild frame does not end a stream.
const LEAST_SECONDS: f64 = 1.0;
/// The power of a square wave at full scale, and what storing a mel as bf16 may add.
const FULL_POWER: f32 = 1.05;
/// A sound may have this many times the least power that its bands allow. Erring high refuses no recording.
const HEADROOM: f32 = 3.0;
/// At this power nearly every sample passes full scale.
const DEAFENING_POWER: f32 = 1e3;
/// In nats. Predictions undershoot the floor a little, and `coqui-ln`'s lies 7 under the usual one.
const FAR_UNDER_FLOOR: f32 = 8.0;
/// In nats, and far from overflowing.
const LARGEST_ENERGY: f32 = 40.0;
/// Of the search for a frame's least power. On speech, more raise it by under 1%.
const ROUNDS: usize = 4;
/// Under this power, fewer than one sample in a thousand passes full scale, so an estimate does in place of that search.
const FAINT_POWER: f64 = 0.0125;

pub struct ScaleCheck {
    recipe: String,
    bands: Vec<Band>,
    least_power: LeastPower,
    /// The most that `least_power` finds in a recording.
    most_power: f32,
    /// The natural logarithm of an energy that is far under the floor.
    too_low: f32,
    /// What is left of a frame's power one hop later, while its window still covers the samples.
    decay: f32,
    least_frames: usize,
    silence: Silence,
}

struct Band {
    /// With `intercept`, takes a value to the natural logarithm of its energy.
    slope: f32,
    intercept: f32,
    /// The most energy that the recipe gives it without any sound in it.
    silent_energy: f32,
}

/// The least power of a signal whose bands have at least some given energies.
struct LeastPower {
    are_magnitudes: bool,
    /// The squared magnitudes of half a spectrum sum to this, for a signal of power 1.
    parseval: f64,
    /// The products of each band's weights with those of the band below, its own and those of the band above.
    overlaps: Vec<[f64; 3]>,
    /// For each band, the most that all bands together make of one of its bins.
    peak_gains: Vec<f64>,
}

/// What the frames of one mel have shown so far.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Tally {
    /// Silent ones show nothing, and are left out.
    frames: usize,
    /// The frames' shares of values far under the floor, summed.
    under_floor: f64,
    /// The frames' expected shares of samples past full scale, summed.
    past_full_scale: f64,
    /// Without such a frame, even the loudest mel may be that of a clipped recording.
    has_impossible_frame: bool,
    last_power: f32,
}

impl LeastPower {
    fn new(recipe: &MelConfig, rows: &[&[f32]]) -> Self {
        let overlap = |band: usize, other: usize| -> f64 {
            let pairs = rows.get(other).into_iter().flat_map(|row| row.iter().zip(rows[band]));
            pairs.map(|(&a, &b)| f64::from(a) * f64::from(b)).sum()
        };
        let overlaps = |band: usize| [band.wrapping_sub(1), band, band + 1].map(|other| overlap(band, other));
        let gain = |bin: usize| rows.iter().map(|row| f64::from(row[bin])).sum();
        let peak_gain = |row: &&[f32]| (0..row.len()).filter(|&bin| row[bin] > 0.0).map(gain).fold(0.0, f64::max);
        let window_power: f32 = window(recipe).iter().map(|weight| weight * weight).sum();
        Self {
            are_magnitudes: recipe.power == 1,
            parseval: recipe.n_fft as f64 / 2.0 * f64::from(window_power),
            overlaps: (0..rows.len()).map(overlaps).collect(),
            peak_gains: rows.iter().map(peak_gain).collect(),
        }
    }

    fn of(&self, energies: &[f64]) -> f32 {
        let squares = match self.are_magnitudes {
            true => self.least_squares(energies),
            false => energies.iter().zip(&self.peak_gains).map(|(&energy, &gain)| ratio(energy, gain)).sum(),
        };
        (squares / self.parseval) as f32
    }

    /// Of the magnitudes. Any mix of the bands' triangles bounds them by the Cauchy-Schwarz inequality, and most
    /// tightly the mix that has these `energies` itself, which each round comes nearer to.
    fn least_squares(&self, energies: &[f64]) -> f64 {
        // Each band's own triangle has its energy, and a bin lies in at most two, so the result is at most twice this.
        let apart: f64 =
            energies.iter().zip(&self.overlaps).map(|(energy, [_, own, _])| ratio(energy * energy, *own)).sum();
        if apart < FAINT_POWER * self.parseval {
            return apart;
        }
        let mut mix = vec![1.0; energies.len()];
        let mut made = self.energies_of(&mix);
        for _ in 0..ROUNDS {
            for ((share, &wanted), made) in mix.iter_mut().zip(energies).zip(made) {
                *share *= ratio(wanted, made);
            }
            made = self.energies_of(&mix);
        }
        let weighted = |values: &[f64]| mix.iter().zip(values).map(|(share, value)| share * value).sum::<f64>();
        ratio(weighted(energies).powi(2), weighted(&made))
    }

    fn energies_of(&self, mix: &[f64]) -> Vec<f64> {
        let share = |band: usize| mix.get(band).unwrap_or(&0.0);
        let energy = |(band, [below, own, above]): (usize, &[f64; 3])| {
            below * share(band.wrapping_sub(1)) + own * share(band) + above * share(band + 1)
        };
        self.overlaps.iter().enumerate().map(energy).collect()
    }
}

/// A band may be empty, or have no energy.
fn ratio(part: f64, whole: f64) -> f64 {
    if whole > 0.0 { part / whole } else { 0.0 }
}

impl ScaleCheck {
    pub fn new(recipe: &MelConfig) -> Self {
        let weights = MelBasis::new(recipe).dense();
        let rows = Vec::from_iter(weights.chunks(recipe.bins()));
        let gains = Vec::from_iter(rows.iter().map(|row| row.iter().sum::<f32>()));
        let window = window(recipe);
        let exponent = recipe.power as i32;
        let loudest = gains.iter().copied().fold(0.0, f32::max) * window.iter().sum::<f32>().powi(exponent);
        let raised_floor = match recipe.dynamic_range as f32 {
            0.0 => 0.0,
            range => loudest * (-range / recipe.log.per_nat()).exp(),
        };
        let band = |(band, &gain): (usize, &f32)| {
            let (slope, intercept) = recipe.nats_line(band);
            let epsilon = gain * (recipe.epsilon as f32).sqrt().powi(exponent);
            Band { slope, intercept, silent_energy: recipe.least_energy() + raised_floor + epsilon }
        };
        Self {
            recipe: recipe.recipe.clone(),
            bands: gains.iter().enumerate().map(band).collect(),
            least_power: LeastPower::new(recipe, &rows),
            // The basis has pre-emphasis as a gain on each bin, which is not what it does at a clip's mirrored ends.
            most_power: FULL_POWER * (1.0 + 2.0 * recipe.preemphasis as f32),
            too_low: recipe.least_energy().ln() - FAR_UNDER_FLOOR,
            decay: DEAFENING_POWER.powf(-(recipe.hop as f32) / recipe.win as f32),
            least_frames: recipe.frames_in(LEAST_SECONDS),
            silence: Silence::new(recipe),
        }
    }

    /// Judges a whole mel of finite values, `[frames, mels]`, exactly as a stream of it. `name` begins the message.
    pub fn whole(&self, mel: &[f32], name: &str) -> Result<()> {
        self.finish(self.push(Tally::default(), mel, name)?, name)
    }

    /// Judges after each frame, so that it does not matter how a stream is cut.
    pub fn push(&self, mut tally: Tally, mel: &[f32], name: &str) -> Result<Tally> {
        for frame in mel.chunks(self.bands.len()).filter(|frame| !self.silence.is_silent(frame)) {
            self.count(&mut tally, frame);
            self.judge(tally, tally.frames.max(self.least_frames), name)?;
        }
        Ok(tally)
    }

    pub fn finish(&self, tally: Tally, name: &str) -> Result<()> {
        self.judge(tally, tally.frames, name)
    }

    fn count(&self, tally: &mut Tally, frame: &[f32]) {
        let mut energies = Vec::with_capacity(frame.len());
        let mut under_floor = 0;
        for (band, value) in self.bands.iter().zip(frame) {
            let nats = band.slope * value + band.intercept;
            energies.push((nats.min(LARGEST_ENERGY).exp() - band.silent_energy).max(0.0).into());
            under_floor += usize::from(nats < self.too_low);
        }
        let power = self.least_power.of(&energies);
        tally.frames += 1;
        tally.under_floor += under_floor as f64 / frame.len() as f64;
        tally.has_impossible_frame |=
            power > self.most_power || (HEADROOM * power > FULL_POWER && lacks_logarithm(frame));
        tally.last_power = power.clamp(self.decay * tally.last_power, DEAFENING_POWER);
        // The samples of speech follow Laplace's distribution.
        tally.past_full_scale += f64::from((-(2.0 / (HEADROOM * tally.last_power)).sqrt()).exp());
    }

    fn judge(&self, tally: Tally, frames: usize, name: &str) -> Result<()> {
        let tolerated = TOLERATED_SHARE * frames as f64;
        let fault = if tally.under_floor > tolerated {
            "many of its values lie far under the floor, as those of a mel in decibels do"
        } else if tally.has_impossible_frame && tally.past_full_scale > tolerated {
            "it is louder than any recording can be, as a mel is that lacks its logarithm, is standardised, \
             or was made of powers or of samples at integer scale"
        } else {
            return Ok(());
        };
        Err(failure(
            format!("{name} is on another scale than the recipe {}: {fault}", self.recipe),
            "`melwave inspect MEL --audio CLIP > mel.toml` finds how a mel was made, and a spectral model reads it \
             that way with --recipe mel.toml; --trust-mels speaks it as it is",
        ))
    }
}

/// Faint energies that are taken for logarithms all lie just above 0. In some recipes that is white noise a little
/// under full power, but with a spectrum flatter than any noise has.
fn lacks_logarithm(frame: &[f32]) -> bool {
    frame.iter().all(|&value| value >= 0.0) && frame.iter().sum::<f32>() < 0.25 * frame.len() as f32
}

#[cfg(test)]
mod tests {
    use std::f32::consts::TAU;

    use melwave_kernels::random::Random;

    use super::*;
    use crate::mel::{RECIPES, log_mel};

    /// The named ones, and some that raise, stretch or empty their bands.
    fn recipes() -> impl Iterator<Item = MelConfig> {
        let base = MelConfig::default;
        RECIPES.into_iter().filter_map(MelConfig::named).chain([
            MelConfig { dynamic_range: 0.5, ..base() },
            MelConfig { floor: 3.0, epsilon: 1e3, ..base() },
            MelConfig { stats: vec![vec![-5.0; 80], vec![2.0; 80]], ..base() },
            MelConfig { preemphasis: 0.97, ..base() },
            MelConfig { preemphasis: 0.97, power: 2, ..base() },
            MelConfig { n_fft: 256, win: 200, hop: 64, mels: 128, ..base() },
        ])
    }

    /// A fifth of a second.
    fn mel_of(recipe: &MelConfig, mut sample: impl FnMut(f32) -> f32) -> Vec<f32> {
        log_mel(&Vec::from_iter((0..recipe.rate / 5).map(|time| sample(time as f32 / recipe.rate as f32))), recipe)
    }

    fn buzz(gain: f32) -> impl Fn(f32) -> f32 {
        move |time| gain * (2.0 * (130.0 * time).fract() - 1.0)
    }

    #[test]
    fn the_loudest_signals_within_full_scale_pass() {
        let mut random = Random::new("scale", &[]);
        for recipe in recipes() {
            let squares =
                [25.0, 110.0, 331.0, 2000.0].map(|hz| mel_of(&recipe, |time| (TAU * hz * time).sin().signum()));
            let noise = mel_of(&recipe, |_| random.normal().signum());
            for mel in squares.iter().chain([&noise]) {
                ScaleCheck::new(&recipe).whole(mel, "it").unwrap();
            }
        }
    }

    #[test]
    fn a_frame_passes_at_full_power_in_bf16_and_not_a_decibel_over() {
        let bf16 = |value: f32| f32::from_bits((value.to_bits() + 0x8000) & 0xffff_0000);
        for recipe in ["tacotron2", "vocos", "whisper", "diffsinger"].map(|name| MelConfig::named(name).unwrap()) {
            let passes = |gain: f32| {
                let mel = mel_of(&recipe, |time| gain * (TAU * 110.0 * time).sin().signum());
                let frame = Vec::from_iter(mel[5 * recipe.mels..][..recipe.mels].iter().copied().map(bf16));
                ScaleCheck::new(&recipe).whole(&frame, "it").is_ok()
            };
            assert_eq!([passes(1.0), passes(1.12)], [true, false], "{}", recipe.recipe);
        }
    }

    #[test]
    fn no_sound_is_found_to_have_more_power_than_it_has() {
        let mut random = Random::new("least power", &[]);
        for recipe in recipes() {
            let check = ScaleCheck::new(&recipe);
            for _ in 0..4 {
                let hz = 30.0 * 1.05f32.powi(random.below(100) as i32);
                let noise = 0.02 * random.below(20) as f32;
                // Its power is a quarter in every frame.
                let mel = mel_of(&recipe, |time| 0.5 * ((TAU * hz * time).sin() + noise * random.normal()).signum());
                for frame in mel.chunks(recipe.mels) {
                    let power = check.push(Tally::default(), frame, "it").unwrap().last_power;
                    assert!(4.0 * power < check.most_power / 1.04, "{power} at {hz} Hz in {recipe:?}");
                }
            }
        }
    }

    #[test]
    fn a_signal_well_past_full_scale_is_refused_however_short() {
        // `coqui` clips its bands, which hides how loud they were.
        for recipe in RECIPES.into_iter().filter_map(MelConfig::named).filter(|recipe| recipe.ceiling == 0.0) {
            for gain in [2.6, 32768.0] {
                let mel = mel_of(&recipe, buzz(gain));
                for part in [&mel[..], &mel[5 * recipe.mels..][..recipe.mels]] {
                    let error = ScaleCheck::new(&recipe).whole(part, "it").unwrap_err().to_string();
                    assert!(error.contains("louder"), "{error}");
                }
            }
        }
    }

    #[test]
    fn decibels_and_plain_energies_are_refused_even_of_a_faint_sound() {
        let recipe = MelConfig::default();
        let check = ScaleCheck::new(&recipe);
        let mel = mel_of(&recipe, buzz(0.002));
        let error = |map: fn(f32) -> f32| check.whole(&Vec::from_iter(mel.iter().copied().map(map)), "it").unwrap_err();
        assert!(error(|nats| 8.686 * nats).to_string().contains("decibels"));
        assert!(error(f32::exp).to_string().contains("logarithm"));
    }

    #[test]
    fn a_stream_has_the_verdict_of_the_whole_however_it_is_cut() {
        let recipe = MelConfig::default();
        let check = ScaleCheck::new(&recipe);
        let speech = mel_of(&recipe, buzz(0.1)).repeat(10);
        for (frames, wild, passes) in
            [(180, 0..1, true), (180, 100..105, true), (180, 150..180, false), (180, 0..20, false), (12, 3..4, false)]
        {
            let mut mel = speech[..frames * 80].to_vec();
            mel[wild.start * 80..wild.end * 80].fill(f32::MAX);
            assert_eq!(check.whole(&mel, "it").is_ok(), passes, "{wild:?}");
            for size in [1, 7, 100] {
                let tally =
                    mel.chunks(size * 80).try_fold(Tally::default(), |tally, next| check.push(tally, next, "it"));
                assert_eq!(tally.and_then(|tally| check.finish(tally, "it")).is_ok(), passes, "{wild:?} by {size}");
            }
        }
    }
}
