//! `melwave bench`.

use anyhow::Result;
use serde_json::json;

use super::args::{ComputeArgs, ConfigArgs, MOST_STREAMS, OutputArgs};
use super::console::Console;
use super::devices::DeviceArgs;
use super::train_group::{GroupArgs, slowest, with_devices};
use crate::config::Overlay;
use crate::data::Span;
use crate::model::{Model, time_speech};
use crate::train::{Setup, bench};
use crate::wording::rounded;
use crate::workers::{Usage, Workers};

/// Measure how fast a config trains or generates on this machine
#[derive(clap::Args)]
#[command(after_help = "Examples:
  melwave bench train --config wavenet-base
  melwave bench synth --streams 64")]
pub struct Args {
    #[command(subcommand)]
    subject: Subject,
}

#[derive(clap::Subcommand)]
enum Subject {
    Train(TrainArgs),
    Synth(SynthArgs),
}

/// Time the training step: forward, backward, clipping and AdamW, on a standard batch of random items
#[derive(clap::Args)]
#[command(after_help = "Examples:
  melwave bench train --config lstm-small --json
  melwave bench train --device-ids 0,1 --set train.batch_size=16 --set train.segment_frames=64")]
struct TrainArgs {
    #[command(flatten)]
    config: ConfigArgs,

    #[command(flatten)]
    group: GroupArgs,

    #[command(flatten)]
    output: OutputArgs,
}

pub fn run(args: Args) -> Result<()> {
    match args.subject {
        Subject::Train(args) => time_training(args),
        Subject::Synth(args) => time_synthesis(args),
    }
}

fn time_training(args: TrainArgs) -> Result<()> {
    let mut config = args.config.resolve(None, &[])?;
    let group = args.group.form(&config)?;
    let given = Overlay::from_assignments(&args.config.set)?.keys;
    let least_frames = config.least_frames();
    let train = &mut config.train;
    let (items, frames) = config.model.bench_shape(group.is_all_gpus());
    if !given.contains_key("train.batch_size") {
        train.batch_size = items;
    }
    if !given.contains_key("train.segment_frames") {
        train.segment_frames = frames.max(least_frames);
    }
    let Some(timing) = group.together(|| bench(&args.group.setup(&config, &group).inspect(Setup::introduce)?))? else {
        return Ok(());
    };

    let step_ms = timing.step.as_secs_f64() * 1e3;
    let samples_per_second = timing.samples as f64 / timing.step.as_secs_f64();
    let peak_mib = timing.accounts.iter().map(|account| account.peak_bytes.div_ceil(1 << 20)).max().unwrap_or(0);
    let account = slowest(&group, &timing.accounts);
    let train = &config.train;
    let text = format!(
        "{step_ms:.2} ms a step of {} × {} frames, {} samples/s, {peak_mib} MiB at the peak ({} kernels, {})",
        train.batch_size,
        train.segment_frames,
        rounded(samples_per_second),
        account.kernels,
        account.precision,
    );
    let result = json!({ "samples_per_second": samples_per_second.round(), "step_ms": step_ms, "peak_mib": peak_mib });
    args.output.print(&with_devices(result, &group, &timing.accounts), text)
}

/// Time generation, sampling included, on independent streams of a model with random weights
#[derive(clap::Args)]
#[command(after_help = "Examples:
  melwave bench synth --streams 1
  melwave bench synth --config lstm-small --streams 512 --json")]
struct SynthArgs {
    /// Streams on each device
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..=MOST_STREAMS))]
    streams: u16,

    #[command(flatten)]
    config: ConfigArgs,

    #[command(flatten)]
    devices: DeviceArgs,

    #[command(flatten)]
    compute: ComputeArgs,

    #[command(flatten)]
    output: OutputArgs,
}

fn time_synthesis(args: SynthArgs) -> Result<()> {
    let config = args.config.resolve(None, &[])?;
    let workers = Workers::open(&args.devices.select()?, args.compute.choice())?;
    let model = Model::without_statistics(&config);
    let streams = usize::from(args.streams);
    let one_each = vec![Span::plain(0, 0, 0..1); workers.count()];
    let (rates, Usage { kernels, precision, .. }) = workers.share(&one_each, &Console, |worker, _| {
        Ok(*worker.adopt(time_speech(&model, worker.device, worker.compute, streams)?))
    })?;
    let rate: f64 = rates.iter().sum();

    let result =
        json!({ "samples_per_second": rate.round(), "streams": streams, "kernels": kernels, "precision": precision });
    let speed = rate / f64::from(config.mel.rate);
    let text = format!("{rate:.0} samples/s with --streams {streams}, {speed:.1} times real time");
    args.output.print(&result, format!("{text} ({kernels} kernels, {precision})"))
}
