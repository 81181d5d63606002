//! The primary's extra work: following the steps, validating, and deciding what is saved.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::checkpoint::{Checkpoint, History, State};
use super::divergence::Divergence;
use super::files::sample_path;
use super::folder::{BEST_MODEL_FILE, RunFolder};
use super::outcome::Outcome;
use super::replica::{Account, Replica};
use super::requests::Requests;
use super::writer::Writer;
use super::{Job, schedule};
use crate::config::Config;
use crate::error::failure;
use crate::model::{Model, Score};
use crate::observer::{Progress, Silent, Stopped, Task};
use crate::report::metrics::{Metric, Validation};
use crate::wording::rounded;

/// Samples are at least this far apart, and far enough to take at most a fiftieth of the time.
const SAMPLE_SPACING: (Duration, u32) = (Duration::from_secs(120), 50);

pub struct Summary {
    pub config: Config,
    pub history: History,
    pub samples_per_second: f64,
    pub accounts: Vec<Account>,
    pub sample: Option<PathBuf>,
}

pub struct Recorder<'a> {
    job: &'a Job<'a>,
    run: &'a Path,
    start: &'a Arc<Checkpoint>,
    history: History,
    /// The newest state that was kept.
    newest: Arc<Checkpoint>,
    writer: Writer,
    progress: Box<dyn Progress>,
    since_log: Speedometer,
    since_first_step: Speedometer,
    smooth_loss: Option<f32>,
    divergence: Divergence,
    next_sample: Instant,
}

struct Speedometer {
    since: Instant,
    samples: usize,
    rate: f64,
}

impl Speedometer {
    fn start() -> Self {
        Self { since: Instant::now(), samples: 0, rate: 0.0 }
    }

    fn count(&mut self, samples: usize) {
        self.samples += samples;
        self.rate = (self.samples as f64 / self.since.elapsed().as_secs_f64().max(1e-9)).round();
    }

    fn restart(&mut self) {
        (self.since, self.samples) = (Instant::now(), 0);
    }
}

impl<'a> Recorder<'a> {
    pub fn open(job: &'a Job, folder: &'a Arc<RunFolder>, start: &'a Arc<Checkpoint>) -> Result<Self> {
        folder.furnish(&start.config, job.command)?;
        let time_limit = job.deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
        let done = start.history.step;
        let total = start.config.train.steps;
        let task = Task { label: "train", unit: "steps", total, done, time_limit };
        Ok(Self {
            job,
            run: &folder.path,
            start,
            history: start.history.clone(),
            newest: start.clone(),
            writer: Writer::start(folder, start)?,
            progress: job.setup.observer.begin(task),
            since_log: Speedometer::start(),
            since_first_step: Speedometer::start(),
            smooth_loss: None,
            divergence: Divergence::new(start.spec.baseline_loss()),
            next_sample: Instant::now() + SAMPLE_SPACING.0,
        })
    }

    /// Does what comes before step 1, or what an earlier command may have left undone at its last checkpoint.
    pub fn catch_up(&mut self, replica: &mut Replica) -> Result<()> {
        let config = &self.start.config.train;
        let step = self.history.step;
        if step == 0 && self.start.sources.init.is_some() {
            self.validate_initial(replica)?;
        }
        if self.history.score_revision != Score::REVISION {
            self.rescore_best(replica)?;
        }
        let lacks_validation = config.is_due(step, config.valid_every) && self.history.validated() < step;
        if step > 0 && (lacks_validation || step >= config.steps) {
            self.keep(self.start.state.clone(), &mut Requests::default(), replica)?;
        }
        self.since_log.restart();
        self.since_first_step.restart();
        Ok(())
    }

    /// Before this command's first step there is nothing to save, so a signal ends it. None without audio to validate on.
    fn score_before_steps(&self, model: &Model, replica: &mut Replica) -> Result<Option<f64>> {
        let score = |valid| Ok(replica.score(model, valid, &|| self.job.goes_on())?.ok_or(Stopped)?);
        self.job.valid.map(score).transpose()
    }

