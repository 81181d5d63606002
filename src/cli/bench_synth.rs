//! `melwave bench synth`.

use anyhow::Result;
use serde_json::json;

use super::args::{ComputeArgs, ConfigArgs, OutputArgs};
use super::console::Console;
use super::devices::DeviceArgs;
use super::sampling::MOST_STREAMS;
use crate::data::Span;
use crate::model::{Model, time_speech};
use crate::workers::{Usage, Workers};

/// Time generation, sampling included, on independent streams of a model with random weights
#[derive(clap::Args)]
#[command(after_help = "Examples:
  melwave bench synth --streams 1
  melwave bench synth --config lstm-small --streams 512 --json")]
pub struct Args {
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

pub fn run(args: Args) -> Result<()> {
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
