//! Every file that melwave writes: [`Guard`] decides whether it may, and [`Output`] makes it whole or not at all.

mod guard;
#[cfg(test)]
mod tests;

use std::fs::File;
use std::io::{ErrorKind, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::Result;
pub use guard::{Guard, file_id};
use rustix::fs::{AtFlags, CWD, Mode, OFlags};
use tempfile::TempPath;

use crate::error::failure;
use crate::wording::shown;

/// As many symbolic links as Linux follows.
const MOST_LINKS: usize = 40;

/// Dropped before [`Self::finish`], it leaves what was at its path as it was.
pub struct Output {
    file: File,
    /// As the user gave it.
    path: PathBuf,
    /// Where links lead. A pipe or a device has none, since it is written through.
    target: Option<PathBuf>,
    /// Only where the file system cannot make a file without a name, which not even a kill leaves behind.
    hidden_name: Option<TempPath>,
}

/// `path` is the file or folder that the user would look for.
pub fn cannot_write(path: &Path, error: io::Error) -> anyhow::Error {
    let remedy = match error.kind() {
        // Whoever read the output has seen enough, which the command line takes for success.
        ErrorKind::BrokenPipe => return error.into(),
        _ if path == std::env::temp_dir() => "set TMPDIR to a folder with room, or make a dataset with preprocess",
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
        let file = io::stdout().as_fd().try_clone_to_owned()?.into();
        Ok(Self { file, path: "stdout".into(), target: None, hidden_name: None })
    }

    fn open(path: &Path) -> io::Result<Self> {
        if fs::metadata(path).is_ok_and(|found| !found.is_file()) {
            let file = File::options().write(true).open(path)?;
            return Ok(Self { file, path: path.into(), target: None, hidden_name: None });
        }
        let target = follow_links(path)?;
        let folder = folder_of(&target);
        fs::create_dir_all(folder)?;
        let flags = OFlags::TMPFILE | OFlags::RDWR | OFlags::CLOEXEC;
        let (file, hidden_name) = match rustix::fs::open(folder, flags, Mode::from(0o666)) {
            Ok(unnamed) => (unnamed.into(), None),
            Err(_) => {
                // Unlike tempfile's own files, this one gets the permissions of any other output.
                let (file, name) =
                    tempfile::Builder::new().make_in(folder, |name| File::create_new(name))?.into_parts();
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
        let done = self.file.sync_all().and_then(|()| self.rename()).and_then(|()| sync_folder(folder_of(&target)));
        done.map_err(|error| cannot_write(&self.path, error))
    }

    fn rename(&mut self) -> io::Result<()> {
        let Some(target) = &self.target else { return Ok(()) };
        let hidden_name = match self.hidden_name.take() {
            Some(name) => name,
            None => {
                // A link cannot replace a file, so it takes a rename too.
                let unnamed = format!("/proc/self/fd/{}", self.file.as_raw_fd());
                let link = |name: &Path| Ok(rustix::fs::linkat(CWD, &unnamed, CWD, name, AtFlags::SYMLINK_FOLLOW)?);
                tempfile::Builder::new().make_in(folder_of(target), link)?.into_temp_path()
            }
        };
        Ok(hidden_name.persist(target)?)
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

fn sync_folder(folder: &Path) -> io::Result<()> {
    match File::open(folder)?.sync_all() {
        // Some network shares cannot, and commit a rename before they answer it.
        Err(error) if matches!(error.kind(), ErrorKind::InvalidInput | ErrorKind::Unsupported) => Ok(()),
        result => result,
    }
}

/// Unlike `canonicalize`, it also follows a link to a file that does not exist yet.
fn follow_links(path: &Path) -> io::Result<PathBuf> {
    let mut path = path.to_owned();
    for _ in 0..MOST_LINKS {
        let Ok(next) = fs::read_link(&path) else { return Ok(path) };
        path = folder_of(&path).join(next);
    }
    Err(rustix::io::Errno::LOOP.into())
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}
