//! Where a command begins: at step 0, or at the newest sound checkpoint of the same run.
//!
//! Only the primary's process reads the run folder and `--init`, and tells the others, so they need no shared disk.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::checkpoint::{Checkpoint, History, Sources, State};
use super::command::{Command, Remembered};
use super::fine_tune::{self, Origin};
use super::folder::{CONFIG_FILE, RunFolder};
use super::splits::Splits;
use super::{Setup, from_primary, store};
use crate::config::doubts;
use crate::config::{Config, Overlay, TrainConfig, differences};
use crate::device::group::ProcessGroup;
use crate::error::{failure, usage};
use crate::model::{Model, Score, Spec};
use crate::observer::Observer;
use crate::output::cannot_write;
use crate::wording::shown;

#[derive(Default)]
pub struct Start {
    /// With what the run remembers filled in.
    pub(super) command: Command,
    pub(super) folder: Option<Arc<RunFolder>>,
    saved: Option<Checkpoint>,
    damaged: Vec<PathBuf>,
    init: Option<Model>,
}

/// What the primary's process tells the others.
#[derive(Serialize, Deserialize)]
struct Found {
    /// As TOML.
    config: String,
    earlier: Remembered,
    resumes: bool,
}

/// Whether `key` only changes how long a run is, how it is watched or how it speaks, and not what a step computes.
fn is_free(key: &str) -> bool {
    let others = ["train.steps", "train.micro_batches", "model.treble_db"];
    key.starts_with("synth.") || key.ends_with("_every") || others.contains(&key)
}

fn cannot_resume(run: &Path, changes: &str) -> anyhow::Error {
    let remedy = "repeat the first command to resume, or start a new --out (--init takes this run's model)";
    usage(format!("cannot resume {}: {changes}", shown(run)), remedy)
}

impl Start {
    /// Takes hold of the folder `out`, and changes nothing in it.
    pub fn find(out: &Path, command: Command, group: &ProcessGroup, observer: &dyn Observer) -> Result<(Config, Self)> {
        let mut start = Self { command, ..Self::default() };
        let message = from_primary(group, || {
            let (config, earlier) = start.read_run(out, observer)?;
            Ok(serde_json::to_vec(&Found { config: config.to_toml(), earlier, resumes: start.saved.is_some() })?)
        })?;
        let Found { config, earlier, resumes } = serde_json::from_slice(&message)?;
        start.command.fill_in(&earlier);
        start.command.trust_mels |= resumes;
        let Command { inputs, valid, .. } = &start.command;
        start.folder.iter().try_for_each(|folder| folder.keep_apart_from(inputs.iter().chain(valid)))?;
        Ok((Config::from_toml(&config)?, start))
    }

    fn read_run(&mut self, run: &Path, observer: &dyn Observer) -> Result<(Config, Remembered)> {
        let folder = self.folder.insert(RunFolder::claim(run, observer)?.into()).clone();
        let store::Newest { checkpoint, damaged } = store::newest(run)?;
        damaged.iter().for_each(|(_, damage)| observer.warn(damage));
        self.saved = checkpoint;
        self.damaged = damaged.into_iter().map(|(path, _)| path).collect();
        if self.saved.is_none() && !self.damaged.is_empty() {
            let cause = format!("every checkpoint in {} is damaged", shown(run));
            return Err(failure(cause, "start a new --out, with --init set to this run to keep its model"));
        }
        // Before the first checkpoint nothing is at stake, and a whole command is a new start.
        let is_new = self.saved.is_none() && !self.command.inputs.is_empty();
        let earlier = if is_new { Remembered::default() } else { Remembered::read(run)? };
        if let (Some(saved), Some(given)) = (&self.saved, self.command.init.clone()) {
            Origin { path: earlier.init(), fingerprint: saved.sources.init.as_deref() }.refuse_other(&given, run)?;
            // The record keeps the name that the run began with.
            self.command.init = None;
        }
        let mut whole = self.command.clone();
        whole.fill_in(&earlier);
        if whole.inputs.is_empty() {
            let cause = format!("no INPUT is given, and {} has none on record", shown(run));
            return Err(usage(cause, "name the recordings, as in `melwave train recordings --out RUN`"));
        }
        let overlays = if is_new {
            self.command.overlays()
        } else {
            let stored = match &self.saved {
                Some(saved) if !run.join(CONFIG_FILE).exists() => {
                    Overlay::parse("the checkpoint", &saved.config.to_toml())?
                }
                _ => Overlay::open(&run.join(CONFIG_FILE))?,
            };
            [vec![stored], self.command.changes_since(&earlier)].concat()
        };
        if let Some(init) = whole.init.as_deref().filter(|_| self.saved.is_none()) {
            self.init = Some(Model::load(init)?);
            folder.keep_apart_from_model(init)?;
        }
        let mut config = match &self.init {
            Some(Model { spec, .. }) => {
                let defaults = Overlay::open(spec.model.fine_tuning().as_ref())?;
                spec.resolve(&[vec![defaults], overlays.clone()].concat())?
            }
            None => Config::resolve(&overlays)?,
        };
        if whole.mels.is_some() && self.saved.is_none() {
            let turns_off = |key: &str, is_on: bool| {
                let does = is_on && !whole.overrides.iter().any(|overlay| overlay.keys.contains_key(key));
                if does {
                    observer.note(&format!("{key} is off in this run, since the mels of --mels are taken as they are"));
                }
                does
            };
            let TrainConfig { speed_percent, mel_blur, tones, vowels, pauses, recipes, .. } = &mut config.train;
            for (key, value) in [
                ("train.speed_percent", speed_percent),
                ("train.mel_blur", mel_blur),
                ("train.tones", tones),
                ("train.vowels", vowels),
                ("train.pauses", pauses),
            ] {
                if turns_off(key, *value != 0.0) {
                    *value = 0.0;
                }
            }
            if turns_off("train.recipes", !recipes.is_empty()) {
                recipes.clear();
            }
        }
        match &self.saved {
            Some(saved) => refuse_changes(run, saved, &config)?,
            None => doubts(&config.mel, &overlays).iter().for_each(|warning| observer.warn(warning)),
        }
        Ok((config, earlier))
    }

