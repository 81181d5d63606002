//! A run's checkpoint store: finding the newest sound one, and keeping only those that matter.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::checkpoint::Checkpoint;
use crate::error::{Problem, failure};
use crate::output::remove_unless_in_use;
use crate::wording::shown;

pub const FOLDER: &str = "checkpoints";
const KEPT: usize = 3;

pub fn path_of(run: &Path, step: u64) -> PathBuf {
    run.join(FOLDER).join(format!("step-{step:08}.safetensors"))
}

/// The steps that have a checkpoint, oldest first.
pub fn steps(run: &Path) -> io::Result<Vec<u64>> {
    let step_of = |path: PathBuf| {
        let step = path.file_stem()?.to_str()?.strip_prefix("step-")?.parse().ok()?;
        (path == path_of(run, step)).then_some(step)
    };
    let paths: Vec<PathBuf> = match fs::read_dir(run.join(FOLDER)) {
        Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
        entries => entries?.map(|entry| Ok(entry?.path())).collect::<io::Result<_>>()?,
    };
    let mut steps: Vec<u64> = paths.into_iter().filter_map(step_of).collect();
    steps.sort_unstable();
    Ok(steps)
}

#[derive(Default)]
pub struct Newest {
    pub checkpoint: Option<Checkpoint>,
    /// The newer files that were passed over, each with a sentence about its damage.
    pub damaged: Vec<(PathBuf, String)>,
}

/// Changes nothing in the folder.
pub fn newest(run: &Path) -> Result<Newest> {
    let unreadable = |path: &Path, error: io::Error| {
        failure(format!("cannot read {}: {error}", shown(path)), "check its permissions and its disk")
    };
    let mut found = Newest::default();
    for step in steps(run).map_err(|error| unreadable(&run.join(FOLDER), error))?.into_iter().rev() {
        let path = path_of(run, step);
        match Checkpoint::from_bytes(&fs::read(&path).map_err(|error| unreadable(&path, error))?) {
            Ok(checkpoint) => return Ok(Newest { checkpoint: Some(checkpoint), ..found }),
            Err(error) if error.is::<Problem>() => return Err(error).context(format!("cannot use {}", shown(&path))),
            Err(error) => found.damaged.push((path.clone(), format!("{} is damaged: {error:#}", shown(&path)))),
        }
    }
    Ok(found)
}

/// Removes all but the last few checkpoints and the best.
pub fn prune(run: &Path, best: Option<u64>) -> io::Result<()> {
    let old = steps(run)?.into_iter().rev().skip(KEPT).filter(|&step| Some(step) != best);
    old.map(|step| path_of(run, step)).try_for_each(|path| remove_unless_in_use(&path))
}
