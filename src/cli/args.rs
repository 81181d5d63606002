//! Groups of flags that several commands share.

use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;
use clap::builder::{PossibleValuesParser, TypedValueParser};

use super::console::warn;
use crate::config::{Config, Overlay};
use crate::data::load_stats;
use crate::features::doubts;
use crate::model::{Compute, Kernels, Spec};
use crate::voice::recipe_layer;
use crate::wording::printable;
use melwave_kernels::Precision;

#[derive(clap::Args, Clone, Debug, Default)]
#[command(next_help_heading = "Config")]
pub struct ConfigArgs {
    /// A TOML file, or a built-in config that `melwave config` lists [default: a given model's, or wavenet-base]
    #[arg(long, value_name = "NAME|FILE")]
    pub config: Option<PathBuf>,

    /// Override one config key, as in train.log_every=1; repeatable
    #[arg(long, value_name = "KEY=VALUE")]
    pub set: Vec<String>,
}

/// A flag's config key, and its value if the flag was given.
pub type Flag<'a> = (&'a str, Option<toml::Value>);

impl ConfigArgs {
    /// The file, then `--set`, then `flags`: each beats those before it. But the flag of `mel.recipe`, which stands for
    /// the whole section, comes before the keys that `--set` changes in it.
    pub fn layers(&self, flags: &[Flag]) -> Result<Vec<Overlay>> {
        let mut layers = Vec::from_iter(
            self.config.as_deref().map(|file| load_stats(Overlay::open(file)?, Some(file))).transpose()?,
        );
        let mut set = load_stats(Overlay::from_assignments(&self.set)?, None)?;
        let given = flags.iter().filter_map(|(key, value)| Some((key.to_string(), value.clone()?)));
        let mut flags = Overlay { origin: "the flags".into(), keys: given.collect() };
        if let Some(toml::Value::String(recipe)) = flags.keys.remove("mel.recipe") {
            set.keys.remove("mel.recipe");
            let recipe = recipe_layer(&recipe)?;
            layers.push(if recipe.names_recipe() { recipe.spelled_out(&layers)? } else { recipe });
        }
        layers.extend([set, flags]);
        Ok(layers)
    }

    pub fn resolve(&self, start: Option<&Spec>, flags: &[Flag]) -> Result<Config> {
        let layers = self.layers(flags)?;
        if let Some(start) = start {
            return start.resolve(&layers);
        }
        let config = Config::resolve(&layers)?;
        doubts(&config.mel, &layers).iter().for_each(warn);
        Ok(config)
    }
}

#[derive(clap::ValueEnum, Clone, Copy, Debug, Default)]
enum PrecisionChoice {
    #[default]
    Auto,
    F32,
    Bf16,
}

#[derive(clap::Args, Clone, Copy, Debug, Default)]
#[command(next_help_heading = "Compute")]
pub struct ComputeArgs {
    /// reference is plain candle; auto is fused wherever that supports the shape; fused fails rather than fall back
    #[arg(long, default_value = "auto", value_parser = kernels())]
    kernels: Kernels,

    /// Type of the matrix operands; auto is bf16 where the device has it
    #[arg(long, value_enum, default_value_t)]
    precision: PrecisionChoice,
}

fn kernels() -> impl TypedValueParser<Value = Kernels> {
    PossibleValuesParser::new(["auto", "fused", "reference"]).map(|word| match word.as_str() {
        "fused" => Kernels::Fused,
        "reference" => Kernels::Reference,
        _ => Kernels::Auto,
    })
}

impl ComputeArgs {
    pub fn choice(&self) -> Compute {
        let precision = match self.precision {
            PrecisionChoice::Auto => None,
            PrecisionChoice::F32 => Some(Precision::F32),
            PrecisionChoice::Bf16 => Some(Precision::Bf16),
        };
        Compute { kernels: self.kernels, precision }
    }
}

#[derive(clap::Args, Clone, Copy, Debug, Default)]
#[command(next_help_heading = "Output")]
pub struct OutputArgs {
    /// Print the result as one JSON object
    #[arg(long)]
    pub json: bool,
}

impl OutputArgs {
    /// Prints the command's result on stdout, in one form or the other.
    pub fn print(&self, json: &serde_json::Value, text: impl AsRef<str>) -> Result<()> {
        let lines = || text.as_ref().lines().map(printable).collect::<Vec<_>>().join("\n");
        Ok(writeln!(std::io::stdout(), "{}", if self.json { json.to_string() } else { lines() })?)
    }
}

/// `result` with the keys of `more`.
pub fn merged(mut result: serde_json::Value, more: impl serde::Serialize) -> serde_json::Value {
    if let (Some(keys), serde_json::Value::Object(more)) = (result.as_object_mut(), serde_json::json!(more)) {
        keys.extend(more);
    }
    result
}
