//! A run folder, held against other writers for as long as this process lives.

use std::fs::{self, TryLockError};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;

use super::command::{self, Command};
use super::store;
use crate::config::{Config, Overlay};
use crate::data::inputs::is_dataset;
use crate::error::{failure, usage};
use crate::model::MODEL_FILE;
use crate::observer::Observer;
use crate::output::{Lock, cannot_write, file_id, remove_unfinished, write_synced};
use crate::report::metrics::{self, Metric};
use crate::wording::shown;

pub const CONFIG_FILE: &str = "config.toml";
pub const BEST_MODEL_FILE: &str = "best.safetensors";
pub const PLOT_FILE: &str = "loss.png";
pub const SAMPLES: &str = "samples";
pub const TENSORBOARD: &str = "tensorboard";
const LOCK_FILE: &str = ".lock";
/// A process that was just killed keeps its lock until the driver has taken back its GPU.
const PATIENCE: Duration = Duration::from_secs(2);

pub struct RunFolder {
    pub path: PathBuf,
    lock: Lock,
    /// What claiming it made: the lock file, and folders, innermost first.
    made_lock: bool,
    made: Vec<PathBuf>,
}

impl RunFolder {
    pub fn claim(path: &Path, observer: &dyn Observer) -> Result<Self> {
        if let Some(reason) = why_not_ours(path) {
            return Err(refusal(path, &reason));
        }
        let made = path.ancestors().take_while(|folder| !folder.exists()).map(Path::to_owned).collect();
        let made_lock = !path.join(LOCK_FILE).exists();
        let mut lock = Lock::open(path.join(LOCK_FILE)).map_err(|error| cannot_write(path, error))?;
        match lock.take(PATIENCE) {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => {
                let cause = format!("another melwave is already training in {}", shown(path));
                return Err(failure(cause, "wait for it or stop it, or give this run another --out"));
            }
            Err(TryLockError::Error(error)) => {
                observer.warn(&format!("cannot lock {} ({error}): start no second run in it", shown(path)))
            }
        }
        Ok(Self { path: path.into(), lock, made_lock, made })
    }

    /// Refuses inputs that the run's own samples would join.
    pub fn keep_apart_from<'a>(&self, inputs: impl IntoIterator<Item = &'a PathBuf>) -> Result<()> {
        let real = self.path.canonicalize()?;
        let is_inside = |input: PathBuf| input == real || input.starts_with(real.join(SAMPLES));
        match inputs.into_iter().find(|input| input.canonicalize().is_ok_and(is_inside)) {
            Some(input) => Err(refusal(&self.path, &format!("holds the data to train on ({})", shown(input)))),
            None => Ok(()),
        }
    }

    /// Refuses an `--init` that a new start would replace.
    pub fn keep_apart_from_model(&self, init: &Path) -> Result<()> {
        match file_id(init).is_some() && file_id(init) == file_id(&self.path.join(BEST_MODEL_FILE)) {
            true => Err(refusal(&self.path, &format!("holds the --init model ({})", shown(init)))),
            false => Ok(()),
        }
    }

    /// Comes before every write, since by now the path may lead to another run.
    pub fn check_held(&self) -> Result<()> {
        if self.lock.is_in_place() {
            return Ok(());
        }
        let cause = format!("the run folder {} was deleted or moved while it trained", shown(&self.path));
        Err(failure(cause, "if it was moved, `melwave train --out` with its new place resumes it"))
    }

    /// Makes the folder a run. Until then, a command that fails leaves nothing behind.
    pub fn furnish(&self, config: &Config, command: &Command) -> Result<()> {
        self.check_held()?;
        for folder in [store::FOLDER, SAMPLES, TENSORBOARD].map(|name| self.path.join(name)) {
            fs::create_dir_all(&folder).map_err(|error| cannot_write(&folder, error))?;
            remove_unfinished(&folder);
        }
        remove_unfinished(&self.path);
        write_synced(&self.path.join(CONFIG_FILE), config.to_toml().as_bytes())?;
        write_synced(&self.path.join(command::FILE_NAME), &serde_json::to_vec_pretty(&command.remembered())?)
    }
}

impl Drop for RunFolder {
    fn drop(&mut self) {
        let is_unused = self.made_lock && self.check_held().is_ok() && stored_config(&self.path).is_err();
        if is_unused && self.lock.delete().is_ok() {
            let _ = self.made.iter().try_for_each(fs::remove_dir);
        }
    }
}

/// The config of the last command that trained in `run`.
pub fn stored_config(run: &Path) -> Result<Config> {
    Config::resolve(&[Overlay::open(&run.join(CONFIG_FILE))?])
}

fn refusal(path: &Path, reason: &str) -> anyhow::Error {
    usage(format!("--out {} {reason}", shown(path)), "give --out a new folder")
}

/// Checkpoints vouch for their folder when they are read. Without one a run starts afresh, and may replace only what
/// an earlier start left there: a run has a checkpoint before it has a sample, or a model other than that of `--init`.
fn why_not_ours(path: &Path) -> Option<String> {
    if !fs::metadata(path).ok()?.is_dir() {
        return Some("is a file".into());
    } else if is_dataset(path) {
        return Some("is a dataset".into());
    } else if !store::steps(path).ok()?.is_empty() {
        return None;
    }
    let is_taken = |name: &&str| match path.join(name).read_dir() {
        Ok(entries) => entries.flatten().any(|entry| !entry.file_name().as_encoded_bytes().starts_with(b".")),
        Err(_) => path.join(name).symlink_metadata().is_ok(),
    };
    let had_started = path.join(LOCK_FILE).exists() && path.join(store::FOLDER).is_dir() && stored_config(path).is_ok();
    let logged = metrics::read(&path.join(metrics::FILE_NAME)).unwrap_or_default();
    let best_is_init = logged.iter().filter_map(Metric::validation).map(|validation| validation.step).eq([0]);
    let mut names = vec![MODEL_FILE];
    if !(had_started && best_is_init) {
        names.push(BEST_MODEL_FILE);
    }
    names.push(SAMPLES);
    if !had_started {
        names.extend([CONFIG_FILE, command::FILE_NAME, metrics::FILE_NAME, PLOT_FILE, store::FOLDER]);
    }
    let taken = names.into_iter().find(is_taken)?;
    let harm = if path.join(taken).is_dir() { "write into" } else { "overwrite" };
    Some(format!("has no checkpoint to resume from, and a new run would {harm} its {taken}"))
}
