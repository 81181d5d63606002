//! The vocoder that other programs hold.

use std::path::Path;
use std::sync::{Arc, Mutex};

use anyhow::Result;
use melwave_core::mel::{ScaleCheck, Silence};

use super::recipe::{keys_layer, lacks_recipe, recipe_layer, recipe_needed};
use super::room::Room;
use super::{Voice, Workers};
use crate::config::MelConfig;
use crate::device::{Guest, Selection};
use crate::error::{Error, failure, usage};
use crate::features::log_mel;
use crate::model::{Compute, Model, Sampling, Speaker};
use crate::observer::{Observer, Silent, While};

/// Turns mel spectrograms into speech. It is cheap to clone, and several threads may use it at once.
///
/// A mel is a flat slice of `[frames, mels]`: one frame after another. Each frame gives [`hop`](Self::hop) samples.
///
/// ```
/// let vocoder = melwave::Vocoder::open("griffin-lim")?;
/// let tone: Vec<f32> = (0..8000).map(|n| 0.3 * (n as f32 * 0.06).sin()).collect();
/// let mel = vocoder.mel(&tone)?;
/// let samples = vocoder.speak(&mel)?;
/// assert_eq!(samples.len(), mel.len() / vocoder.mels() * vocoder.hop());
/// # Ok::<(), melwave::Error>(())
/// ```
#[derive(Clone)]
pub struct Vocoder(pub(super) Arc<Shared>);

/// How to open a [`Vocoder`]. Start from `Options::default()`.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Options {
    /// How the mels were made: the name of a recipe, or a TOML file with a `[mel]` section. The default is the model's
    /// own. A built-in voice has none, and needs this or [`mel`](Self::mel).
    pub recipe: Option<String>,
    /// Keys of `[mel]` in which the mels depart from that recipe, each as in `"fmax=7600"`.
    pub mel: Vec<String>,
    /// An id as `melwave devices` lists them. The default is `cpu`.
    pub device: Option<String>,
    /// The same seed repeats the same samples.
    pub seed: u64,
    /// Speak a mel even if its values show that it is on another scale.
    pub trust_mels: bool,
}

pub(super) struct Shared {
    pub voice: Arc<Voice>,
    pub workers: Workers,
    pub sampling: Sampling,
    pub silence: Silence,
    /// `None` trusts every mel.
    pub check: Option<ScaleCheck>,
    /// Speakers on the primary device that no call is using.
    idle: Mutex<Vec<Guest<Box<dyn Speaker>>>>,
}

impl Vocoder {
    /// Opens a model file, a checkpoint, a run folder or `griffin-lim` on the CPU, with its own recipe.
    pub fn open(model: impl AsRef<Path>) -> Result<Self, Error> {
        Self::with_options(model, &Options::default())
    }

    /// As [`Self::open`], with a choice of recipe, device and seed. It also opens the built-in voice `universal`.
    pub fn with_options(model: impl AsRef<Path>, options: &Options) -> Result<Self, Error> {
        let (model, recipe) = (model.as_ref(), options.recipe.as_deref().map(recipe_layer).transpose()?);
        let layers = Vec::from_iter(recipe.into_iter().chain([keys_layer(&options.mel)?]));
        let room = Room::for_model(&Model::file_of(model))?;
        let voice = Voice::open(model, &layers)?;
        drop(room);
        match voice.model() {
            Some(voice) if lacks_recipe(model, &layers) => Err(recipe_needed(voice, None).into()),
            _ => Self::of_voice(voice.into(), options),
        }
    }

    /// The same model and recipe with new threads, which the child of a `fork` needs, or on another device or seed.
    pub fn reopen(&self, options: &Options) -> Result<Self, Error> {
        Self::of_voice(self.0.voice.clone(), options)
    }

    fn of_voice(voice: Arc<Voice>, options: &Options) -> Result<Self, Error> {
        let selection = Selection::on_this_machine(Some(options.device.as_deref().unwrap_or("cpu")), None, &Silent)?;
        if selection.members.len() > 1 {
            return Err(usage("a vocoder runs on one device", "open one for each device").into());
        }
        let _room = Room::for_speaker(&voice)?;
        let sampling = Sampling { seed: options.seed, streams: None };
        let workers = voice.workers(&selection, Compute::default())?;
        let vocoder = Self::new(voice, workers, sampling, options.trust_mels);
        vocoder.put_back(vocoder.take_speaker(&Silent)?);
        Ok(vocoder)
    }

