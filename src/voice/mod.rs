//! What a `MODEL` argument stands for, and its speakers on a command's devices.

mod griffin_lim;
mod recipe;
mod speakers;

use std::path::Path;

use anyhow::Result;

pub use self::recipe::{keys_overlay, lacks_recipe, recipe_needed, recipe_overlay};
pub use self::speakers::{Speakers, Writer};
use crate::config::{Config, MelConfig, Overlay};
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

    pub fn is_pitched(&self) -> bool {
        self.model().is_some_and(|model| model.spec.model.is_pitched())
    }

    /// Griffin-Lim takes the processor's cores, whatever was selected.
    pub fn workers(&self, selection: &Selection, compute: Compute) -> Result<Workers> {
        self.model().map_or_else(Workers::cores, |_| Workers::open(selection, compute))
    }
}
