//! The vocoder that a program holds: it checks each mel, and lends a speaker to each clip and stream.

use std::sync::{Arc, Mutex};

use anyhow::Result;
use melwave_kernels::elementwise::all_finite;
use melwave_kernels::{Pool, Precision};

use crate::error::{Error, Stopped, failure};
use crate::file::ModelFile;
use crate::mel::{MelConfig, ScaleCheck, Tally, f0, log_mel};
use crate::speaker::{Frames, Guarded, Sink, Speaker};
use crate::spectral::{PackedModel, SpectralModel};

/// Turns mel spectrograms into speech. It is cheap to clone, and several threads may use it at once.
///
/// A mel is a flat slice of `[frames, mels]`: one frame after another. Each frame gives [`hop`](Self::hop) samples.
#[derive(Clone)]
pub struct Vocoder(Arc<Shared>);

/// How to open a [`Vocoder`]. Start from `Options::default()`.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct Options {
    /// How the mels were made, such as `MelConfig::named("hifigan")`. The default is the model's own.
    pub recipe: Option<MelConfig>,
    /// The same seed repeats the same samples.
    pub seed: u64,
    /// Speak a mel even if its values show that it is on another scale.
    pub trust_mels: bool,
    /// The default is the fastest on this processor, which with the pitch source may be 16-bit integers.
    pub precision: Option<Precision>,
    /// The default is the calling thread alone. With the feature `threads`, a rayon pool converts into one.
    pub pool: Pool,
}

type OpenSpeaker = Box<dyn Fn() -> Result<Box<dyn Speaker>> + Send + Sync>;

struct Shared {
    recipe: MelConfig,
    is_pitched: bool,
    /// `None` trusts every mel.
    check: Option<ScaleCheck>,
    open: OpenSpeaker,
    /// Speakers that no call is using.
    idle: Mutex<Vec<Box<dyn Speaker>>>,
}

impl Vocoder {
    /// From the contents of a spectral model's `model.safetensors`.
    pub fn from_bytes(bytes: &[u8], options: &Options) -> Result<Self, Error> {
        let model = ModelFile::from_bytes(bytes).and_then(|file| SpectralModel::from_file(&file)).map_err(|error| {
            failure(format!("cannot load the model: {error:#}"), "give a spectral model that `melwave train` wrote")
        })?;
        let recipe = options.recipe.clone().unwrap_or_else(|| model.recipe.clone());
        model.config.require_fit(&model.recipe, &recipe)?;
        let Options { seed, trust_mels, precision, pool, .. } = options.clone();
        let packed = PackedModel::new(model.config, &recipe, &model.weights, precision, &pool);
        let own = recipe.clone();
        let open = move || Ok(Box::new(Guarded::new(packed.speaker(pool.clone(), seed), &own)) as _);
        Self::with_speakers(recipe, model.config.is_pitched(), trust_mels, Box::new(open))
    }

    /// The built-in voice. The values of a mel cannot show its rate or its bands' edges, so it needs their `recipe`.
    #[cfg(feature = "universal")]
    pub fn universal(recipe: MelConfig, options: &Options) -> Result<Self, Error> {
        let options = Options { recipe: Some(recipe), ..options.clone() };
        Self::from_bytes(include_bytes!("../universal.safetensors"), &options)
    }

    /// The small built-in voice, which needs its mels' `recipe` likewise.
    #[cfg(feature = "universal-small")]
    pub fn universal_small(recipe: MelConfig, options: &Options) -> Result<Self, Error> {
        let options = Options { recipe: Some(recipe), ..options.clone() };
        Self::from_bytes(include_bytes!("../universal-small.safetensors"), &options)
    }

    /// Around other speakers than the core's own, each of which is [`Guarded`]. One is opened at once.
    #[doc(hidden)]
    pub fn with_speakers(
        recipe: MelConfig,
        is_pitched: bool,
        trust_mels: bool,
        open: OpenSpeaker,
    ) -> Result<Self, Error> {
        let check = (!trust_mels).then(|| ScaleCheck::new(&recipe));
        Ok(Self(Arc::new(Shared { recipe, is_pitched, check, idle: Mutex::new(vec![open()?]), open })))
    }

    pub fn recipe(&self) -> &MelConfig {
        &self.0.recipe
    }

    /// Samples a second.
    pub fn rate(&self) -> u32 {
        self.recipe().rate
    }

    /// Samples a frame.
    pub fn hop(&self) -> usize {
        self.recipe().hop
    }

    /// Values a frame.
    pub fn mels(&self) -> usize {
        self.recipe().mels
    }

    /// The mel of mono `samples` at [`rate`](Self::rate), by the recipe that [`speak`](Self::speak) expects.
    pub fn mel(&self, samples: &[f32]) -> Result<Vec<f32>, Error> {
        if samples.len() < self.hop() || !all_finite(samples) {
            let cause = format!("a mel needs at least {} samples, none of them NaN or infinite", self.hop());
            return Err(Error::input(failure(cause, "give floats from -1 to 1")));
        }
        Ok(log_mel(samples, self.recipe()))
    }

    /// The samples of a whole clip. They may pass ±1.
    pub fn speak(&self, mel: &[f32]) -> Result<Vec<f32>, Error> {
        self.speak_while(mel.into(), &|| true)
    }

