//! From overlays of keys to one checked [`Config`].

use anyhow::Result;
use serde::Serialize;
use serde::de::DeserializeOwned;
use toml::{Table, Value};

use super::suggest::{did_you_mean, nearest, suggestion};
use super::{Architecture, Config, MelConfig, Overlay, built_in, recipe_names};
use crate::architecture::SpectralConfig;
use crate::error::usage;

const SECTIONS: [&str; 5] = ["mel", "audio", "model", "train", "synth"];
/// Phases that start from noise need more of Griffin-Lim than pulses do.
const UNPITCHED_ROUNDS: usize = 16;
/// The built-in configs that have the pitch source, and their stages without it.
const UNPITCHED_STAGES: [(&str, i64); 2] = [("spectral-small", 3), ("spectral-base", 8)];

impl Config {
    /// Later overlays beat earlier ones. What none of them gives comes from the mel recipe and the model's kind.
    pub fn resolve(overlays: &[Overlay]) -> Result<Self> {
        let kinds = Architecture::KINDS.map(|(kind, _)| kind);
        let kind = overlays.iter().rev().find_map(|overlay| choice(overlay, "model.kind", &kinds));
        let mut config = Self::default_for(Architecture::KINDS[kind.unwrap_or(Ok(0))?].1)?;
        let mut overlay_kind = None;
        for overlay in overlays {
            // The sizes of one kind of model mean nothing for another.
            overlay_kind = overlay.keys.get("model.kind").and_then(Value::as_str).or(overlay_kind);
            let mut overlay = overlay.clone();
            if overlay_kind.is_some_and(|own| own != config.model.kind()) {
                overlay.keys.retain(|key, _| !key.starts_with("model."));
            }
            config.check_keys(&overlay)?;
            config.audio = apply(config.audio, "audio", &overlay)?;
            config.model = apply(config.model, "model", &overlay)?;
            config.train = apply(config.train, "train", &overlay)?;
            config.synth = apply(config.synth, "synth", &overlay)?;
        }
        config.mel = resolve_mel(overlays)?;
        // A default must not refuse a short hop, least of all to a command that does not train.
        if !overlays.iter().any(|overlay| overlay.keys.contains_key("train.segment_frames")) {
            config.mel.validate()?;
            config.train.segment_frames = config.train.segment_frames.max(config.least_frames());
        }
        config.validate()?;
        Ok(config)
    }

    pub fn from_toml(text: &str) -> Result<Self> {
        Self::resolve(&[Overlay::parse("config.toml", text)?])
    }

    /// Every key of the sections that the model has, resolved.
    pub fn to_toml(&self) -> String {
        let text = toml::to_string(self).unwrap_or_else(|error| unreachable!("a config is plain data: {error}"));
        let has = |section: &&str| self.model.lacks(section.trim_start_matches('[')).is_none();
        text.split_inclusive("\n\n").filter(has).collect()
    }

    fn default_for(name: &str) -> Result<Self> {
        let mut sections: Table = built_in(name).unwrap_or_default().parse()?;
        sections.insert("mel".into(), Value::try_from(MelConfig::default())?);
        let mut config: Self = sections.try_into()?;
        // Models, runs and users' files that name no source have none, whatever the built-in config has.
        if let Architecture::Spectral(shape) = &mut config.model {
            *shape = SpectralConfig::new(UNPITCHED_ROUNDS, shape.stages, shape.blocks, shape.width);
        }
        Ok(config)
    }

    /// The full name of every key.
    pub fn keys(&self) -> Vec<String> {
        Overlay::from_sections("", table(self)).keys.into_iter().map(|(key, _)| key).collect()
    }

    fn check_keys(&self, overlay: &Overlay) -> Result<()> {
        let known = self.keys();
        let Some(key) = overlay.keys.keys().find(|key| !known.contains(key)) else { return Ok(()) };
        let names: Vec<&str> = known.iter().map(String::as_str).collect();
        let section = key.split('.').next().unwrap_or_default();
        let siblings: Vec<&str> =
            names.iter().copied().filter(|name| name.split('.').next() == Some(section)).collect();
        let elsewhere = || nearest(key, &names).filter(|_| siblings.is_empty() || section != "model");
        let remedy = match nearest(key, &siblings).or_else(elsewhere) {
            Some(meant) => did_you_mean(meant),
            None if siblings.is_empty() => format!("a key belongs to one of the sections {}", SECTIONS.join(", ")),
            None if section == "model" => format!("a {} has {}", self.model.kind(), siblings.join(", ")),
            None => format!("use one of {}", siblings.join(", ")),
        };
        Err(usage(format!("unknown config key {key} in {}", overlay.origin), remedy))
    }
}

/// Which of `words` the overlay chooses for `key`, if it has that key.
fn choice(overlay: &Overlay, key: &str, words: &[&str]) -> Option<Result<usize>> {
    let value = overlay.keys.get(key)?;
    let word = value.as_str().unwrap_or_default();
    let unknown =
        || usage(format!("{key} in {} is {value}, which is unknown", overlay.origin), suggestion(word, words));
    Some(words.iter().position(|known| *known == word).ok_or_else(unknown))
}

impl Overlay {
    /// With every key of the mel, so that nothing is left of a model's, a run's or another recipe's. Only the keys of
    /// `earlier` overlays that name no recipe stay, since they are meant for whichever is chosen.
    pub fn spelled_out(self, earlier: &[Overlay]) -> Result<Self> {
        let kept = earlier.iter().filter(|overlay| !overlay.names_recipe());
        let mut whole = Self::of_mel(&self.origin, &resolve_mel(&Vec::from_iter(kept.chain([&self]).cloned()))?);
        whole.keys.extend(self.keys);
        Ok(whole)
    }

