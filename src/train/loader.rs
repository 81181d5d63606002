//! Makes a replica's batches ahead of time, on threads of their own.

use std::collections::VecDeque;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, sync_channel};

use anyhow::{Context, Result};

use super::Job;
use super::plan::Plan;
use crate::architecture::Geometry;
use crate::config::{Config, MelConfig};
use crate::data::{Blur, Corpus, Sampler, Span, add_synthetic_items, hold_pauses};
use crate::features::{Analyzer, Batch};

pub const STEPS_AHEAD: usize = 6;

/// One replica's share of one step.
pub struct Work {
    pub micro_batches: Vec<MicroBatch>,
    /// In the whole batch, on all replicas together.
    pub samples: usize,
}

pub struct MicroBatch {
    pub batch: Batch,
    /// The items, by their place in `batch`, whose carried state starts from zeros again.
    pub restarts: Vec<usize>,
}

/// Its threads take the steps in turn.
pub struct Loader(VecDeque<Receiver<Result<Work>>>);

impl Loader {
    pub fn start(job: &Job, rank: usize, steps: RangeInclusive<u64>) -> Result<Self> {
        // One thread outruns a CPU's steps, but not a GPU's when it waits on a disk or resamples.
        let threads = if job.setup.group.ranks[rank].is_gpu() { STEPS_AHEAD } else { 1 };
        let start_thread = |turn: usize| {
            let mut reader = Reader::new(job, rank);
            let own_steps = steps.clone().skip(turn).step_by(threads);
            let mut work = own_steps.map(move |step| reader.read(step));
            let (sender, receiver) = sync_channel(STEPS_AHEAD / threads);
            std::thread::spawn(move || work.try_for_each(|work| sender.send(work).ok()));
            Ok(receiver)
        };
        (0..threads).map(start_thread).collect::<Result<_>>().map(Self)
    }

    pub fn next(&mut self) -> Result<Work> {
        let work = self.0[0].recv().context("the thread that reads the data has stopped")?;
        self.0.rotate_left(1);
        work
    }
}

struct Reader {
    config: Config,
    /// One for each of the training recipes.
    supplies: Vec<Supply>,
    plan: Plan,
    rank: usize,
}

/// What a step under one recipe draws on.
struct Supply {
    corpus: Arc<Corpus>,
    geometry: Geometry,
    sampler: Sampler,
    analyzer: Analyzer,
}

impl Reader {
    fn new(job: &Job, rank: usize) -> Self {
        let config = job.setup.config;
        let supply = |(corpus, recipe): (&Arc<Corpus>, MelConfig)| {
            let geometry = config.geometry(&corpus.recipe);
            let sampler = Sampler::new(corpus, &config.train).cut_to(geometry);
            Supply { corpus: corpus.clone(), geometry, sampler, analyzer: Analyzer::new(&recipe) }
        };
        let supplies = job.by_recipe.iter().zip(config.training_recipes()).map(supply).collect();
        Self { config: config.clone(), supplies, plan: job.setup.plan.clone(), rank }
    }

    fn read(&mut self, step: u64) -> Result<Work> {
        let recipe = self.config.train.recipe_of_step(step);
        let spans = self.supplies[recipe].sampler.draw(step);
        let shares = self.plan.share(self.rank, &spans);
        let micro_batches = shares.iter().map(|spans| self.micro_batch(spans, recipe)).collect::<Result<_>>()?;
        let hop = self.supplies[recipe].corpus.recipe.hop;
        Ok(Work { micro_batches, samples: spans.iter().map(|span| span.frames * hop).sum() })
    }

    fn micro_batch(&self, spans: &[Span], recipe: usize) -> Result<MicroBatch> {
        let train = &self.config.train;
        let Supply { corpus, geometry, analyzer, .. } = &self.supplies[recipe];
        let mut batch = Batch { recipe, ..corpus.batch(spans, *geometry)? };
        add_synthetic_items(&mut batch, train, analyzer.recipe());
        if train.pauses > 0.0 {
            let keys = batch.keys.clone();
            hold_pauses(batch.columns_on_host(analyzer), &keys, train, analyzer.recipe().mels);
        }
        if train.mel_blur > 0.0 || (recipe > 0 && !self.config.model.is_pitched()) {
            let items = spans.iter().map(|span| (geometry.columns(span.frames), span.key));
            Blur { recipe: analyzer.recipe(), share: train.mel_blur }.apply(batch.columns_on_host(analyzer), items);
        }
        Ok(MicroBatch { batch, restarts: (0..spans.len()).filter(|&item| spans[item].starts_walk).collect() })
    }
}
