//! `melwave preprocess`.

use std::path::PathBuf;

use anyhow::Result;
use serde_json::json;

use super::args::{ConfigArgs, InputArgs, OutputArgs};
use super::devices::DeviceArgs;
use crate::config::recipe_names;
use crate::data::inputs::Accept;
use crate::data::{Export, Preprocessing, Reading};
use crate::wording::{counted, shown};

/// Decode recordings and compute their mels once, into a dataset that opens at once
#[derive(clap::Args)]
#[command(after_help = "Examples:
  melwave preprocess recordings --out dataset
  melwave preprocess metadata.csv --out dataset --recipe hifigan --npy
  melwave preprocess recordings --out dataset --set mel.fmax=7600 --device-ids 3,4")]
pub struct Args {
    /// Audio files, folders, list files or datasets
    #[arg(required = true, value_name = "INPUT")]
    inputs: Vec<PathBuf>,

    /// The dataset's folder; an earlier dataset there is replaced
    #[arg(long, value_name = "DATASET")]
    out: PathBuf,

    /// The kind of mel [default: the config's, else tacotron2]
    #[arg(long, value_name = "NAME", value_parser = recipe_names())]
    recipe: Option<String>,

    /// Also write each clip's mel and mu-law codes as NumPy files
    #[arg(long)]
    npy: bool,

    /// Like --npy, and also write each clip's one-hot rows, which take 256 bytes a sample at 8 bits
    #[arg(long)]
    one_hot: bool,

    #[command(flatten)]
    input: InputArgs,

    #[command(flatten)]
    config: ConfigArgs,

    #[command(flatten)]
    devices: DeviceArgs,

    #[command(flatten)]
    output: OutputArgs,
}

pub fn run(args: Args) -> Result<()> {
    let config = args.config.resolve(None, &[("mel.recipe", args.recipe.map(Into::into))])?;
    let selection = args.devices.select()?;
    let exports: &[Export] = match (args.one_hot, args.npy) {
        (true, _) => &Export::ALL,
        (false, true) => &[Export::Mel, Export::Codes],
        (false, false) => &[],
    };
    let inputs = args.input.find(&args.inputs, Accept::Audio)?;
    let (Reading { strict, observer, .. }, devices) = (args.input.reading(), &selection.open_all()?);
    let recipe = &config.mel;
    let audio = &config.audio;
    let (dataset, report) =
        Preprocessing { recipe, audio, exports, strict, devices, observer }.run(&inputs, &args.out)?;

    let clips = dataset.records.len();
    let skipped = report.skipped.len();
    let seconds = dataset.records.iter().map(|record| record.samples).sum::<usize>() as f64 / f64::from(recipe.rate);
    let shares = selection.members.iter().zip(&report.shares);
    let devices: Vec<_> = shares.map(|(member, clips)| json!({ "id": member.id, "clips": clips })).collect();
    let json = json!({ "clips": clips, "seconds": seconds, "devices": devices, "skipped": report.skipped });
    let clips = counted(clips, "clip");
    let out = shown(&args.out);
    let left_out = if skipped > 0 { format!("; {skipped} skipped") } else { String::new() };
    args.output.print(&json, format!("{out}: {clips}, {seconds:.1} s, {} mels{left_out}", recipe.recipe))
}
