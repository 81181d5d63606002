//! Times the step that `train` runs, on random items that are already on the devices.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::checkpoint::State;
use super::loader::{MicroBatch, Work};
use super::outcome::Outcome;
use super::replica::{Account, Replica};
use super::requests::Requests;
use super::{Setup, memory};
use crate::config::Config;
use crate::features::{Batch, Item, MelSource};
use crate::model::Model;
use melwave_kernels::random::Random;

/// Steps between two waits for GPUs.
const GPU_BURST: u64 = 10;
/// Timing ends when it has both this many bursts and this much time, or before it would pass [`LONGEST`].
const ENOUGH: (usize, Duration) = (10, Duration::from_secs(2));
const LONGEST: Duration = Duration::from_secs(15);

pub struct Timing {
    /// The median over the bursts after the first.
    pub step: Duration,
    pub samples: usize,
    pub accounts: Vec<Account>,
}

/// Only the primary's process gets the timing.
pub fn bench(setup: &Setup) -> Result<Option<Timing>> {
    let config = setup.config;
    let began = Instant::now();
    memory::check_model(config)?;
    let Model { spec, weights } = Model::without_statistics(config);
    let state = State::fresh(weights, config);
    let workload = memory::Workload { longest_item: config.train.segment_frames, valid: None };
    let timings = setup.group.run(
        |device, collective| Replica::open(setup, (&spec, &state), workload, device, collective),
        |replica| time(setup, replica, began),
    )?;
    Ok(timings.into_iter().flatten().next())
}

fn time(setup: &Setup, replica: &mut Replica, began: Instant) -> Result<Option<Timing>> {
    let rank = replica.collective.endpoint.rank;
    let work = random_work(setup, rank);
    replica.load(&work)?;
    let burst = if setup.group.is_all_gpus() { GPU_BURST } else { 1 };
    let mut times = Vec::new();
    for first in (1..).step_by(burst as usize) {
        let started = Instant::now();
        let requests = || {
            let has_enough = times.len() + 1 >= ENOUGH.0 && began.elapsed() > ENOUGH.1;
            Requests { time_is_up: has_enough || began.elapsed() + started.elapsed() > LONGEST, ..Requests::default() }
        };
        let in_flight = (first..first + burst).map(|step| replica.step(step, requests)).collect::<Result<Vec<_>>>()?;
        let outcomes = in_flight.into_iter().map(|step| step.wait(&replica.collective)).collect::<Result<Vec<_>>>()?;
        times.push(started.elapsed() / burst as u32);
        ensure!(outcomes.iter().all(Outcome::is_finite), "the gradient is not finite by step {}", first + burst - 1);
        if outcomes.iter().any(|outcome| outcome.requests.time_is_up) {
            break;
        }
    }
    let warm = usize::from(times.len() > 1);
    let times = &mut times[warm..];
    times.sort_unstable();
    let timing = Timing { step: times[times.len() / 2], samples: work.samples, accounts: replica.accounts()? };
    Ok((rank == setup.group.primary).then_some(timing))
}

fn random_work(setup: &Setup, rank: usize) -> Work {
    let Config { mel, train, .. } = setup.config;
    let geometry = setup.config.geometry(&setup.config.mel);
    let micro_batch = |slots: std::ops::Range<usize>| {
        let mut random = Random::new("bench", &[slots.start as u64]);
        let items: Vec<Item> = slots.map(|slot| Item { slot, frames: train.segment_frames }).collect();
        let samples = geometry.samples(train.segment_frames, mel.hop);
        let columns = geometry.columns(train.segment_frames);
        // As in speech, most samples are small.
        let wave = (0..items.len() * samples).map(|_| random.within(0.9).powi(3)).collect();
        let mel = MelSource::Stored((0..items.len() * columns * mel.mels).map(|_| random.normal()).collect());
        let keys = items.iter().map(|_| random.bits() as u32).collect();
        MicroBatch { batch: Batch { items, keys, wave, mel, recipe: 0 }, restarts: Vec::new() }
    };
    let samples = train.batch_size * train.segment_frames * mel.hop;
    Work { micro_batches: setup.plan.slots(rank).into_iter().map(micro_batch).collect(), samples }
}
