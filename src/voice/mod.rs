//! What a `MODEL` argument stands for, and its speakers on a command's devices.

mod griffin_lim;
mod recipe;
mod speakers;

use std::path::Path;

use anyhow::Result;

pub use self::recipe::{keys_overlay, lacks_recipe, recipe_needed, recipe_overlay, recipe_table};
pub use self::speakers::{Speakers, Writer};
use crate::config::{Architecture, Config, MelConfig, Overlay};
use crate::device::Selection;
use crate::model::{Compute, Model};
use crate::workers::Workers;

const GRIFFIN_LIM: &str = "griffin-lim";

pub enum Voice {
    Trained(Box<Model>),
    GriffinLim(Box<MelConfig>),
}

impl Voice {
    /// `overlays` are the config keys that the caller gives.
    pub fn open(name: &Path, overlays: &[Overlay]) -> Result<Self> {
        if name == Path::new(GRIFFIN_LIM) && !Model::file_of(name).exists() {
            return Ok(Self::GriffinLim(Config::resolve(overlays)?.mel.into()));
        }
        Ok(Self::Trained(Model::load(name)?.configured(overlays)?.into()))
    }

    /// A model file with the recipe in use, or for Griffin-Lim that recipe alone, as JSON.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        match self {
            Self::Trained(model) => model.to_bytes(),
            Self::GriffinLim(recipe) => Ok(serde_json::to_vec(recipe)?),
        }
    }

    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        Ok(match serde_json::from_slice(bytes) {
            Ok(keys) => Self::GriffinLim(MelConfig::from_keys(&keys)?.into()),
            Err(_) => Self::Trained(Model::from_bytes(bytes)?.into()),
        })
    }

    pub fn recipe(&self) -> &MelConfig {
        match self {
            Self::Trained(model) => &model.spec.mel,
            Self::GriffinLim(recipe) => recipe,
        }
    }

    pub fn model(&self) -> Option<&Model> {
        match self {
            Self::Trained(model) => Some(model),
            Self::GriffinLim(_) => None,
        }
    }

    pub fn is_spectral(&self) -> bool {
        self.model().is_some_and(|model| matches!(model.spec.model, Architecture::Spectral(_)))
    }

    pub fn is_pitched(&self) -> bool {
        self.model().is_some_and(|model| model.spec.model.is_pitched())
    }

    /// Griffin-Lim takes the processor's cores, whatever was selected.
    pub fn workers(&self, selection: &Selection, compute: Compute) -> Result<Workers> {
        self.model().map_or_else(Workers::cores, |_| Workers::open(selection, compute))
    }
}
