//! The training loop. Every replica runs it, and one device is the case of one replica.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use anyhow::Result;

use super::checkpoint::Checkpoint;
use super::loader::Loader;
use super::outcome::InFlight;
use super::recorder::{Recorder, Summary};
use super::replica::Replica;
use super::requests::{Requests, Stop, StopToken};
use super::splits::Splits;
use super::start::Start;
use super::validation::longest_clip;
use super::{Job, Setup, fine_tune, memory};
use crate::device::Device;
use crate::device::group::Collective;

/// How far the host may run ahead of GPUs. The count is fixed, so all replicas learn of a request at the same step.
const STEPS_IN_FLIGHT: usize = 3;

/// What stopped it, if anything, and in the primary's process what was achieved.
pub fn train(
    setup: Setup,
    mut start: Start,
    deadline: Option<Instant>,
    token: &StopToken,
) -> Result<(Option<Stop>, Option<Summary>)> {
    memory::check_model(setup.config)?;
    let splits = Splits::read(&start.command, start.sources(), &setup)?;
    setup.introduce();
    let checkpoint = Arc::new(start.agree(&setup, &splits)?);
    let corpus = &splits.training;
    let valid = splits.valid.as_ref();
    let folder = start.folder.as_ref();
    let by_recipe = splits.by_recipe(setup.config);
    let job = &Job { setup, corpus, by_recipe, valid, command: &start.command, folder, deadline, token };
    let trained =
        job.setup.group.run(|device, collective| Trainer::open(job, &checkpoint, device, collective), Trainer::run)?;
    let stop = trained.iter().filter_map(|(stop, _)| *stop).max();
    let summary = trained.into_iter().find_map(|(_, summary)| summary);
    if let (Some(Summary { history, config, .. }), Some(folder)) = (&summary, folder) {
        fine_tune::refuse_harm(history, config.train.steps, &folder.path)?;
    }
    Ok((stop, summary))
}

struct Trainer<'a> {
    job: &'a Job<'a>,
    first_step: u64,
    replica: Replica<'a>,
    /// Only the primary has one.
    recorder: Option<Recorder<'a>>,
    in_flight: VecDeque<InFlight>,
    requests: Requests,
}

impl<'a> Trainer<'a> {
    fn open(job: &'a Job, start: &'a Arc<Checkpoint>, device: Device, collective: Collective) -> Result<Self> {
        let longest_clip = job.corpus.clips[longest_clip(job.corpus)].frames.len();
        let longest_item = longest_clip.min(job.setup.config.train.segment_frames);
        let is_primary = collective.endpoint.rank == job.setup.group.primary;
        let workload = memory::Workload { longest_item, valid: job.valid };
        let replica = Replica::open(&job.setup, (&start.spec, &start.state), workload, device, collective)?;
        let recorder =
            job.folder.filter(|_| is_primary).map(|folder| Recorder::open(job, folder, start)).transpose()?;
        let in_flight = VecDeque::new();
        let requests = Requests::default();
        Ok(Self { job, first_step: start.history.step + 1, replica, recorder, in_flight, requests })
    }

    fn run(&mut self) -> Result<(Option<Stop>, Option<Summary>)> {
        let job = self.job;
        let rank = self.replica.collective.endpoint.rank;
        let config = &job.setup.config.train;
        let steps = self.first_step..=config.steps;
        let mut loader = Loader::start(job, rank, steps.clone())?;
        let lead = if job.setup.group.is_all_gpus() { STEPS_IN_FLIGHT } else { 0 };
        if let Some(recorder) = &mut self.recorder {
            recorder.catch_up(&mut self.replica)?;
        }
        // The others wait for that here, since a signal in the meantime is to end the run at once.
        self.share_requests()?;
        job.token.set_work_to_save(true);

        for step in steps {
            self.replica.load(&loader.next()?)?;
            self.in_flight.push_back(self.replica.step(step, || job.requests())?);
            self.settle(lead)?;
            let is_due = |interval| config.is_due(step, interval);
            if self.requests.any() || is_due(config.valid_every) || is_due(config.checkpoint_every) {
                self.settle(0)?;
                self.keep_state()?;
            }
            if self.requests.ends_run() {
                break;
            }
        }

        let accounts = self.replica.accounts()?;
        let finish = |recorder: &mut Recorder| recorder.finish(&mut self.replica, self.requests, accounts);
        let summary = self.recorder.as_mut().map(finish).transpose()?;
        Ok((self.requests.stop.or(job.token.stop_requests().stop), summary))
    }

    /// Reads the results of all steps but the last `lead`.
    fn settle(&mut self, lead: usize) -> Result<()> {
        for step in self.in_flight.drain(..self.in_flight.len().saturating_sub(lead)) {
            let outcome = step.wait(&self.replica.collective)?;
            self.requests |= outcome.requests;
            if let Some(recorder) = &mut self.recorder {
                recorder.observe(outcome)?;
            }
        }
        Ok(())
    }

    fn keep_state(&mut self) -> Result<()> {
        if let (Some(state), Some(recorder)) = (self.replica.gather()?, &mut self.recorder) {
            recorder.keep(state, &mut self.requests, &mut self.replica)?;
        }
        // The primary may have heard a signal meanwhile.
        self.share_requests()
    }

    fn share_requests(&mut self) -> Result<()> {
        let votes = self.replica.collective.endpoint.sum(self.requests.votes().into())?;
        self.requests = Requests { save: false, ..Requests::from_votes(&votes) };
        Ok(())
    }
}

impl Job<'_> {
    fn requests(&self) -> Requests {
        Requests { time_is_up: self.deadline.is_some_and(|deadline| Instant::now() >= deadline), ..self.token.take() }
    }
}
