//! Groups of flags that several commands share.

use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;

use crate::config::{Config, Layer, MelConfig, differences};
use crate::error::usage;
use crate::features::MelBasis;
use crate::kernels::Precision;
use crate::model::{Kernels, Spec};
use crate::report;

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
    /// `flags` beat `--set`, which beats the file. A model to `start` from fixes all but `[train]` and the dropout.
    pub fn resolve(&self, start: Option<&Spec>, flags: &[Flag]) -> Result<Config> {
        let mut layers = Vec::from_iter(start.map(Spec::layer).transpose()?);
        layers.extend(self.config.as_deref().map(Layer::open).transpose()?);
        layers.push(Layer::from_assignments(&self.set)?);
        let given = flags.iter().filter_map(|(key, value)| Some((key.to_string(), value.clone()?)));
        layers.push(Layer { origin: "the flags".into(), keys: given.collect() });
        let config = Config::resolve(&layers)?;
        match start {
            Some(start) => refuse_changes(start, &config)?,
            None => {
                MelBasis::new(&config.mel).warning().inspect(|warning| report::warn(warning));
                if layers.iter().all(|layer| !layer.keys.contains_key("mel.pad")) {
                    warn_of_stale_pad(&config.mel);
                }
            }
        }
        Ok(config)
    }
}

fn refuse_changes(start: &Spec, config: &Config) -> Result<()> {
    let fixed = Config { model: start.model, mel: start.mel.clone(), audio: start.audio, ..config.clone() };
    let changes = differences(&fixed, config).into_iter().filter(|change| change.key != "model.dropout");
    let changes: Vec<_> =
        changes.map(|change| format!("{} is {}, not {}", change.key, change.left, change.right)).collect();
    if changes.is_empty() {
        return Ok(());
    }
    let remedy = "a trained model keeps its [model], [mel] and [audio] sections: leave those keys out";
    Err(usage(format!("the model differs from the config: its {}", changes.join("; ")), remedy))
}

/// A recipe's pad centres its own window on the frame, and no other.
fn warn_of_stale_pad(mel: &MelConfig) {
    let Some(recipe) = MelConfig::named(&mel.recipe) else { return };
    let fitting = if 2 * recipe.pad == recipe.n_fft { mel.n_fft / 2 } else { (mel.n_fft - mel.hop) / 2 };
    if mel.pad != fitting {
        let (pad, name) = (mel.pad, &mel.recipe);
        report::warn(format!("mel.pad is still {pad}; to align frames as {name} does, add --set mel.pad={fitting}"));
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
    #[arg(long, value_enum, default_value_t)]
    pub kernels: Kernels,

    /// Type of the matrix operands; auto is bf16 where the device has it
    #[arg(long, value_enum, default_value_t)]
    precision: PrecisionChoice,
}

impl ComputeArgs {
    /// `None` leaves it to the device.
    pub fn precision(&self) -> Option<Precision> {
        match self.precision {
            PrecisionChoice::Auto => None,
            PrecisionChoice::F32 => Some(Precision::F32),
            PrecisionChoice::Bf16 => Some(Precision::Bf16),
        }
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
        let lines = || text.as_ref().lines().map(report::printable).collect::<Vec<_>>().join("\n");
        Ok(writeln!(std::io::stdout(), "{}", if self.json { json.to_string() } else { lines() })?)
    }
}
