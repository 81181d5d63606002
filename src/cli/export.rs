//! `melwave export`.

use std::path::PathBuf;

use anyhow::Result;
use serde_json::json;

use super::args::{ConfigArgs, OutputArgs};
use crate::export::export;
use crate::model::Model;
use crate::output::Guard;
use crate::voice::{Voice, lacks_recipe, recipe_needed};
use crate::wording::{json_path, shown};

/// Write a spectral model as one ONNX file, which takes mels and gives samples
#[derive(clap::Args)]
#[command(after_help = "Examples:
  melwave export models/voice --out voice.onnx
  melwave export models/voice --recipe hifigan --out for-matcha.onnx")]
pub struct Args {
    /// A model file, a checkpoint, a run folder, universal or universal-small
    model: PathBuf,

    /// The file to write
    #[arg(long, value_name = "FILE.onnx")]
    out: PathBuf,

    /// The recipe of the mels that it will be given, which a built-in voice needs [default: the model's]
    #[arg(long, value_name = "NAME|FILE")]
    recipe: Option<String>,

    /// Take a mel piece by piece, with a state between the calls; needs the pitch source
    #[arg(long)]
    stream: bool,

    #[command(flatten)]
    config: ConfigArgs,

    #[command(flatten)]
    output: OutputArgs,
}

pub fn run(args: Args) -> Result<()> {
    let overlays = args.config.overlays(&[("mel.recipe", args.recipe.clone().map(Into::into))])?;
    let voice = Voice::open(&args.model, &overlays)?;
    let mut guard = Guard::default();
    guard.protect(args.config.config.iter().chain([&Model::file_of(&args.model)]));
    guard.protect(&args.recipe);
    if let Some(model) = voice.model().filter(|_| lacks_recipe(&args.model, &overlays)) {
        return Err(recipe_needed(model, None));
    }
    let bytes = export(&voice, args.stream, &args.out, &guard)?;
    let mel = voice.recipe();
    let path = shown(&args.out);
    let result = json!({
        "file": json_path(&args.out), "bytes": bytes, "recipe": mel.recipe, "mels": mel.mels, "rate": mel.rate, "hop": mel.hop,
    });
    args.output.print(&result, format!("wrote {path}: {} mels in, samples at {} Hz out", mel.recipe, mel.rate))
}