    /// A built-in config as it describes the stored models that were trained with it and have no pitch source.
    pub fn without_pitch_source(mut self) -> Self {
        if let Some((_, stages)) = UNPITCHED_STAGES.into_iter().find(|(name, _)| *name == self.origin) {
            self.keys.remove("model.source");
            self.keys.insert("model.rounds".into(), (UNPITCHED_ROUNDS as i64).into());
            self.keys.insert("model.stages".into(), stages.into());
        }
        self
    }

    pub fn of_mel(origin: &str, mel: &MelConfig) -> Self {
        Self::from_sections(origin, Table::from_iter([("mel".to_string(), table(mel).into())]))
    }
}

fn resolve_mel(overlays: &[Overlay]) -> Result<MelConfig> {
    (0..overlays.len())
        .try_fold(MelConfig::default(), |mel, index| apply_mel(&mel, &overlays[index], &overlays[..index]))
}

/// Another recipe keeps just those earlier values that departed from the recipe before, or were given without one. A
/// window that fills the FFT goes on filling it, and a pad that aligns the frames as the recipe does goes on doing so.
fn apply_mel(mel: &MelConfig, overlay: &Overlay, earlier: &[Overlay]) -> Result<MelConfig> {
    let recipe = |name: &str| MelConfig::named(name).unwrap_or_default();
    let names = recipe_names();
    let chosen = choice(overlay, "mel.recipe", &names).transpose()?;
    let named = recipe(chosen.map_or(&mel.recipe, |index| names[index]));
    let before = table(&recipe(&mel.recipe));
    let mut keys = table(&named);
    let since_recipe = earlier.iter().rev().take_while(|overlay| !overlay.names_recipe());
    let given: Vec<&str> = since_recipe.flat_map(|overlay| overlay.section("mel")).map(|(key, _)| key).collect();
    keys.extend(
        table(mel).into_iter().filter(|(key, value)| before.get(key) != Some(value) || given.contains(&&**key)),
    );
    let mut next = MelConfig { recipe: named.recipe, ..apply(keys.try_into()?, "mel", overlay)? };
    if mel.win == mel.n_fft && named.win == named.n_fft && !overlay.keys.contains_key("mel.win") {
        next.win = next.n_fft;
    }
    // What a model file leaves out is the named recipe's, as it stands.
    if mel.pad == mel.fitting_pad() && !overlay.keys.contains_key("mel.pad") && overlay.origin != Overlay::MODEL_HEADER
    {
        next.pad = next.fitting_pad();
    }
    Ok(next)
}

fn table(value: &impl Serialize) -> Table {
    Table::try_from(value).unwrap_or_else(|error| unreachable!("a config is plain data: {error}"))
}

/// Takes the keys one at a time, so that an error names the one at fault.
fn apply<T: Serialize + DeserializeOwned>(mut typed: T, section: &str, overlay: &Overlay) -> Result<T> {
    for (key, given) in overlay.section(section) {
        let mut keys = table(&typed);
        let Some(current) = keys.get(key).cloned() else { continue };
        keys.insert(key.into(), converted(given, &current));
        typed = keys.try_into().map_err(|error: toml::de::Error| {
            let expected = match current {
                Value::Integer(_) => "a whole number, 0 or more and not too large".into(),
                Value::Float(_) => "a number".into(),
                Value::Boolean(_) => "true or false".into(),
                Value::Array(_) if section == "train" => r#"a list of names, such as ["hifigan", "vocos"]"#.into(),
                Value::Array(_) => "a file's name, or a list of means and a list of scales".into(),
                _ => error.message().split_once("expected ").map_or("a word", |(_, choices)| choices).replace('`', ""),
            };
            usage(format!("{section}.{key} in {} is {given}", overlay.origin), format!("it must be {expected}"))
        })?;
    }
    Ok(typed)
}

/// People write `1e5` for a count of steps, and Python's `True`.
fn converted(given: &Value, current: &Value) -> Value {
    match (given, current) {
        (Value::Float(number), Value::Integer(_)) if number.fract() == 0.0 && number.abs() < 1e15 => {
            Value::Integer(*number as i64)
        }
        (Value::String(word), Value::Boolean(_)) => word.to_lowercase().parse().map_or(given.clone(), Value::Boolean),
        _ => given.clone(),
    }
}

/// A key on which two configs disagree.
#[derive(Debug, PartialEq)]
pub struct Difference {
    pub key: String,
    pub left: String,
    pub right: String,
}

/// Two kinds of model differ in `model.kind`, and not also in the keys that only one of them has.
pub fn differences(left: &Config, right: &Config) -> Vec<Difference> {
    let [left, right] = [left, right].map(|config| Overlay::from_sections("", table(config)).keys);
    let differing = left.into_iter().filter_map(|(key, left)| {
        let right = right.get(&key).filter(|&right| *right != left)?;
        // Statistics are too many to print.
        let text = |value: &Value| match value.to_string() {
            text if text.len() > 60 => {
                format!("{}… (checksum {:08x})", &text[..text.floor_char_boundary(24)], crc32c::crc32c(text.as_bytes()))
            }
            text => text,
        };
        Some(Difference { key, left: text(&left), right: text(right) })
    });
    differing.collect()
}
