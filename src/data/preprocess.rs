//! Making a dataset folder, whole or not at all.

use std::ffi::OsString;
use std::fs::{self, TryLockError};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;

use super::corpus::{open_datasets, require_distinct_names};
use super::dataset::{Dataset, Writer};
use super::export::{Export, Exporter, files_under};
use super::ingest::{Ingest, Report};
use super::inputs::{DATASET_FILE, Inputs, PARTIAL_DATASET, is_dataset};
use crate::config::{AudioConfig, MelConfig};
use crate::device::Device;
use crate::error::{failure, usage};
use crate::features::SharedExtractor;
use crate::observer::Observer;
use crate::output::{Guard, Lock, Output, cannot_write, file_id, remove_unfinished, rename, sync};
use crate::wording::shown;

/// In the dataset's folder, while it is being written.
const LOCK_FILE: &str = ".melwave-lock";
/// In the staging folder: which process is writing.
const PID_FILE: &str = "pid";

pub struct Preprocessing<'a> {
    pub recipe: &'a MelConfig,
    pub audio: &'a AudioConfig,
    pub exports: &'a [Export],
    pub strict: bool,
    pub devices: &'a [Device],
    pub observer: &'a dyn Observer,
}

impl Preprocessing<'_> {
    /// A dataset that is already in `out` stays as it is until the new one is complete.
    pub fn run(&self, inputs: &Inputs, out: &Path) -> Result<(Dataset, Report)> {
        let Self { recipe, exports, strict, observer, .. } = *self;
        let datasets = open_datasets(inputs, recipe)?;
        if !exports.is_empty() {
            require_distinct_names(inputs, &datasets)?;
        }
        let replaced = self.replaced_exports(inputs, out)?;
        let gpu = |device: &Device| (!matches!(device, Device::Cpu(_))).then(|| SharedExtractor::new(device, recipe));
        let gpus = &self.devices.iter().map(|device| gpu(device).transpose()).collect::<Result<Vec<_>>>()?;
        let staging = Staging::claim(out)?;
        let output = Output::create(&out.join(DATASET_FILE))?;
        let unwritable = |error| cannot_write(out, error);
        let writer = Writer::new(output.file(), recipe, (!exports.is_empty()).then_some(*self.audio), true);
        let ingest = Ingest { recipe, strict, needs_a_clip: true, observer, gpus, folder: out, writer };
        let report = ingest.run(&datasets, inputs)?;
        report.tell(inputs, observer);
        let dataset = Dataset::just_written(output.file().try_clone()?, out)?;
        let (synced, written) =
            rayon::join(|| sync(output.file()), || Exporter::new(&dataset, observer).write(exports, &staging.path));
        written.and(synced.map_err(unwritable))?;
        observer.go_on()?;
        // The dataset file comes last, so a new dataset never appears without its exports.
        staging.move_exports(&replaced, || output.finish_synced())?;
        Ok((dataset, report))
    }

    /// The folders in `out` that give way: those with nothing but an earlier dataset's exports. Fails if anything else
    /// would be lost.
    fn replaced_exports(&self, inputs: &Inputs, out: &Path) -> Result<Vec<Export>> {
        if !out.exists() {
            return Ok(self.exports.to_vec());
        }
        let is_foreign = |name: OsString| name != "lost+found" && !name.to_string_lossy().starts_with('.');
        let has_foreign = |entries: fs::ReadDir| entries.flatten().any(|entry| is_foreign(entry.file_name()));
        if !out.is_dir() || (!is_dataset(out) && fs::read_dir(out).is_ok_and(has_foreign)) {
            let cause = format!("--out {} exists, and is neither a dataset nor an empty folder", shown(out));
            return Err(usage(cause, "name a new folder; only an earlier dataset is replaced"));
        }
        let mut guard = Guard::default();
        guard.protect(inputs.paths());
        guard.allow_named(&out.join(DATASET_FILE))?;
        let earlier = Dataset::open(out).ok();
        let mut replaced = Vec::new();
        for export in Export::ALL {
            let files = match &earlier {
                Some(dataset) => Exporter::new(dataset, self.observer).survey(export),
                None => files_under(&out.join(export.folder())).into_iter().map(|path| (path, false)).collect(),
            };
            self.observer.go_on()?;
            if self.exports.contains(&export) || files.iter().any(|&(_, is_own)| is_own) {
                if let Some((path, _)) = files.iter().find(|(_, is_own)| !is_own) {
                    let folder = shown(&out.join(export.folder()));
                    return Err(usage(
                        format!("the output would replace {folder}, but {} is not as melwave wrote it", shown(path)),
                        "move that folder away, or choose another --out",
                    ));
                }
                replaced.push(export);
            }
        }
        Ok(replaced)
    }
}