    /// The data that the run has trained on so far.
    pub(super) fn sources(&self) -> Option<&Sources> {
        self.saved.as_ref().map(|saved| &saved.sources)
    }

    /// The state before the first step, on every rank. Only one that has the primary's audio is sent the weights.
    pub(super) fn agree(&mut self, setup: &Setup, splits: &Splits) -> Result<Checkpoint> {
        let group = setup.group;
        let own = self.folder.clone().map(|folder| self.checkpoint(&folder.path, setup, splits)).transpose()?;
        let endpoint = group.endpoint(group.local[0].0);
        let Some(start) = own else {
            endpoint.send(group.primary, serde_json::to_vec(&splits.sources())?);
            if let Some(what) = serde_json::from_slice::<Option<String>>(&endpoint.receive(group.primary)?)? {
                return Err(usage(format!("{what} from the primary rank's"), "give every machine the same files"));
            }
            return Checkpoint::from_bytes(&endpoint.receive(group.primary)?);
        };
        if group.spans_processes() {
            let others = (0..group.ranks.len()).filter(|&rank| rank != group.primary);
            let bytes = start.to_bytes()?;
            for rank in others {
                let difference = start.sources.difference(&serde_json::from_slice(&endpoint.receive(rank)?)?);
                endpoint.send(rank, serde_json::to_vec(&difference)?);
                if difference.is_none() {
                    endpoint.send(rank, bytes.clone());
                }
            }
        }
        Ok(start)
    }

    fn checkpoint(&mut self, run: &Path, setup: &Setup, splits: &Splits) -> Result<Checkpoint> {
        let config = setup.config.clone();
        let sources = splits.sources();
        let Some(saved) = self.saved.take() else {
            let sources = Sources { init: self.init.as_ref().map(fine_tune::fingerprint), ..sources };
            let Model { spec, weights } = match self.init.take() {
                Some(init) => Model { spec: Spec::new(&config, (init.spec.mel_mean, init.spec.mel_std)), ..init },
                None => Model::initial(Spec::new(&config, splits.training.statistics()?), config.train.seed),
            };
            let state = State::fresh(weights, &config);
            let history = History { score_revision: Score::REVISION, ..History::default() };
            return Ok(Checkpoint { config, spec, sources, history, state });
        };
        if let Some(what) = splits.difference_from(&saved.sources) {
            return Err(cannot_resume(run, what));
        }
        for path in &self.damaged {
            fs::rename(path, path.with_added_extension("damaged")).map_err(|error| cannot_write(path, error))?;
        }
        setup.observer.note(&format!("resuming {} after step {}", shown(run), saved.history.step));
        let spec = Spec::new(&config, (saved.spec.mel_mean, saved.spec.mel_std));
        Ok(Checkpoint { config, spec, sources: Sources { init: saved.sources.init, ..sources }, ..saved })
    }
}

fn refuse_changes(run: &Path, saved: &Checkpoint, config: &Config) -> Result<()> {
    let keys = differences(&saved.config, config).into_iter().filter(|change| !is_free(&change.key));
    let changes: Vec<_> =
        keys.map(|change| format!("{} was {} and is now {}", change.key, change.left, change.right)).collect();
    if !changes.is_empty() {
        return Err(cannot_resume(run, &changes.join("; ")));
    }
    let done = saved.history.step;
    let steps = config.train.steps;
    if steps < done {
        let cause = format!("{} has already done {done} steps, so it cannot end at {steps}", shown(run));
        return Err(usage(cause, format!("give --steps {done} or more, or start a new --out")));
    }
    Ok(())
}
