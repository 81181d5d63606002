//! The files of a run that change while it trains.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::Result;

use super::checkpoint::Checkpoint;
use super::folder::{BEST_MODEL_FILE, PLOT_FILE, SAMPLES, TENSORBOARD};
use super::store;
use super::validation::Sample;
use crate::audio::{is_generated, write_wav};
use crate::config::MelConfig;
use crate::features::log_mel;
use crate::model::{MODEL_FILE, Model};
use crate::output::{InUse, cannot_write, write_synced};
use crate::report::metrics::{self, Metric, MetricsFile};
use crate::report::visual::{Events, loss_plot, spectrograms};

/// The plot is drawn with each sample, and with a checkpoint if it is older than this.
const PLOT_AGE: Duration = Duration::from_secs(10);

pub struct Files {
    run: PathBuf,
    mel: MelConfig,
    metrics: MetricsFile,
    events: Events,
    plotted: Instant,
}

pub fn sample_path(run: &Path, step: u64) -> PathBuf {
    run.join(SAMPLES).join(format!("step-{step:08}.wav"))
}

fn about(run: &Path, name: &str) -> impl Fn(io::Error) -> anyhow::Error {
    move |error| cannot_write(&run.join(name), error)
}

/// A run goes on while someone listens to its sample or looks at its plot.
fn unless_in_use(written: Result<()>) -> Result<()> {
    written.or_else(|error| if error.is::<InUse>() { Ok(()) } else { Err(error) })
}

impl Files {
    pub fn open(run: &Path, start: &Checkpoint) -> Result<Self> {
        let step = start.history.step;
        if step == 0 {
            // Left by a start that reached no checkpoint. The metrics vouch for the model, so they go last.
            for name in [BEST_MODEL_FILE, metrics::FILE_NAME] {
                match fs::remove_file(run.join(name)) {
                    Err(error) if error.kind() == ErrorKind::NotFound => {}
                    removed => removed.map_err(about(run, name))?,
                }
            }
        }
        let metrics = MetricsFile::resume(&run.join(metrics::FILE_NAME), step, start.history.validated())
            .map_err(about(run, metrics::FILE_NAME))?;
        let events = Events::resume(&run.join(TENSORBOARD), step).map_err(about(run, TENSORBOARD))?;
        Ok(Self { run: run.into(), mel: start.spec.mel.clone(), metrics, events, plotted: Instant::now() })
    }

    pub fn log(&mut self, metric: &Metric) -> Result<()> {
        self.metrics.append(metric).map_err(about(&self.run, metrics::FILE_NAME))?;
        self.events.metric(metric).map_err(about(&self.run, TENSORBOARD))
    }

    /// The `--init` model has no checkpoint. Its validation in the metrics shows a new start that this is only a copy.
    pub fn save_initial(&mut self, model: &Model) -> Result<()> {
        self.metrics.sync().map_err(about(&self.run, metrics::FILE_NAME))?;
        model.save(&self.run.join(BEST_MODEL_FILE))
    }

    /// The checkpoint is the commit: what a resume would not write again comes before it.
    /// It replaces no model and no older checkpoint, so it also serves one that awaits its validation.
    pub fn commit(&mut self, checkpoint: &Checkpoint) -> Result<()> {
        self.metrics.sync().map_err(about(&self.run, metrics::FILE_NAME))?;
        write_synced(&store::path_of(&self.run, checkpoint.history.step), &checkpoint.to_bytes()?)
    }

    /// Commits the checkpoint, and brings the models up to it.
    pub fn save(&mut self, checkpoint: &Checkpoint) -> Result<()> {
        let best = checkpoint.history.best.as_ref().map(|best| best.step);
        let model = checkpoint.model();
        if best == Some(checkpoint.history.step) {
            model.save(&self.run.join(BEST_MODEL_FILE))?;
        }
        self.commit(checkpoint)?;
        model.save(&self.run.join(MODEL_FILE))?;
        store::prune(&self.run, best).map_err(about(&self.run, store::FOLDER))?;
        if self.plotted.elapsed() > PLOT_AGE { self.plot() } else { Ok(()) }
    }

    pub fn keep_sample(&mut self, Sample { step, original, generated }: &Sample) -> Result<()> {
        let rate = self.mel.rate;
        let path = sample_path(&self.run, *step);
        for (path, samples) in [(&path.with_file_name("original.wav"), original), (&path, generated)] {
            if !path.exists() || is_generated(path) {
                unless_in_use(write_wav(path, rate, samples))?;
            }
        }
        let title = format!("generated at step {step}");
        let mels = [original, generated].map(|clip| log_mel(clip, &self.mel));
        let picture = spectrograms(&[("original", &mels[0]), (&title, &mels[1])], &self.mel);
        unless_in_use(picture.save(&path.with_extension("png")))?;

        let unwritable = about(&self.run, TENSORBOARD);
        self.events.audio("audio/original", *step, rate, original).map_err(&unwritable)?;
        self.events.audio("audio/generated", *step, rate, generated).map_err(&unwritable)?;
        self.events.image("mel", *step, &picture).map_err(unwritable)?;
        self.plot()
    }

    fn plot(&mut self) -> Result<()> {
        self.plotted = Instant::now();
        let metrics = metrics::read(&self.run.join(metrics::FILE_NAME)).map_err(about(&self.run, PLOT_FILE))?;
        unless_in_use(loss_plot(&metrics).save(&self.run.join(PLOT_FILE)))
    }
}
