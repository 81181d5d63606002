//! `melwave train`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::Result;
use serde_json::json;

use super::args::{ConfigArgs, InputArgs, MelArgs, OutputArgs};
use super::console::Console;
use super::signals;
use super::train_group::{GroupArgs, with_devices};
use crate::device::group::ProcessGroup;
use crate::report::metrics::valid_key;
use crate::train::{Command, Setup, Start, Summary, train};
use crate::wording::{json_path, rounded, shown};

/// Train a model on recordings, or resume a run; what a resume leaves out comes from the run
#[derive(clap::Args)]
#[command(after_help = "Examples:
  melwave train recordings --out models/voice
  melwave train recordings --init universal --minutes 2
  melwave train --out models/voice --steps 20000
  melwave train recordings --device-ids 3,4 --primary 4 --batch-size 16
  melwave train recordings --init models/voice --mels tts-output --out models/tuned
  torchrun --nproc-per-node 8 --no-python melwave train dataset --batch-size 64")]
pub struct Args {
    /// Audio files, folders of them, datasets or list files [default: those of the run that --out resumes]
    #[arg(required_unless_present = "out", value_name = "INPUT")]
    inputs: Vec<PathBuf>,

    /// The run folder [default: models/INPUT-CONFIG]
    #[arg(long, value_name = "RUN")]
    out: Option<PathBuf>,

    /// Audio to validate on; repeatable [default: 2% of the training audio, held out]
    #[arg(long, value_name = "INPUT")]
    valid: Vec<PathBuf>,

    /// The length of the run and of its learning-rate schedule
    #[arg(long, value_name = "N")]
    steps: Option<u32>,

    /// Save and stop after this long; the same command goes on from there
    #[arg(long, value_name = "M", value_parser = minutes)]
    minutes: Option<Duration>,

    /// Items in a step, over all devices together
    #[arg(long, value_name = "N")]
    batch_size: Option<u32>,

    /// Fixes the initial weights and the order of the data
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(i64).range(0..))]
    seed: Option<i64>,

    /// Start from this model, checkpoint or run, or from universal or universal-small: its weights, config and mel statistics, with a fresh optimizer
    #[arg(long, value_name = "MODEL")]
    init: Option<PathBuf>,

    /// The kind of mel, exactly [default: that of --init or the config, else tacotron2]
    #[arg(long, value_name = "NAME")]
    recipe: Option<String>,

    /// Train on the mel files DIR/<clip name>, such as a TTS model's output, in place of computed ones
    #[arg(long, value_name = "DIR")]
    mels: Option<PathBuf>,

    /// Train on the mels of --mels even if they do not seem to be made by the config's recipe
    #[arg(long, requires = "mels")]
    trust_mels: bool,

    #[command(flatten)]
    input: InputArgs,

    #[command(flatten)]
    mel: MelArgs,

    #[command(flatten)]
    config: ConfigArgs,

    #[command(flatten)]
    group: GroupArgs,

    #[command(flatten)]
    output: OutputArgs,
}

fn minutes(text: &str) -> Result<Duration, &'static str> {
    let minutes = text.parse().ok().filter(|minutes: &f64| *minutes > 0.0 && *minutes < 1e7);
    minutes
        .map(|minutes| Duration::from_secs_f64(60.0 * minutes))
        .ok_or("give a number of minutes above 0, such as 1.5")
}

pub fn run(args: Args) -> Result<ExitCode> {
    let token = signals::training_token();
    let deadline = args.minutes.map(|limit| Instant::now() + limit);
    let command = args.command()?;
    let out = args.out.clone().unwrap_or_else(|| args.default_out());
    let given: Vec<_> = command.overlays().into_iter().map(|overlay| overlay.keys).collect();
    let group = args.group.form(&given)?;
    let observer = &group.watching(&Console);
    let trained = group.together(|| {
        let (config, start) = Start::find(&out, command, &group, observer)?;
        train(Setup { observer, ..args.group.setup(&config, &group)? }, start, deadline, token)
    });
    // With nothing to save, what a signal made fail is no error.
    let (stop, summary) = trained.inspect_err(|_| {
        if !token.has_work_to_save() {
            signals::end()
        }
    })?;
    let printed = summary.map_or(Ok(()), |summary| print(&args.output, &summary, &group, &out));
    // A signal's status outranks a stdout that went away with the same Ctrl-C.
    stop.map_or(printed.map(|()| ExitCode::SUCCESS), |stop| Ok(signals::exit_status(stop).into()))
}

impl Args {
    fn default_out(&self) -> PathBuf {
        let stem = |path: &Path| path.file_stem().map(|stem| stem.to_string_lossy().into_owned());
        let input = stem(&self.inputs[0]).or_else(|| stem(&self.inputs[0].canonicalize().ok()?));
        let fallback = if self.init.is_some() { "tuned" } else { "wavenet-base" };
        let config = self.config.config.as_deref().and_then(stem).unwrap_or_else(|| fallback.into());
        Path::new("models").join(format!("{}-{config}", input.as_deref().unwrap_or("run")))
    }

    fn command(&self) -> Result<Command> {
        let flags = [
            ("mel.recipe", self.recipe.clone().map(Into::into)),
            ("train.steps", self.steps.map(Into::into)),
            ("train.batch_size", self.batch_size.map(Into::into)),
            ("train.seed", self.seed.map(Into::into)),
        ];
        let mut overrides = self.config.overlays(&flags)?;
        Ok(Command {
            inputs: self.inputs.clone(),
            valid: self.valid.clone(),
            audio_dir: self.input.audio_dir.clone(),
            mels: self.mels.clone(),
            layout: self.mel.layout,
            init: self.init.clone(),
            config_file: self.config.config.is_some().then(|| overrides.remove(0)),
            overrides,
            strict: self.input.strict,
            trust_mels: self.trust_mels,
        })
    }
}

fn print(output: &OutputArgs, summary: &Summary, group: &ProcessGroup, out: &Path) -> Result<()> {
    let (Summary { config, history, .. }, steps) = (summary, summary.config.train.steps);
    let finished = history.step >= steps;
    let valid_loss = history.latest.as_ref().map(|latest| latest.loss);
    let result = json!({
        "step": history.step,
        "finished": finished,
        // By way of text, to have the digits that metrics.jsonl has.
        "loss": history.loss.and_then(|loss| loss.to_string().parse::<f64>().ok()),
        valid_key(config.model.loss_name()): valid_loss,
        "samples_per_second": summary.samples_per_second,
        "run": json_path(out),
        "sample": summary.sample.as_deref().map(json_path),
    });
    let figures = [
        Some(format!("step {} of {steps}", history.step)),
        history.loss.map(|loss| format!("loss {loss:.3}")),
        valid_loss.map(|loss| format!("validation {loss:.3}")),
        history.initial.as_ref().map(|initial| format!("{:.3} before step 1", initial.loss)),
        (summary.samples_per_second > 0.0).then(|| format!("{} samples/s", rounded(summary.samples_per_second))),
    ];
    let lines = [
        Some(figures.into_iter().flatten().collect::<Vec<_>>().join(", ")),
        Some(format!("saved in {}{}", shown(out), if finished { "" } else { "; the same command resumes it" })),
        summary.sample.as_ref().map(|sample| format!("listen to {}", shown(sample))),
    ];
    output.print(
        &with_devices(result, group, &summary.accounts),
        lines.into_iter().flatten().collect::<Vec<_>>().join("\n"),
    )
}
