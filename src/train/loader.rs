//! Makes a replica's batches ahead of time, on threads of their own.

use std::collections::VecDeque;
use std::ops::RangeInclusive;
use std::sync::mpsc::{Receiver, sync_channel};

use anyhow::{Context, Result};

use super::Job;
use super::plan::Plan;
use crate::config::Config;
use crate::data::{Blur, Corpus, Sampler, Span, add_tones};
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
            let mut sampler = Sampler::new(job.corpus, &job.setup.config.train).cut_to(job.setup.config.geometry());
            let config = job.setup.config.clone();
            let corpus = job.corpus.clone();
            let plan = job.setup.plan.clone();
            let analyzers = config.training_recipes().iter().map(Analyzer::new).collect();
            let reader = Reader { corpus, config, analyzers, plan, rank };
            let own_steps = steps.clone().skip(turn).step_by(threads);
            let mut work = own_steps.map(move |step| reader.read(&sampler.draw(step), sampler.recipe(step)));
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
    corpus: Corpus,
    config: Config,
    /// One for each of the training recipes.
    analyzers: Vec<Analyzer>,
    plan: Plan,
    rank: usize,
}

impl Reader {
    fn read(&self, spans: &[Span], recipe: usize) -> Result<Work> {
        let shares = self.plan.share(self.rank, spans);
        let micro_batches = shares.iter().map(|spans| self.micro_batch(spans, recipe)).collect::<Result<_>>()?;
        Ok(Work { micro_batches, samples: spans.iter().map(|span| span.frames * self.corpus.recipe.hop).sum() })
    }

    fn micro_batch(&self, spans: &[Span], recipe: usize) -> Result<MicroBatch> {
        let train = &self.config.train;
        let geometry = self.config.geometry();
        let analyzer = &self.analyzers[recipe];
        let mut batch = Batch { recipe, ..self.corpus.batch(spans, geometry)? };
        add_tones(&mut batch, train.tones, analyzer.recipe());
        if recipe > 0 || train.mel_blur > 0.0 {
            let items = spans.iter().map(|span| (geometry.columns(span.frames), span.key));
            Blur { recipe: analyzer.recipe(), share: train.mel_blur }.apply(batch.columns_on_host(analyzer), items);
        }
        Ok(MicroBatch { batch, restarts: (0..spans.len()).filter(|&item| spans[item].starts_walk).collect() })
    }
}
