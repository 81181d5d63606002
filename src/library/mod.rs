//! The vocoder that other programs hold: the core's, for any kind of model on any device, and opened by name.

#[cfg(feature = "cuda")]
mod on_device;
#[cfg(test)]
mod real_mels;
mod room;
mod stream;

use std::path::Path;
use std::sync::Arc;

use rayon::ThreadPool;
use rayon::prelude::*;

use self::room::{Room, footprint, model_bytes};
pub use self::stream::Stream;
use crate::audio::{check_output_rate, resample, resampled_len};
use crate::device::{Device, Selection};
use crate::error::{Error, failure, usage};
use crate::mel_array::{Matrix, MelLayout};
use crate::model::{Compute, Frames, Model, Sampling};
use crate::observer::Silent;
use crate::voice::{Speakers, Voice, keys_overlay, lacks_recipe, recipe_needed, recipe_overlay};

/// Turns mel spectrograms into speech. It is cheap to clone, and several threads may use it at once.
///
/// A mel is a flat slice of `[frames, mels]`: one frame after another. Each frame gives [`hop`](Self::hop) samples,
/// unless [`Options::output_rate`] resamples them.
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
pub struct Vocoder {
    core: melwave_core::Vocoder,
    voice: Arc<Voice>,
    #[cfg(feature = "cuda")]
    on_device: Option<Arc<on_device::OnDevice>>,
    rate: u32,
    /// The threads among which a batch's clips are dealt. They are those that a single clip is spread over.
    clip_threads: Option<Arc<ThreadPool>>,
}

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
    /// What the speech is resampled to. The default is the recipe's rate.
    pub output_rate: Option<u32>,
}

impl Vocoder {
    /// Opens a model file, a checkpoint, a run folder or `griffin-lim` on the CPU, with its own recipe.
    pub fn open(model: impl AsRef<Path>) -> Result<Self, Error> {
        Self::with_options(model, &Options::default())
    }

    /// As [`Self::open`], with a choice of recipe, device and seed. It also opens the built-in voices.
    pub fn with_options(model: impl AsRef<Path>, options: &Options) -> Result<Self, Error> {
        let model = model.as_ref();
        let recipe = options.recipe.as_deref().map(recipe_overlay).transpose()?;
        let overlays = Vec::from_iter(recipe.into_iter().chain([keys_overlay(&options.mel)?]));
        let room = Room::for_model(model_bytes(&Model::file_of(model)))?;
        let voice = Voice::open(model, &overlays)?;
        drop(room);
        match voice.model() {
            Some(voice) if lacks_recipe(model, &overlays) => Err(recipe_needed(voice, None).into()),
            _ => Self::of_voice(voice.into(), options),
        }
    }

    /// The same model and recipe with new threads, which the child of a `fork` needs, or on another device or seed.
    pub fn reopen(&self, options: &Options) -> Result<Self, Error> {
        Self::of_voice(self.voice.clone(), options)
    }

    /// The model and the recipe in use, for [`Self::from_bytes`] in any process or on any machine.
    pub fn to_bytes(&self) -> Result<Vec<u8>, Error> {
        let _room = Room::for_speaker(footprint(&self.voice))?;
        Ok(self.voice.to_bytes()?)
    }

    /// From what [`Self::to_bytes`] gave. As in [`Self::reopen`], the recipe of `options` is not read.
    pub fn from_bytes(bytes: &[u8], options: &Options) -> Result<Self, Error> {
        let voice = Room::for_floats(bytes.len()).and_then(|_room| Ok(Voice::from_bytes(bytes)?))?;
        Self::of_voice(voice.into(), options)
    }

    fn of_voice(voice: Arc<Voice>, options: &Options) -> Result<Self, Error> {
        let rate = options.output_rate.unwrap_or(voice.recipe().rate);
        check_output_rate(rate, "output_rate")?;
        let selection = Selection::on_this_machine(Some(options.device.as_deref().unwrap_or("cpu")), None, &Silent)?;
        if selection.members.len() > 1 {
            return Err(usage("a vocoder runs on one device", "open one for each device").into());
        }
        let sampling = Sampling { seed: options.seed, streams: None };
        let room = Room::for_speaker(footprint(&voice))?;
        let workers = voice.workers(&selection, Compute::default())?;
        #[cfg(feature = "cuda")]
        let on_device = on_device::OnDevice::new(&voice, &workers, options.seed);
        let clip_threads = match workers.primary(&Silent).device {
            Device::Cpu(pool) if voice.is_spectral() => Some(pool.clone()),
            _ => None,
        };
        let speakers = Speakers::new(voice.clone(), workers, sampling);
        drop(room);
        let open = move || {
            let _room = Room::for_speaker(footprint(&speakers.voice))?;
            speakers.primary(&Silent)
        };
        let recipe = voice.recipe().clone();
        let core =
            melwave_core::Vocoder::with_speakers(recipe, voice.is_pitched(), options.trust_mels, Box::new(open))?;
        Ok(Self {
            core,
            voice,
            rate,
            clip_threads,
            #[cfg(feature = "cuda")]
            on_device,
        })
    }

    /// Samples a second, of the speech and of what [`mel`](Self::mel) takes.
    pub fn rate(&self) -> u32 {
        self.rate
    }

    /// The recipe's rate, which only [`Options::output_rate`] makes differ from [`rate`](Self::rate).
    pub fn mel_rate(&self) -> u32 {
        self.core.rate()
    }

    /// How many samples so many `frames` give.
    pub fn samples(&self, frames: usize) -> usize {
        resampled_len(frames * self.hop(), self.mel_rate(), self.rate)
    }

    /// Whether it makes a clip's samples all at once, and so far more quickly than they are heard.
    pub fn is_spectral(&self) -> bool {
        self.voice.is_spectral()
    }