    /// The `--init` model is the best until a step beats it.
    fn validate_initial(&mut self, replica: &mut Replica) -> Result<()> {
        let model = self.start.model();
        let Some(loss) = self.score_before_steps(&model, replica)? else { return Ok(()) };
        if !loss.is_finite() {
            let cause = "the validation loss of the --init model is not finite";
            return Err(failure(cause, "give --init a sound model, such as its run's best.safetensors"));
        }
        self.record_validation(loss)?;
        self.history.initial = self.history.latest.clone();
        self.writer.write(move |files| files.save_initial(&model))?;
        self.writer.flush()
    }

    /// A loss that was measured in another way cannot be compared with those to come.
    fn rescore_best(&mut self, replica: &mut Replica) -> Result<()> {
        let model = Model::load(&self.run.join(BEST_MODEL_FILE)).ok();
        let loss = match model.filter(|model| model.weights.len() == self.start.state.ema.len()) {
            Some(model) => self.score_before_steps(&model, replica)?,
            None => None,
        };
        self.history.best = self.history.best.take().zip(loss).map(|(best, loss)| Validation { loss, ..best });
        self.history.score_revision = Score::REVISION;
        Ok(())
    }

    pub fn observe(&mut self, outcome: Outcome) -> Result<()> {
        let config = &self.start.config.train;
        let Outcome { step, loss, grad_norm, .. } = outcome;
        self.history.step = step;
        self.progress.advance(1);
        self.since_log.count(outcome.samples);
        self.since_first_step.count(outcome.samples);
        if step == self.start.history.step + 1 {
            self.since_first_step.restart();
        }
        let fault = self.divergence.observe(&outcome);
        self.end_if_diverged(fault)?;
        if self.divergence.has_begun_to_skip() {
            // The optimizer has left the weights as they were.
            self.job.setup.observer.warn(&format!("step {step} was skipped: its gradient is not finite"));
        }
        if !outcome.is_finite() {
            return Ok(());
        }
        self.history.loss = Some(loss);
        if config.is_due(step, config.log_every) {
            let lr = schedule::learning_rate(config, step);
            let samples_per_second = self.since_log.rate;
            self.log(Metric::Training { step, loss, lr, grad_norm, samples_per_second })?;
            self.since_log.restart();
        }
        self.show(loss);
        self.writer.check()
    }

    fn log(&mut self, metric: Metric) -> Result<()> {
        self.writer.write(move |files| files.log(&metric))
    }

    fn show(&mut self, loss: f32) {
        let loss = *self.smooth_loss.insert(self.smooth_loss.map_or(loss, |smooth| 0.9 * smooth + 0.1 * loss));
        let valid =
            self.history.latest.as_ref().map(|latest| format!("valid {:.3}, ", latest.loss)).unwrap_or_default();
        self.progress.describe(format!("loss {loss:.3}, {valid}{} samples/s", rounded(self.since_first_step.rate)));
    }

    fn end_if_diverged(&self, fault: Option<String>) -> Result<()> {
        let Some(fault) = fault else { return Ok(()) };
        let saved = match self.writer.saved_step {
            0 => "no step had been saved".into(),
            step => format!("the checkpoint of step {step} is intact"),
        };
        let best = if self.history.best.is_some() { "; --init can take this run's best.safetensors" } else { "" };
        Err(failure(
            format!("training has diverged at step {}: {fault}; {saved}", self.history.step),
            format!("start a new --out with a lower train.learning_rate{best}"),
        ))
    }