    pub(crate) fn new(voice: impl Into<Arc<Voice>>, workers: Workers, sampling: Sampling, trust_mels: bool) -> Self {
        let voice = voice.into();
        let (silence, check) = (Silence::new(voice.recipe()), (!trust_mels).then(|| ScaleCheck::new(voice.recipe())));
        Self(Arc::new(Shared { voice, workers, sampling, silence, check, idle: Mutex::default() }))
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
        if samples.len() < self.hop() || !samples.iter().all(|sample| sample.is_finite()) {
            let cause = format!("a mel needs at least {} samples, none of them NaN or infinite", self.hop());
            return Err(Error::input(failure(cause, "give floats from -1 to 1")));
        }
        let _room = Room::for_floats(3 * self.recipe().columns(samples.len()) * self.mels())?;
        Ok(log_mel(samples, self.recipe()))
    }

    /// The samples of a whole clip, as `melwave synth` makes them. They may pass ±1.
    pub fn speak(&self, mel: &[f32]) -> Result<Vec<f32>, Error> {
        self.speak_while(mel, &|| true)
    }

    /// As [`Self::speak`], but ends with [`ErrorKind::Stopped`](crate::ErrorKind::Stopped) soon after `go_on` has
    /// returned false.
    pub fn speak_while(&self, mel: &[f32], go_on: &(dyn Fn() -> bool + Sync)) -> Result<Vec<f32>, Error> {
        self.check_values(mel).and_then(|()| self.check_scale(mel, "the mel")).map_err(Error::input)?;
        let _room = (self.room_for_speaker()?, Room::for_frames(&self.0.voice, mel.len() / self.mels())?);
        Ok(self.speak_clip(mel, go_on)?)
    }

    /// On the primary device, without judging the mel.
    pub(crate) fn speak_clip(&self, mel: &[f32], go_on: &(dyn Fn() -> bool + Sync)) -> Result<Vec<f32>> {
        let mut speaker = self.take_speaker(&Silent)?;
        let mut samples = Vec::with_capacity(mel.len() / self.mels() * self.hop());
        let write = &mut |_, next: &[f32]| {
            samples.extend_from_slice(next);
            Ok(())
        };
        if !mel.is_empty() {
            speaker.with(|speaker| self.deliver(&mut **speaker, &[mel], write, &Silent, &While(&Silent, go_on)))?;
        }
        self.put_back(speaker);
        Ok(samples)
    }

    pub(crate) fn recipe(&self) -> &MelConfig {
        self.0.voice.recipe()
    }

    pub(super) fn check_values(&self, mel: &[f32]) -> Result<()> {
        let (mels, bad) = (self.mels(), mel.iter().filter(|value| !value.is_finite()).count());
        if !mel.len().is_multiple_of(mels) {
            let cause = format!("the mel has {} values, but the recipe has {mels} mel bands", mel.len());
            return Err(failure(cause, format!("give whole frames of {mels} values, one after another")));
        }
        if bad > 0 {
            return Err(failure(format!("{bad} of the mel's values are NaN or infinite"), "check what made the mel"));
        }
        Ok(())
    }

    pub(super) fn check_scale(&self, mel: &[f32], name: &str) -> Result<()> {
        self.0.check.as_ref().map_or(Ok(()), |check| check.whole(mel, name))
    }

    /// `None` if [`Self::take_speaker`] has one ready.
    pub(super) fn room_for_speaker(&self) -> Result<Option<Room>, Error> {
        let is_needed = self.0.idle.lock().unwrap().is_empty();
        is_needed.then(|| Room::for_speaker(&self.0.voice)).transpose()
    }

    pub(super) fn take_speaker(&self, observer: &dyn Observer) -> Result<Guest<Box<dyn Speaker>>> {
        let Shared { voice, workers, sampling, idle, .. } = &*self.0;
        let ready = idle.lock().unwrap().pop();
        ready.map_or_else(|| Guest::open(|| voice.speaker(&mut workers.primary(observer), *sampling)), Ok)
    }

    /// Only for a speaker that has finished its work.
    pub(super) fn put_back(&self, speaker: Guest<Box<dyn Speaker>>) {
        self.0.idle.lock().unwrap().push(speaker);
    }
}
