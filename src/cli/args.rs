//! Groups of flags that several commands share.

use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;
use clap::builder::{PossibleValuesParser, TypedValueParser};

use super::console::{Console, warn};
use crate::config::doubts;
use crate::config::{Config, Overlay};
use crate::data::dataset::Dataset;
use crate::data::inputs::{Accept, Inputs};
use crate::data::{Reading, load_stats};
use crate::error::usage;
use crate::mel_array::MelLayout;
use crate::model::{Compute, Kernels, Model, Sampling, Spec};
use crate::voice::recipe_overlay;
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
    pub fn overlays(&self, flags: &[Flag]) -> Result<Vec<Overlay>> {
        let mut overlays = Vec::from_iter(
            self.config.as_deref().map(|file| load_stats(Overlay::open(file)?, Some(file))).transpose()?,
        );
        let mut set = load_stats(Overlay::from_assignments(&self.set)?, None)?;
        let given = flags.iter().filter_map(|(key, value)| Some((key.to_string(), value.clone()?)));
        let mut flags = Overlay { origin: "the flags".into(), keys: given.collect() };
        if let Some(toml::Value::String(recipe)) = flags.keys.remove("mel.recipe") {
            set.keys.remove("mel.recipe");
            let recipe = recipe_overlay(&recipe)?;
            overlays.push(if recipe.names_recipe() { recipe.spelled_out(&overlays)? } else { recipe });
        }
        overlays.extend([set, flags]);
        Ok(overlays)
    }

    pub fn resolve(&self, start: Option<&Spec>, flags: &[Flag]) -> Result<Config> {
        let overlays = self.overlays(flags)?;
        if let Some(start) = start {
            return start.resolve(&overlays);
        }
        let config = Config::resolve(&overlays)?;
        doubts(&config.mel, &overlays).iter().for_each(warn);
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

    /// Type of the matrix operands; auto is the fastest on the device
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

// The flags of every command that reads INPUT.
#[derive(clap::Args, Clone, Debug, Default)]
pub struct InputArgs {
    /// Fail on audio that would be skipped or salvaged
    #[arg(long)]
    pub strict: bool,

    /// Where a list's clips are [default: the list's folder, one beside it, or the working directory]
    #[arg(long, value_name = "DIR")]
    pub audio_dir: Option<PathBuf>,
}

#[derive(clap::Args, Clone, Copy, Debug, Default)]
pub struct MelArgs {
    /// How to read a square mel [default: as its values or the other mels show]
    #[arg(long, value_name = "bands-first|frames-first")]
    pub layout: Option<MelLayout>,
}

/// The recipe of the first dataset among `inputs`, for a voice that has none of its own.
pub fn dataset_recipe(inputs: &Inputs) -> Result<Option<Overlay>> {
    inputs.datasets.first().map(|folder| Ok(Overlay::of_mel("the dataset", &Dataset::open(folder)?.mel))).transpose()
}

impl InputArgs {
    pub fn find(&self, paths: &[PathBuf], accept: Accept) -> Result<Inputs> {
        Inputs::find(paths, accept, self.audio_dir.as_deref())
    }

    pub fn reading(&self) -> Reading<'static> {
        Reading { strict: self.strict, observer: &Console, ..Reading::default() }
    }
}

pub const MOST_STREAMS: i64 = 4096;

// How `synth` and `eval` draw samples.
#[derive(clap::Args, Clone, Copy)]
#[command(next_help_heading = "Generation")]
pub struct SamplingArgs {
    /// The same seed repeats the same samples
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub seed: u64,

    /// Below 1 is cleaner and duller; 0 always takes the likeliest class [default: the model's own]
    #[arg(long, value_name = "T", allow_negative_numbers = true)]
    pub temperature: Option<f64>,

    /// Pieces that a device generates at once; 1 makes each clip one unbroken sequence [default: chosen for the device]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=MOST_STREAMS))]
    pub streams: Option<u16>,
}

impl SamplingArgs {
    pub fn flag(&self) -> Flag<'static> {
        ("synth.temperature", self.temperature.map(Into::into))
    }

    /// Refuses the flags that mean nothing to the model.
    pub fn sampling(&self, model: Option<&Model>) -> Result<Sampling> {
        let given = [self.temperature.map(|_| "--temperature"), self.streams.map(|_| "--streams")];
        let reason = model.and_then(|model| model.spec.model.lacks("synth.temperature"));
        match given.into_iter().flatten().next().zip(reason) {
            Some((flag, reason)) => Err(usage(format!("{flag} was given, but {reason}"), "leave it out")),
            None => Ok(Sampling { seed: self.seed, streams: self.streams.map(usize::from) }),
        }
    }
}