    /// Samples a frame, at [`mel_rate`](Self::mel_rate).
    pub fn hop(&self) -> usize {
        self.core.hop()
    }

    /// Values a frame.
    pub fn mels(&self) -> usize {
        self.core.mels()
    }

    /// The mel of mono `samples` at [`rate`](Self::rate), by the recipe that [`speak`](Self::speak) expects.
    pub fn mel(&self, samples: &[f32]) -> Result<Vec<f32>, Error> {
        let length = resampled_len(samples.len(), self.rate, self.mel_rate());
        let is_resampled = self.rate != self.mel_rate();
        let copies = if is_resampled { 3 * length } else { 0 };
        let _room = Room::for_floats(copies + 3 * self.core.recipe().columns(length) * self.mels())?;
        if is_resampled {
            self.core.mel(&resample(samples, self.rate, self.mel_rate()))
        } else {
            self.core.mel(samples)
        }
    }

    /// Puts a row-major array into the order that [`speak`](Self::speak) takes. Its shape is one that a mel file may
    /// have: `[mels, frames]`, `[frames, mels]`, or either as a batch of one. A square is read as `square` says. Without
    /// that it is bands first, unless its values show otherwise beyond doubt.
    ///
    /// ```
    /// let vocoder = melwave::Vocoder::open("griffin-lim")?;
    /// let bands_first: Vec<f32> = (0..160).map(|index| index as f32).collect();
    /// assert_eq!(vocoder.frames(bands_first, &[1, 80, 2], None)?[..3], [0.0, 2.0, 4.0]);
    /// # Ok::<(), melwave::Error>(())
    /// ```
    pub fn frames(&self, values: Vec<f32>, shape: &[usize], square: Option<MelLayout>) -> Result<Vec<f32>, Error> {
        let _room = Room::for_floats(values.len())?;
        let frames = match *shape {
            [rows, columns] | [1, rows, columns] if rows.checked_mul(columns) == Some(values.len()) => {
                let matrix = Matrix { shape: [rows, columns], element: "float32", values };
                let shown = || (rows == columns).then(|| matrix.layout_by_content()).flatten();
                let square = square.or_else(shown).unwrap_or(MelLayout::BandsFirst);
                matrix.frames(self.mels(), Some(square))
            }
            _ => Err(failure(
                format!("{} values of the shape {shape:?} are not one mel", values.len()),
                format!("give one mel at a time, shaped [{}, frames]", self.mels()),
            )),
        };
        frames.map_err(Error::input)
    }

    /// Which way round the values of a square mel are, if they show it beyond doubt.
    pub fn layout_shown(&self, values: Vec<f32>) -> Option<MelLayout> {
        let shape = [self.mels(); 2];
        (values.len() == shape[0] * shape[1])
            .then(|| Matrix { shape, element: "float32", values }.layout_by_content())?
    }

    /// The samples of a whole clip, as `melwave synth` makes them. They may pass ±1.
    pub fn speak(&self, mel: &[f32]) -> Result<Vec<f32>, Error> {
        self.speak_while(mel, &|| true)
    }

    /// As [`Self::speak`], at the pitch `f0`: hertz for each frame, or 0 where the model is to find it. The model must
    /// have the pitch source.
    pub fn speak_with_f0(&self, mel: &[f32], f0: &[f32]) -> Result<Vec<f32>, Error> {
        self.speak_frames_while(Frames { mel, pitch: Some(f0) }, &|| true)
    }

    /// As [`Self::speak`], but ends with [`ErrorKind::Stopped`](crate::ErrorKind::Stopped) soon after `go_on` has
    /// returned false.
    pub fn speak_while(&self, mel: &[f32], go_on: &(dyn Fn() -> bool + Sync)) -> Result<Vec<f32>, Error> {
        self.speak_frames_while(mel.into(), go_on)
    }

    /// As [`Self::speak_while`], for a mel that may come with its pitch.
    pub fn speak_frames_while(&self, frames: Frames, go_on: &(dyn Fn() -> bool + Sync)) -> Result<Vec<f32>, Error> {
        let _room = self.room(frames.mel.len() / self.mels())?;
        let samples = self.core.speak_while(frames, go_on)?;
        Ok(if self.rate == self.mel_rate() { samples } else { resample(&samples, self.mel_rate(), self.rate) })
    }

    /// The samples that [`Self::speak_frames_while`] gives for each of `clips`. On a CPU a spectral model speaks one on
    /// each core, and cores that run out of clips help with the last.
    pub fn speak_batch_while(
        &self,
        clips: &[Frames],
        go_on: &(dyn Fn() -> bool + Sync),
    ) -> Result<Vec<Vec<f32>>, Error> {
        let speak = |(item, clip): (usize, &Frames)| {
            self.speak_frames_while(*clip, go_on).map_err(|error| match clips.len() {
                1 => error,
                _ => Error::new(error.kind(), error.inner.context(format!("in item {item} of the batch"))),
            })
        };
        match &self.clip_threads {
            Some(pool) if clips.len() > 1 => {
                pool.install(|| clips.par_iter().enumerate().with_max_len(1).map(speak).collect())
            }
            _ => clips.iter().enumerate().map(speak).collect(),
        }
    }

    /// Begins an utterance. Any number may be under way at once.
    pub fn stream(&self) -> Result<Stream, Error> {
        Stream::new(self)
    }

    /// For speaking so many frames.
    fn room(&self, frames: usize) -> Result<Room, Error> {
        // Resampled samples take no more than so many further frames.
        let resampled = if self.rate == self.mel_rate() { 0 } else { self.samples(frames).div_ceil(self.hop()) };
        Room::for_frames(footprint(&self.voice), frames + resampled)
    }
}
