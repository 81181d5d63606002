//! Refuses a batch that cannot fit, since Linux would grant the memory and later kill the process for using it.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::loader::STEPS_AHEAD;
use super::{Setup, carried};
use crate::config::{Config, MelConfig};
use crate::data::Corpus;
use crate::device::Device;
use crate::device::group::Collective;
use crate::device::machine::free_host_bytes;
use crate::error::failure;
use crate::model::{Network, Spec, largest_pass};
use crate::wording::rounded;

const HOST: &str = "host memory";
const SMALLER_STEP: &str =
    "lower --batch-size or train.segment_frames, or keep the batch and raise train.micro_batches";
const MIB: usize = 1 << 20;
/// Copies of the weights on a device: those that AdamW holds, the gradient, and one for validation or the all-reduce.
const DEVICE_COPIES: usize = 7;
/// Copies on the host: a checkpoint's four buffers as resumed, gathered and being written, and the model being sampled.
const HOST_COPIES: usize = 15;
/// For what does not grow with the model or the batch: tables, the sample's audio, plots.
const FIXED_BYTES: usize = 24 * MIB;

/// What a run asks of its replicas.
#[derive(Clone, Copy)]
pub struct Workload<'a> {
    /// In frames.
    pub longest_item: usize,
    pub valid: Option<&'a Corpus>,
}

/// One replica's bytes.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Need {
    device: usize,
    host: usize,
}

/// Comes before the weights are made.
pub fn check_model(config: &Config) -> Result<()> {
    let parameters = Spec::new(config, Default::default()).layout().len();
    let what = format!("a model of {} parameters", rounded(parameters as f64));
    let needed = (HOST_COPIES * parameters * size_of::<f32>()) as f64;
    require(&what, needed, (free_host_bytes(), HOST), "choose fewer or narrower layers in [model]")
}

impl Need {
    /// Of the steps of `network`, and on the primary of validation too, for which a pipeline calls `open_whole`.
    pub fn new(
        setup: &Setup,
        spec: &Spec,
        workload: Workload,
        (rank, device, network): (usize, &Device, &dyn Network),
        open_whole: impl FnOnce() -> Result<Box<dyn Network>>,
    ) -> Result<Self> {
        let frames = if spec.geometry().is_padded { setup.config.train.segment_frames } else { workload.longest_item };
        let slots = setup.plan.slots(rank);
        let items = slots.first().map_or(0, |first| first.len());
        let all_items = slots.iter().map(|it| it.len()).sum();
        // This comes first, and in floats, so that an absurd batch cannot overflow the sums below.
        let loading = (STEPS_AHEAD + 3) as f64 * all_items as f64 * batch_bytes(setup.config, 1, frames) as f64;
        require("reading a step", loading, (free_host_bytes(), HOST), "lower --batch-size or train.segment_frames")?;

        let whole = spec.layout().len();
        let own = spec.layout_of(setup.plan.layers(rank)).len();
        let state = carried::table_len(setup.config);
        let mut need = Self {
            device: network.bytes(items, frames, setup.plan.lanes().min(slots.len()))
                + 2 * batch_bytes(setup.config, all_items, frames)
                + (DEVICE_COPIES * own + state) * size_of::<f32>(),
            host: loading as usize + (2 * own + 4 * state) * size_of::<f32>(),
        };
        if let Some(valid) = workload.valid.filter(|_| rank == setup.group.primary) {
            let (scored_items, scored_frames) = largest_pass(spec, device, valid);
            let batch = batch_bytes(setup.config, scored_items, scored_frames);
            need.host += batch;
            need.device += 2 * batch;
            need.device += if setup.plan.is_pipeline() {
                open_whole()?.bytes(scored_items, scored_frames, 0) + whole * size_of::<f32>()
            } else {
                // Scoring reuses the steps' buffers, and grows them only by the frames that it has beyond a step's.
                let beyond = scored_frames.saturating_sub(items * frames / scored_items);
                if beyond > 0 { network.bytes(scored_items, beyond, 0) } else { 0 }
            };
        }
        Ok(need)
    }

    /// All replicas call this together. Each gets the bound on what its device's `peak_bytes` will be.
    pub fn check(self, setup: &Setup, spec: &Spec, device: &Device, collective: &Collective) -> Result<usize> {
        // Before the exchange, after which the others start to allocate.
        let free_host = (free_host_bytes(), HOST);
        let needs = collective.endpoint.share(&self)?;
        let local = &setup.group.local;
        let sum_on =
            |card| local.iter().filter(|(_, it)| it.card() == card).map(|(rank, _)| needs[*rank].device).sum::<usize>();
        let host = sum_on(None)
            + local.iter().map(|(rank, _)| needs[*rank].host).sum::<usize>()
            + HOST_COPIES * spec.layout().len() * size_of::<f32>()
            + FIXED_BYTES;
        require("a step", host as f64, free_host, SMALLER_STEP)?;
        let own = local.iter().find(|(rank, _)| *rank == collective.endpoint.rank);
        let Some(card) = own.and_then(|(_, member)| member.card()) else { return Ok(host) };
        let needed = sum_on(Some(card)) + FIXED_BYTES + context_bytes(device);
        require("a step", needed as f64, (card.free_bytes.or(Some(card.total_bytes)), "GPU memory"), SMALLER_STEP)?;
        Ok(self.device + FIXED_BYTES)
    }
}

/// Bounds one form of a batch: its audio, and its mel columns or the audio that those are computed from.
fn batch_bytes(config: &Config, items: usize, frames: usize) -> usize {
    let values = |mel: &MelConfig| {
        let geometry = config.geometry(mel);
        geometry.samples(frames, mel.hop) + geometry.columns(frames) * (mel.hop + mel.mels + 2) + mel.n_fft
    };
    items * config.training_recipes().iter().map(values).fold(0, usize::max) * size_of::<f32>()
}

/// What the driver takes for a context, which a card's free memory was read before. Most of it is the threads' stacks.
fn context_bytes(device: &Device) -> usize {
    match device {
        Device::Cpu(_) => 0,
        #[cfg(feature = "cuda")]
        Device::Gpu(gpu) => (128 + 4 * gpu.multiprocessors()) * MIB,
    }
}

fn require(what: &str, needed: f64, (available, memory): (Option<u64>, &str), remedy: &str) -> Result<()> {
    let Some(available) = available.map(|bytes| bytes as f64).filter(|&available| needed > available) else {
        return Ok(());
    };
    let [needed, available] = [needed, available].map(|bytes| bytes / f64::from(1 << 30));
    Err(failure(format!("{what} needs about {needed:.2} GiB of {memory}, and {available:.2} GiB are free"), remedy))
}
