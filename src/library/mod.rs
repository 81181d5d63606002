//! The vocoder that other programs hold: the core's, for any kind of model on any device, and opened by name.

#[cfg(feature = "cuda")]
mod on_device;
#[cfg(test)]
mod real_mels;
mod room;

use std::path::Path;
use std::sync::Arc;

use self::room::Room;
use crate::device::Selection;
use crate::error::{Error, failure, usage};
use crate::mel_array::{Matrix, MelLayout};
use crate::model::{Compute, Frames, Model, Sampling};
use crate::observer::Silent;
use crate::voice::{Speakers, Voice, keys_overlay, lacks_recipe, recipe_needed, recipe_overlay};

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
pub struct Vocoder {
    core: melwave_core::Vocoder,
    voice: Arc<Voice>,
    #[cfg(feature = "cuda")]
    on_device: Option<Arc<on_device::OnDevice>>,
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
}

impl Vocoder {
    /// Opens a model file, a checkpoint, a run folder or `griffin-lim` on the CPU, with its own recipe.
    pub fn open(model: impl AsRef<Path>) -> Result<Self, Error> {
        Self::with_options(model, &Options::default())
    }

    /// As [`Self::open`], with a choice of recipe, device and seed. It also opens the built-in voice `universal`.
    pub fn with_options(model: impl AsRef<Path>, options: &Options) -> Result<Self, Error> {
        let model = model.as_ref();
        let recipe = options.recipe.as_deref().map(recipe_overlay).transpose()?;
        let overlays = Vec::from_iter(recipe.into_iter().chain([keys_overlay(&options.mel)?]));
        let room = Room::for_model(&Model::file_of(model))?;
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

    fn of_voice(voice: Arc<Voice>, options: &Options) -> Result<Self, Error> {
        let selection = Selection::on_this_machine(Some(options.device.as_deref().unwrap_or("cpu")), None, &Silent)?;
        if selection.members.len() > 1 {
            return Err(usage("a vocoder runs on one device", "open one for each device").into());
        }
        let sampling = Sampling { seed: options.seed, streams: None };
        let room = Room::for_speaker(&voice)?;
        let workers = voice.workers(&selection, Compute::default())?;
        #[cfg(feature = "cuda")]
        let on_device = on_device::OnDevice::new(&voice, &workers, options.seed);
        let speakers = Speakers::new(voice.clone(), workers, sampling);
        drop(room);
        let open = move || {
            let _room = Room::for_speaker(&speakers.voice)?;
            speakers.primary(&Silent)
        };
        let recipe = voice.recipe().clone();
        let core =
            melwave_core::Vocoder::with_speakers(recipe, voice.is_pitched(), options.trust_mels, Box::new(open))?;
        Ok(Self {
            core,
            voice,
            #[cfg(feature = "cuda")]
            on_device,
        })
    }

    /// Samples a second.
    pub fn rate(&self) -> u32 {
        self.core.rate()
    }

    /// Samples a frame.
    pub fn hop(&self) -> usize {
        self.core.hop()
    }

    /// Values a frame.
    pub fn mels(&self) -> usize {
        self.core.mels()
    }

    /// The mel of mono `samples` at [`rate`](Self::rate), by the recipe that [`speak`](Self::speak) expects.
    pub fn mel(&self, samples: &[f32]) -> Result<Vec<f32>, Error> {
        let _room = Room::for_floats(3 * self.core.recipe().columns(samples.len()) * self.mels())?;
        self.core.mel(samples)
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
        let _room = Room::for_frames(&self.voice, frames.mel.len() / self.mels())?;
        self.core.speak_while(frames, go_on)
    }

    /// Begins an utterance. Any number may be under way at once.
    pub fn stream(&self) -> Result<Stream, Error> {
        Ok(Stream { core: self.core.stream()?, vocoder: self.clone() })
    }
}

/// One utterance, spoken in pieces of any size and in constant memory.
///
/// ```
/// let vocoder = melwave::Vocoder::open("griffin-lim")?;
/// let mel = vocoder.mel(&vec![0.1; 8000])?;
/// let (mut stream, mut samples) = (vocoder.stream()?, Vec::new());
/// for piece in mel.chunks(7 * vocoder.mels()) {
///     samples.extend(stream.push(piece)?);
/// }
/// samples.extend(stream.finish()?);
/// assert_eq!(samples, vocoder.speak(&mel)?);
/// # Ok::<(), melwave::Error>(())
/// ```
pub struct Stream {
    core: melwave_core::Stream,
    vocoder: Vocoder,
}

impl Stream {
    /// Takes the next frames, and returns the samples that are ready. Frames that are refused change nothing.
    pub fn push(&mut self, mel: &[f32]) -> Result<Vec<f32>, Error> {
        let _room = self.room(mel.len())?;
        self.core.push(mel)
    }

    /// As [`push`](Self::push), with these frames' pitch as [`Vocoder::speak_with_f0`] takes it.
    pub fn push_with_f0(&mut self, mel: &[f32], f0: &[f32]) -> Result<Vec<f32>, Error> {
        let _room = self.room(mel.len())?;
        self.core.push_with_f0(mel, f0)
    }

    /// As [`push`](Self::push), for an array that [`frames`](Self::frames) takes.
    pub fn push_array(&mut self, values: Vec<f32>, shape: &[usize]) -> Result<Vec<f32>, Error> {
        self.push(&self.frames(values, shape)?)
    }

    /// Puts a row-major array of `[mels, frames]` or `[1, mels, frames]` into the order that [`push`](Self::push) takes.
    /// An array the other way round is refused, a square one too where its values show that beyond doubt.
    pub fn frames(&self, values: Vec<f32>, shape: &[usize]) -> Result<Vec<f32>, Error> {
        let mels = self.vocoder.mels();
        let wrong = |what: &str| {
            let cause = format!("the mel has the shape {shape:?}{what}, but a stream takes [{mels}, frames]");
            Error::input(failure(cause, "give one mel at a time, with its bands first"))
        };
        let frames = match *shape {
            [rows, columns] | [1, rows, columns] if rows == mels && rows.checked_mul(columns) == Some(values.len()) => {
                columns
            }
            _ => return Err(wrong("")),
        };
        let matrix = Matrix { shape: [mels, frames], element: "float32", values };
        if frames == mels && matrix.layout_by_content() == Some(MelLayout::FramesFirst) {
            return Err(wrong(" with its frames first"));
        }
        self.vocoder.frames(matrix.values, shape, Some(MelLayout::BandsFirst))
    }

    /// Ends the utterance, and returns the rest of its samples. A very short one on another scale is refused only here.
    pub fn finish(self) -> Result<Vec<f32>, Error> {
        let _room = self.room(0)?;
        self.core.finish()
    }

    /// The most frames that [`push`](Self::push) waits for before it returns a frame's samples.
    pub fn lookahead(&self) -> usize {
        self.core.lookahead()
    }

    /// For so many more values, and the frames that wait.
    fn room(&self, values: usize) -> Result<Room, Error> {
        Room::for_frames(&self.vocoder.voice, self.lookahead() + values / self.vocoder.mels())
    }
}