    /// As [`Self::speak`], at the pitch `f0`: hertz for each frame, or 0 where the model is to find it. The model must
    /// have the pitch source.
    pub fn speak_with_f0(&self, mel: &[f32], f0: &[f32]) -> Result<Vec<f32>, Error> {
        self.speak_while(Frames { mel, pitch: Some(f0) }, &|| true)
    }

    /// As [`Self::speak`], but ends with [`ErrorKind::Stopped`](crate::ErrorKind::Stopped) soon after `go_on` has
    /// returned false.
    pub fn speak_while(&self, frames: Frames, go_on: &dyn Fn() -> bool) -> Result<Vec<f32>, Error> {
        self.judge(Tally::default(), frames, true)?;
        let mut clip = Collected { samples: Vec::with_capacity(frames.mel.len() / self.mels() * self.hop()), go_on };
        if !frames.mel.is_empty() {
            let mut speaker = self.take_speaker()?;
            speaker.speak(&[frames], &mut clip)?;
            self.put_back(speaker);
        }
        Ok(clip.samples)
    }

    /// Refuses a whole clip as [`Self::speak`] would, without speaking it.
    pub fn check(&self, frames: Frames) -> Result<(), Error> {
        self.judge(Tally::default(), frames, true).map(drop)
    }

    /// Begins an utterance. Any number may be under way at once.
    pub fn stream(&self) -> Result<Stream, Error> {
        Ok(Stream { vocoder: self.clone(), speaker: Some(self.take_speaker()?), scale: Tally::default() })
    }

    /// What a mel's scale has shown, once `frames` have followed those of `scale`.
    fn judge(&self, scale: Tally, frames: Frames, is_last: bool) -> Result<Tally, Error> {
        check_values(frames.mel, self.mels()).map_err(Error::input)?;
        if let Some(pitch) = frames.pitch {
            f0::require_source(self.0.is_pitched, "f0")?;
            f0::check(pitch, frames.mel.len() / self.mels(), "f0").map_err(Error::input)?;
        }
        let Some(check) = &self.0.check else { return Ok(scale) };
        let scale = check.push(scale, frames.mel, "the mel").map_err(Error::input)?;
        if is_last {
            check.finish(scale, "the mel").map_err(Error::input)?;
        }
        Ok(scale)
    }

    fn take_speaker(&self) -> Result<Box<dyn Speaker>> {
        let ready = self.0.idle.lock().unwrap().pop();
        ready.map_or_else(&self.0.open, Ok)
    }

    /// Only for a speaker that has finished its work.
    fn put_back(&self, speaker: Box<dyn Speaker>) {
        self.0.idle.lock().unwrap().push(speaker);
    }
}

fn check_values(mel: &[f32], mels: usize) -> Result<()> {
    if !mel.len().is_multiple_of(mels) {
        let cause = format!("the mel has {} values, but the recipe has {mels} mel bands", mel.len());
        return Err(failure(cause, format!("give whole frames of {mels} values, one after another")));
    }
    match mel.iter().filter(|value| !value.is_finite()).count() {
        0 => Ok(()),
        bad => Err(failure(format!("{bad} of the mel's values are NaN or infinite"), "check what made the mel")),
    }
}

/// The samples of one clip, for as long as they are wanted.
pub struct Collected<'a> {
    pub samples: Vec<f32>,
    pub go_on: &'a dyn Fn() -> bool,
}

impl Sink for Collected<'_> {
    fn write(&mut self, _clip: usize, samples: &mut [f32]) -> Result<()> {
        self.samples.extend_from_slice(samples);
        Ok(())
    }

    fn advance(&mut self, _frames: usize) -> Result<()> {
        if (self.go_on)() { Ok(()) } else { Err(Stopped.into()) }
    }
}

/// One utterance, spoken in pieces of any size and in constant memory.
pub struct Stream {
    vocoder: Vocoder,
    /// `None` once it has failed.
    speaker: Option<Box<dyn Speaker>>,
    scale: Tally,
}

impl Stream {
    /// Takes the next frames, and returns the samples that are ready. Frames that are refused change nothing.
    pub fn push(&mut self, mel: &[f32]) -> Result<Vec<f32>, Error> {
        self.speak(mel.into(), false)
    }

    /// As [`push`](Self::push), with these frames' pitch as [`Vocoder::speak_with_f0`] takes it.
    pub fn push_with_f0(&mut self, mel: &[f32], f0: &[f32]) -> Result<Vec<f32>, Error> {
        self.speak(Frames { mel, pitch: Some(f0) }, false)
    }

    /// Ends the utterance, and returns the rest of its samples. A very short one on another scale is refused only here.
    pub fn finish(mut self) -> Result<Vec<f32>, Error> {
        let samples = self.speak(Frames::default(), true)?;
        self.speaker.into_iter().for_each(|speaker| self.vocoder.put_back(speaker));
        Ok(samples)
    }

    /// The most frames that [`push`](Self::push) waits for before it returns a frame's samples.
    pub fn lookahead(&self) -> usize {
        self.speaker.as_ref().map_or(0, |speaker| speaker.lookahead())
    }

    fn speak(&mut self, frames: Frames, is_last: bool) -> Result<Vec<f32>, Error> {
        self.scale = self.vocoder.judge(self.scale, frames, is_last)?;
        let mut speaker = self.speaker.take().ok_or_else(|| failure("the stream has failed", "begin another"))?;
        let samples = speaker.push(frames, is_last)?;
        self.speaker = Some(speaker);
        Ok(samples)
    }
}
