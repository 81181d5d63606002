//! What a model is, apart from any device, and which of that a command's config may change.

use std::ops::Range;

use anyhow::Result;

use crate::error::usage;
use melwave_core::spectral::SpectralModel;

use crate::architecture::{Dimensions, Geometry, Layout};
use crate::config::{
    Architecture, AudioConfig, Config, MelConfig, Overlay, RECIPES, SynthConfig, built_in, differences,
};

/// Everything about a model that training does not change.
#[derive(Clone, Debug, PartialEq)]
pub struct Spec {
    pub model: Architecture,
    pub mel: MelConfig,
    pub audio: AudioConfig,
    pub synth: SynthConfig,
    /// `cond.mean`: each band's mean over the training audio. Empty for a model that reads no mel bands.
    pub mel_mean: Vec<f32>,
    /// `cond.std`, at least 0.1.
    pub mel_std: Vec<f32>,
}

impl Spec {
    pub fn new(config: &Config, statistics: (Vec<f32>, Vec<f32>)) -> Self {
        let (mel_mean, mel_std) = if config.model.reads_mel_bands() { statistics } else { Default::default() };
        let Config { model, mel, audio, synth, .. } = config.clone();
        Self { model, mel, audio, synth, mel_mean, mel_std }
    }

    pub fn baseline_loss(&self) -> Option<f64> {
        self.model.baseline_loss(self.dimensions())
    }

    /// Each band's mean and deviation over the training audio, if this kind keeps them.
    pub fn statistics(&self) -> Option<(&[f32], &[f32])> {
        (!self.mel_mean.is_empty()).then_some((&self.mel_mean, &self.mel_std))
    }

    pub fn dimensions(&self) -> Dimensions {
        Dimensions::of(&self.mel, &self.audio)
    }

    pub fn geometry(&self) -> Geometry {
        self.model.geometry(self.dimensions())
    }

    /// The tensors of the whole model.
    pub fn layout(&self) -> Layout {
        self.layout_of(0..self.model.layers())
    }

    pub fn layout_of(&self, layers: Range<usize>) -> Layout {
        self.model.layout(self.dimensions(), layers)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Model {
    pub spec: Spec,
    /// In the order of [`Spec::layout`].
    pub weights: Vec<f32>,
}

impl From<SpectralModel> for Model {
    fn from(SpectralModel { config, recipe, weights }: SpectralModel) -> Self {
        let spec = Spec {
            model: Architecture::Spectral(config),
            mel: recipe,
            audio: AudioConfig::default(),
            synth: SynthConfig::default(),
            mel_mean: Vec::new(),
            mel_std: Vec::new(),
        };
        Self { spec, weights }
    }
}

impl Spec {
    /// This model's config under `overlays`, which may change `[train]`, `[synth]` and the open keys. A model that reads no
    /// mel bands also takes any mel with its own `n_fft` and `hop`, and with the pitch source any others too.
    pub fn resolve(&self, overlays: &[Overlay]) -> Result<Config> {
        let mut own = self.overlay()?;
        let is_bound = self.model.reads_mel_bands();
        // A recipe is meant as it stands, without the model's departures from its own. A built-in config only shows
        // the default.
        if overlays.iter().any(|overlay| overlay.names_recipe() && built_in(&overlay.origin).is_none()) {
            own.keys.retain(|key, _| !key.starts_with("mel."));
        }
        let fitted = |overlay: Overlay| if self.model.is_pitched() { overlay } else { overlay.without_pitch_source() };
        let config = Config::resolve(&Vec::from_iter([own].into_iter().chain(overlays.iter().cloned().map(fitted))))?;
        let &MelConfig { n_fft, hop, .. } = if self.model.is_pitched() { &config.mel } else { &self.mel };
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
        } else if self.model.is_pitched() {
            "a trained model keeps its [model] section: leave those keys out, or use another model".to_string()
        } else {
            let recipes = self.fitting_recipes().map(|recipe| format!(", {}", recipe.recipe)).collect::<String>();
            format!(
                "a spectral model without the pitch source keeps its [model] section, mel.n_fft and mel.hop: use another \
                 model, or a recipe that fits this one (its own{recipes})"
            )
        };
        Err(usage(format!("the model differs from the config: its {}", changes.join("; ")), remedy))
    }

    /// The named recipes that a model which reads no mel bands can speak.
    pub fn fitting_recipes(&self) -> impl Iterator<Item = MelConfig> {
        let named = RECIPES.into_iter().filter_map(MelConfig::named);
        named.filter(|recipe| matches!(self.model, Architecture::Spectral(config) if config.require_fit(&self.mel, recipe).is_ok()))
    }
}

impl Model {
    /// With the keys of `overlays` in place of its own.
    pub fn configured(mut self, overlays: &[Overlay]) -> Result<Self> {
        Config { model: self.spec.model, synth: self.spec.synth, mel: self.spec.mel, .. } =
            self.spec.resolve(overlays)?;
        Ok(self)
    }
}
