//! A command's config, where a trained model may fix most of it.

use anyhow::Result;

use super::{Model, Spec};
use crate::config::{Architecture, Config, MelConfig, Overlay, RECIPES, built_in, differences};
use crate::error::usage;

impl Spec {
    /// This model's config under `layers`, which may change `[train]`, `[synth]` and the open keys. A model that reads no
    /// mel bands also takes any mel with its own `n_fft` and `hop`.
    pub fn resolve(&self, layers: &[Overlay]) -> Result<Config> {
        let mut own = self.layer()?;
        let is_bound = self.model.reads_mel_bands();
        // A recipe is meant as it stands, without the model's departures from its own. A built-in config only shows
        // the default.
        if layers.iter().any(|layer| layer.names_recipe() && built_in(&layer.origin).is_none()) {
            own.keys.retain(|key, _| !key.starts_with("mel."));
        }
        let config = Config::resolve(&[&[own], layers].concat())?;
        let MelConfig { n_fft, hop, .. } = self.mel;
        let mel = if is_bound { self.mel.clone() } else { MelConfig { n_fft, hop, ..config.mel.clone() } };
        let fixed = Config { model: self.model, mel, audio: self.audio, ..config.clone() };
        let changes =
            differences(&fixed, &config).into_iter().filter(|change| !Architecture::OPEN_KEYS.contains(&&*change.key));
        let changes: Vec<_> =
            changes.map(|change| format!("{} is {}, not {}", change.key, change.left, change.right)).collect();
        if changes.is_empty() {
            return Ok(config);
        }
        let remedy = if is_bound {
            "a WaveNet or LSTM keeps its [model], [mel] and [audio] sections: name no recipe, and leave those keys out, \
             or use a model that was trained with them"
                .to_string()
        } else {
            let recipes = self.fitting_recipes().map(|recipe| format!(", {}", recipe.recipe)).collect::<String>();
            format!(
                "a spectral model keeps its [model] section, mel.n_fft and mel.hop: use another model, or a recipe that \
                 fits this one (its own{recipes})"
            )
        };
        Err(usage(format!("the model differs from the config: its {}", changes.join("; ")), remedy))
    }

    /// The named recipes that a model which reads no mel bands can speak.
    pub fn fitting_recipes(&self) -> impl Iterator<Item = MelConfig> {
        let named = RECIPES.into_iter().filter_map(MelConfig::named);
        named.filter(|recipe| matches!(self.model, Architecture::Spectral(config) if config.fits(&self.mel, recipe)))
    }
}

impl Model {
    /// With the keys of `layers` in place of its own.
    pub fn configured(mut self, layers: &[Overlay]) -> Result<Self> {
        Config { model: self.spec.model, synth: self.spec.synth, mel: self.spec.mel, .. } =
            self.spec.resolve(layers)?;
        Ok(self)
    }
}
