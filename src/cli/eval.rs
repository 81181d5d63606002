//! `melwave eval`.

use std::path::PathBuf;

use anyhow::Result;
use serde_json::{Value, json};

use super::args::{ComputeArgs, ConfigArgs, InputArgs, OutputArgs, SamplingArgs, dataset_recipe, merged};
use super::console::Console;
use super::devices::DeviceArgs;
use crate::data::Corpus;
use crate::data::inputs::Accept;
use crate::eval::{Evaluation, Figures, evaluate};
use crate::model::Model;
use crate::voice::lacks_recipe;
use crate::wording::{json_path, shown};
use crate::workers::Workers;

/// Score a model on recordings
#[derive(clap::Args)]
#[command(after_help = "Examples:
  melwave eval models/voice held-out
  melwave eval models/voice held-out --generate --temperature 0.8 --json")]
pub struct Args {
    /// A model file, a checkpoint, a run folder, universal or universal-small
    model: PathBuf,

    /// Audio files, folders of them, datasets or list files
    #[arg(required = true, value_name = "INPUT")]
    inputs: Vec<PathBuf>,

    /// Also generate each clip freely, and report mel distance and STOI beside Griffin-Lim's
    #[arg(long)]
    generate: bool,

    /// The recipe of the mels, where the model speaks several [default: the model's]
    #[arg(long, value_name = "NAME|FILE")]
    recipe: Option<String>,

    #[command(flatten)]
    input: InputArgs,

    #[command(flatten)]
    sampling: SamplingArgs,

    #[command(flatten)]
    config: ConfigArgs,

    #[command(flatten)]
    devices: DeviceArgs,

    #[command(flatten)]
    compute: ComputeArgs,

    #[command(flatten)]
    output: OutputArgs,
}

pub fn run(args: Args) -> Result<()> {
    let overlays = args.config.overlays(&[("mel.recipe", args.recipe.map(Into::into)), args.sampling.flag()])?;
    let mut model = Model::load(&args.model)?.configured(&overlays)?;
    let inputs = args.input.find(&args.inputs, Accept::Audio)?;
    if lacks_recipe(&args.model, &overlays) {
        model = model.configured(dataset_recipe(&inputs)?.as_slice())?;
    }
    let loss = model.spec.model.loss_name();
    let sampling = args.sampling.sampling(Some(&model))?;
    // Only a likelihood says much by itself, and only the models that have one generate slowly.
    let has_likelihood = model.spec.baseline_loss().is_some();
    let sampling = (args.generate || !has_likelihood).then_some(sampling);
    let selection = args.devices.select()?;
    let corpus = Corpus::read(&inputs, &model.spec.mel, &args.input.reading())?;
    let workers = Workers::open(&selection, args.compute.choice())?;
    let Evaluation { clips, all, usage } = evaluate(model, &corpus, workers, sampling, &Console)?;

    let named = || corpus.clips.iter().map(|clip| &clip.name).zip(&clips);
    let mut result = merged(as_json(&all, loss), usage);
    result["clips"] =
        named().map(|(name, own)| merged(json!({ "name": json_path(name) }), as_json(own, loss))).collect();
    result["skipped"] = json!(corpus.skipped);
    let (title, unit) = if has_likelihood { (loss.to_uppercase(), " nats a sample") } else { (loss.into(), "") };
    let mut lines = Vec::new();
    if sampling.is_some() {
        lines.push(format!("{:8}{:16}Griffin-Lim\n{title:>6}  mel L1    STOI  mel L1    STOI  clip", "", "model"));
        lines.extend(named().map(|(name, own)| as_line(own, &shown(name))).chain([as_line(&all, "(all)")]));
    }
    let value = all.score.loss();
    let samples = all.score.samples;
    let seconds = corpus.seconds();
    lines.push(format!("{title} {value:.4}{unit}, over {samples} samples ({seconds:.1} s)"));
    args.output.print(&result, lines.join("\n"))
}

fn as_json(figures: &Figures, loss: &str) -> Value {
    let mut keys = json!({ loss: figures.score.loss(), "samples": figures.score.samples });
    if let Some([model, griffin_lim]) = figures.metrics {
        keys = merged(keys, model);
        keys["griffin_lim"] = json!(griffin_lim);
    }
    keys
}

fn as_line(figures: &Figures, name: &str) -> String {
    let metrics = figures.metrics.iter().flatten().flat_map(|metrics| [Some(metrics.mel_l1), metrics.stoi]);
    let cells = metrics.map(|figure| figure.map_or(format!("{:>8}", "-"), |figure| format!("{figure:8.3}")));
    format!("{:6.3}{}  {name}", figures.score.loss(), cells.collect::<String>())
}