/// A hidden folder inside the dataset's, where the exports are written first. It goes when this is dropped.
struct Staging {
    out: PathBuf,
    path: PathBuf,
    lock: Lock,
    is_new: bool,
}

impl Staging {
    fn claim(out: &Path) -> Result<Self> {
        let is_new = !out.exists();
        let path = out.join(PARTIAL_DATASET);
        let unwritable = |error| cannot_write(out, error);
        let mut lock = Lock::open(out.join(LOCK_FILE)).map_err(unwritable)?;
        // Some network file systems have no locks, which is no reason to refuse them.
        if let Err(TryLockError::WouldBlock) = lock.take(Duration::ZERO) {
            let pid = fs::read_to_string(path.join(PID_FILE)).ok().and_then(|text| text.parse::<u32>().ok());
            let process = pid.map(|pid| format!(", as process {pid}")).unwrap_or_default();
            let cause = format!("another melwave is writing the dataset {}{process}", shown(out));
            return Err(failure(cause, "wait for it to end, or choose another --out"));
        }
        let staging = Self { out: out.into(), path, lock, is_new };
        remove_unfinished(out);
        if staging.path.exists() {
            fs::remove_dir_all(&staging.path).map_err(unwritable)?;
        }
        fs::create_dir(&staging.path).map_err(unwritable)?;
        fs::write(staging.path.join(PID_FILE), std::process::id().to_string()).map_err(unwritable)?;
        Ok(staging)
    }

    /// Puts the new exports in the place of the earlier ones, and calls `commit`. Windows refuses either while another
    /// program has a file open, and then the earlier dataset gets its exports back.
    fn move_exports(&self, replaced: &[Export], commit: impl FnOnce() -> Result<()>) -> Result<()> {
        let dataset = || file_id(&self.out.join(DATASET_FILE));
        let earlier = dataset();
        let mut moved = Vec::new();
        let swapped = replaced.iter().try_for_each(|export| {
            let staged = self.path.join(export.folder());
            let place = self.out.join(export.folder());
            for (from, to) in [(place.clone(), staged.with_extension("old")), (staged, place.clone())] {
                if from.exists() {
                    rename(&from, &to).map_err(|error| cannot_write(&place, error))?;
                    moved.push((from, to));
                }
            }
            Ok(())
        });
        let committed = swapped.and_then(|()| commit());
        if committed.is_err() && dataset() == earlier {
            let _ = moved.iter().rev().try_for_each(|(from, to)| rename(to, from));
        }
        committed
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.path);
        let _ = self.lock.delete();
        if self.is_new {
            // This removes only an empty folder, as a failure leaves it.
            let _ = fs::remove_dir(&self.out);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::output::write;

    #[test]
    fn a_dataset_that_cannot_be_replaced_keeps_its_exports() -> Result<()> {
        let out = tempfile::tempdir()?;
        let mel = out.path().join("mel/a.npy");
        write(&mel, b"earlier")?;
        let staging = Staging::claim(out.path())?;
        for name in ["mel/a.npy", "codes/a.npy"] {
            write(&staging.path.join(name), b"new")?;
        }
        let refused = staging.move_exports(&Export::ALL, || Err(anyhow::Error::msg(fs::read_to_string(&mel)?)));
        drop(staging);
        assert_eq!([refused.unwrap_err().to_string(), fs::read_to_string(&mel)?], ["new", "earlier"]);
        assert_eq!(fs::read_dir(&out)?.count(), 1);
        Ok(())
    }
}
