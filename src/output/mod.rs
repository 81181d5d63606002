//! Every file that melwave writes: [`Guard`] decides whether it may, and [`Output`] makes it whole or not at all.

mod guard;
mod lock;
mod system;
#[cfg(test)]
mod tests;

use std::fs::File;
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::{fmt, fs, io};

use anyhow::Result;
pub use guard::{Guard, file_id};
pub use lock::Lock;
pub use system::{remove_unless_in_use, rename, sync};
use tempfile::{NamedTempFile, TempPath};

use crate::error::failure;
use crate::wording::shown;

/// As many symbolic links as Linux follows.
const MOST_LINKS: usize = 40;
/// An unfinished file that has a name is called `.melwave-XXXXXX.tmp`.
const HIDDEN_PREFIX: &str = ".melwave-";
const HIDDEN_SUFFIX: &str = ".tmp";
const TEMP_VARIABLE: &str = if cfg!(windows) { "TMP" } else { "TMPDIR" };

/// Dropped before [`Self::finish`], it leaves what was at its path as it was.
pub struct Output {
    file: File,
    /// As the user gave it.
    path: PathBuf,
    /// Where links lead. A pipe or a device has none, since it is written through.
    target: Option<PathBuf>,
    /// Only where the system cannot make a file without a name.
    hidden_name: Option<TempPath>,
}

/// Marks the error for a file that Windows keeps as it is for another program.
#[derive(Debug)]
pub struct InUse(PathBuf);

impl fmt::Display for InUse {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "cannot replace {}, which is in use or read-only", shown(&self.0))
    }
}

/// `path` is the file or folder that the user would look for.
pub fn cannot_write(path: &Path, error: io::Error) -> anyhow::Error {
    let remedy = match error.kind() {
        // Whoever read the output has seen enough, which the command line takes for success.
        ErrorKind::BrokenPipe => return error.into(),
        ErrorKind::ResourceBusy => {
            let remedy = "close the program that has it open and run the same command again: it is as it was";
            return failure(error.to_string(), remedy).context(InUse(path.into()));
        }
        _ if path == std::env::temp_dir() => {
            &format!("set {TEMP_VARIABLE} to a folder with room, or make a dataset with preprocess")
        }
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded => {
            "make room and run the same command again: what was saved before is intact"
        }
        ErrorKind::FileTooLarge => "raise `ulimit -f`, or write to a file system that takes larger files",
        _ => "choose a place that you may write to",
    };
    failure(format!("cannot write {}: {error}", shown(path)), remedy)
}

impl Output {
    /// Also creates the folders above `path`.
    pub fn create(path: &Path) -> Result<Self> {
        Self::open(path).map_err(|error| cannot_write(path, error))
    }

    pub fn stdout() -> Result<Self> {
        Ok(Self { file: system::stdout()?, path: "stdout".into(), target: None, hidden_name: None })
    }

    fn open(path: &Path) -> io::Result<Self> {
        if fs::metadata(path).is_ok_and(|found| !found.is_file()) {
            let file = File::options().write(true).open(path)?;
            return Ok(Self { file, path: path.into(), target: None, hidden_name: None });
        }
        let target = follow_links(path)?;
        let folder = folder_of(&target);
        fs::create_dir_all(folder)?;
        let (file, hidden_name) = match system::create_unnamed(folder) {
            Ok(unnamed) => (unnamed, None),
            Err(_) => {
                // Unlike tempfile's own files, this one gets the permissions of any other output.
                let (file, name) = make_hidden(folder, |name| File::create_new(name))?.into_parts();
                (file, Some(name))
            }
        };
        Ok(Self { file, path: path.into(), target: Some(target), hidden_name })
    }

    /// For a writer that seeks or writes at offsets.
    pub fn file(&self) -> &File {
        &self.file
    }

    pub fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.file.write_all(bytes).map_err(|error| cannot_write(&self.path, error))
    }

    /// Gives the file its name, in place of any that had it.
    pub fn finish(mut self) -> Result<()> {
        self.rename().map_err(|error| cannot_write(&self.path, error))
    }

    /// As [`Self::finish`], and the file outlasts a power cut.
    pub fn finish_synced(mut self) -> Result<()> {
        let Some(target) = self.target.clone() else { return Ok(()) };
        let renamed = sync(&self.file).and_then(|()| self.rename());
        renamed
            .and_then(|()| system::sync_name(&self.file, folder_of(&target)))
            .map_err(|error| cannot_write(&self.path, error))
    }

    fn rename(&mut self) -> io::Result<()> {
        let Some(target) = &self.target else { return Ok(()) };
        let mut hidden_name = match self.hidden_name.take() {
            Some(name) => name,
            // A link cannot replace a file, so it takes a rename too.
            None => make_hidden(folder_of(target), |name| system::link_unnamed(&self.file, name))?.into_temp_path(),
        };
        // On Windows, `persist` would not replace a file that even melwave itself is reading.
        rename(&hidden_name, target)?;
        hidden_name.disable_cleanup(true);
        Ok(())
    }
}

pub fn write(path: &Path, bytes: &[u8]) -> Result<()> {
    let mut output = Output::create(path)?;
    output.write(bytes)?;
    output.finish()
}

pub fn write_synced(path: &Path, bytes: &[u8]) -> Result<()> {
    let mut output = Output::create(path)?;
    output.write(bytes)?;
    output.finish_synced()
}

fn make_hidden<T>(folder: &Path, make: impl FnMut(&Path) -> io::Result<T>) -> io::Result<NamedTempFile<T>> {
    tempfile::Builder::new().prefix(HIDDEN_PREFIX).suffix(HIDDEN_SUFFIX).make_in(folder, make)
}

/// Deletes the unfinished files that a kill has left in `folder`, whose [`Lock`] the caller holds.
pub fn remove_unfinished(folder: &Path) {
    let is_unfinished = |name: &str| name.starts_with(HIDDEN_PREFIX) && name.ends_with(HIDDEN_SUFFIX);
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        if entry.file_name().to_str().is_some_and(is_unfinished) {
            let _ = fs::remove_file(entry.path());
        }
    }
}

/// Unlike `canonicalize`, it also follows a link to a file that does not exist yet.
fn follow_links(path: &Path) -> io::Result<PathBuf> {
    let mut path = path.to_owned();
    for _ in 0..MOST_LINKS {
        let Ok(next) = fs::read_link(&path) else { return Ok(path) };
        path = folder_of(&path).join(next);
    }
    Err(io::Error::other("too many levels of symbolic links"))
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}
