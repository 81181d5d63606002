//! The core's vocoder and stream, opened by name, and with each call's memory asked for beforehand.

use std::path::Path;
use std::sync::{Mutex, PoisonError};

use anyhow::Result;
use melwave_core::error::{failure, shown, usage};
use melwave_core::file::ModelFile;
use melwave_core::mel::recipe_names;
use melwave_core::room::{Footprint, Room};
use melwave_core::spectral::{SpectralConfig, SpectralModel};
use melwave_core::{Frames, MelConfig, Options};
use serde_json::{Map, Value};

const BUILT_IN: &[(&str, &[u8])] = &[
    #[cfg(feature = "universal")]
    ("universal", include_bytes!("../../../models/universal.safetensors")),
    #[cfg(feature = "universal-small")]
    ("universal-small", include_bytes!("../../../models/universal-small.safetensors")),
];

/// From its name, or from the keys of `[mel]` as a JSON object.
pub fn recipe(text: &str) -> Result<MelConfig> {
    if !text.trim_start().starts_with('{') {
        let names = format!("use one of {}, or the keys of [mel] as an object", recipe_names().join(", "));
        return MelConfig::named(text).ok_or_else(|| usage(format!("the recipe {text:?} is unknown"), names));
    }
    let from_keys = || {
        let keys: Map<String, Value> = serde_json::from_str(text)?;
        let recipe = MelConfig::from_keys(&keys)?;
        anyhow::Ok(if keys.contains_key("pad") { recipe } else { MelConfig { pad: recipe.fitting_pad(), ..recipe } })
    };
    let remedy = "give keys of [mel], such as `melwave inspect MEL --audio CLIP --json` prints under \"mel\"";
    from_keys().map_err(|error| usage(format!("the recipe is wrong: {error:#}"), remedy))
}

#[derive(Clone)]
pub struct Vocoder {
    core: melwave_core::Vocoder,
    shape: SpectralConfig,
    weights: usize,
}

impl Vocoder {
    /// A file or a run folder, or where there is none, a built-in voice.
    pub fn open(model: &str, options: &Options) -> Result<Self> {
        let path = Path::new(model);
        let file = if path.is_dir() { path.join("model.safetensors") } else { path.into() };
        if file.is_file() {
            let unreadable = |error| failure(format!("cannot read {}: {error}", shown(&file)), "check its permissions");
            let _room = Room::for_model(file.metadata().map_err(unreadable)?.len().try_into()?)?;
            return Self::from_bytes(&std::fs::read(&file).map_err(unreadable)?, options);
        }
        let Some((_, bytes)) = BUILT_IN.iter().find(|(name, _)| *name == model) else {
            let names: String = BUILT_IN.iter().map(|(name, _)| format!(", or {name:?}")).collect();
            return Err(usage(format!("there is no model {}", shown(&file)), format!("give a model's file{names}")));
        };
        if options.recipe.is_none() {
            return Err(usage(
                "a built-in voice needs the recipe of its mels, since their values cannot show it",
                format!(
                    "name the one that made them, as in --recipe hifigan (there are {})",
                    recipe_names().join(", ")
                ),
            ));
        }
        Self::from_bytes(bytes, options)
    }

    pub fn from_bytes(bytes: &[u8], options: &Options) -> Result<Self> {
        let room = Room::for_model(bytes.len())?;
        let model = ModelFile::from_bytes(bytes).and_then(|file| SpectralModel::from_file(&file));
        let model = model.map_err(|error| {
            failure(format!("cannot load the model: {error:#}"), "give a spectral model's model.safetensors")
        })?;
        drop(room);
        let recipe = options.recipe.as_ref().unwrap_or(&model.recipe);
        let weights = model.weights.len();
        let _room = Room::for_speaker(Footprint { recipe, weights, spectral: Some(model.config) })?;
        Ok(Self { core: melwave_core::Vocoder::from_bytes(bytes, options)?, shape: model.config, weights })
    }

    pub fn recipe(&self) -> &MelConfig {
        self.core.recipe()
    }

    pub fn mel(&self, samples: &[f32]) -> Result<Vec<f32>> {
        let _room = Room::for_mel(self.recipe(), samples.len())?;
        Ok(self.core.mel(samples)?)
    }

    pub fn speak(&self, frames: Frames) -> Result<Vec<f32>> {
        let _room = self.room(frames.mel.len() / self.recipe().mels)?;
        Ok(self.core.speak_while(frames, &|| true)?)
    }

    pub fn stream(&self) -> Result<Stream> {
        let _room = self.room(0)?;
        let core = self.core.stream()?;
        Ok(Stream { vocoder: self.clone(), lookahead: core.lookahead(), core: Mutex::new(Some(core)) })
    }

    fn room(&self, frames: usize) -> Result<Room> {
        let voice = Footprint { recipe: self.recipe(), weights: self.weights, spectral: Some(self.shape) };
        Ok(Room::for_frames(voice, frames)?)
    }
}

pub struct Stream {
    vocoder: Vocoder,
    lookahead: usize,
    /// `None` once it has finished.
    core: Mutex<Option<melwave_core::Stream>>,
}

impl Stream {
    pub fn mels(&self) -> usize {
        self.vocoder.recipe().mels
    }

    pub fn lookahead(&self) -> usize {
        self.lookahead
    }

    pub fn push(&self, frames: Frames) -> Result<Vec<f32>> {
        let _room = self.vocoder.room(self.lookahead + frames.mel.len() / self.mels())?;
        // After a panic the core's stream knows itself that it has failed.
        let mut core = self.core.lock().unwrap_or_else(PoisonError::into_inner);
        let core = core.as_mut().ok_or_else(finished)?;
        Ok(match frames.pitch {
            Some(f0) => core.push_with_f0(frames.mel, f0)?,
            None => core.push(frames.mel)?,
        })
    }

    pub fn finish(&self) -> Result<Vec<f32>> {
        let _room = self.vocoder.room(self.lookahead)?;
        let core = self.core.lock().unwrap_or_else(PoisonError::into_inner).take();
        Ok(core.ok_or_else(finished)?.finish()?)
    }
}

fn finished() -> anyhow::Error {
    usage("the stream has finished", "begin another")
}