    /// Saves the state after the last observed step, and validates it if the schedule or `requests` ask for that.
    /// A signal that arrives meanwhile is added to them, and leaves the validation to the resumed run.
    pub fn keep(&mut self, state: State, requests: &mut Requests, replica: &mut Replica) -> Result<()> {
        let start = self.start;
        let train = &self.start.config.train;
        let step = self.history.step;
        let is_end = requests.ends_run() || step >= train.steps;
        self.end_if_diverged((!state.is_finite()).then(|| "its weights are not finite".into()))?;
        if is_end {
            self.end_if_diverged(self.divergence.at_end())?;
        } else if self.divergence.last_step_was_bad() {
            // Checkpoints of a failing run must not push out those from before it failed.
            return Ok(());
        }
        let config = start.config.clone();
        let spec = start.spec.clone();
        let sources = start.sources.clone();
        self.newest = Arc::new(Checkpoint { config, spec, sources, history: self.history.clone(), state });
        let validates = (train.is_due(step, train.valid_every) || requests.time_is_up) && !requests.is_signal();
        if validates && self.history.validated() < step {
            // On the disk first, so that a failure in the validation loses no step.
            let provisional = self.newest.clone();
            self.writer.write(move |files| files.commit(&provisional))?;
            self.writer.flush()?;
            self.validate(replica)?;
            Arc::make_mut(&mut self.newest).history = self.history.clone();
        }
        self.writer.save(self.newest.clone())?;
        *requests |= self.job.token.stop_requests();
        if validates && !is_end && !requests.is_signal() && Instant::now() >= self.next_sample {
            self.sample(replica)?;
        }
        Ok(())
    }

    /// Does nothing without audio to validate on, or when a signal to stop cuts it short.
    fn validate(&mut self, replica: &mut Replica) -> Result<()> {
        let Some(valid) = self.job.valid else { return Ok(()) };
        let Some(loss) = replica.score(&self.newest.model(), valid, &|| self.job.goes_on())? else { return Ok(()) };
        let step = self.history.step;
        self.end_if_diverged(self.divergence.of_validation(loss, self.history.loss.filter(|_| step > 1)))?;
        self.record_validation(loss)
    }

    fn record_validation(&mut self, loss: f64) -> Result<()> {
        let validation = Validation::new(self.history.step, self.start.config.model.loss_name(), loss);
        self.log(Metric::Validation(validation.clone()))?;
        if self.history.best.as_ref().is_none_or(|best| loss < best.loss) {
            self.history.best = Some(validation.clone());
        }
        self.history.latest = Some(validation);
        Ok(())
    }

    /// A sample that cannot be generated, say for lack of memory beside the step's, is not worth the run.
    fn sample(&mut self, replica: &Replica) -> Result<Option<PathBuf>> {
        let began = Instant::now();
        let step = self.history.step;
        let sample = self.job.sample(&self.newest.model(), step, &replica.device);
        self.next_sample = Instant::now() + SAMPLE_SPACING.0.max(began.elapsed() * SAMPLE_SPACING.1);
        match sample {
            Ok(sample) => {
                self.writer.write(move |files| files.keep_sample(&sample))?;
                Ok(Some(sample_path(self.run, step)))
            }
            Err(error) if error.is::<Stopped>() => Ok(None),
            Err(error) => {
                self.job.setup.observer.warn(&format!("cannot make a sample at step {step}: {error:#}"));
                Ok(None)
            }
        }
    }

    /// Once all is saved, a signal need not wait for the last sample.
    pub fn finish(&mut self, replica: &mut Replica, requests: Requests, accounts: Vec<Account>) -> Result<Summary> {
        self.progress = Box::new(Silent);
        self.writer.flush()?;
        let mut sample = None;
        if !requests.is_signal() && !self.job.token.stop_requests().is_signal() {
            self.job.token.set_work_to_save(false);
            self.job.setup.observer.note("saved; generating a sample");
            sample = self.sample(replica)?;
            self.writer.flush()?;
        }
        Ok(Summary {
            config: self.start.config.clone(),
            history: self.history.clone(),
            samples_per_second: self.since_first_step.rate,
            accounts,
            sample,
        })
    }
}
