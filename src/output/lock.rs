//! Keeping a second writer out of a folder.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use file_id::FileId;

use super::{file_id, folder_of};

/// An empty file that is there to be locked: Windows cannot lock a folder, and lets nobody else read what is locked.
/// The lock ends with the process.
pub struct Lock {
    path: PathBuf,
    /// Until it is deleted.
    file: Option<File>,
    id: FileId,
}

impl Lock {
    /// Also creates the folders above `path`.
    pub fn open(path: PathBuf) -> io::Result<Self> {
        fs::create_dir_all(folder_of(&path))?;
        let file = File::options().write(true).create(true).truncate(false).open(&path)?;
        Ok(Self { id: file_id::get_file_id(&path)?, file: Some(file), path })
    }

    pub fn take(&mut self, patience: Duration) -> Result<(), TryLockError> {
        self.wait(patience)?;
        if !self.is_in_place() {
            // The last holder has deleted it, and a third process may have locked a new one.
            *self = Self::open(self.path.clone()).map_err(TryLockError::Error)?;
            self.wait(patience)?;
        }
        Ok(())
    }

    fn wait(&self, patience: Duration) -> Result<(), TryLockError> {
        let began = Instant::now();
        loop {
            match self.file.as_ref().map_or(Ok(()), File::try_lock) {
                Err(TryLockError::WouldBlock) if began.elapsed() < patience => std::thread::sleep(patience / 40),
                result => return result,
            }
        }
    }

    /// False once the file or its folder has been deleted or moved.
    pub fn is_in_place(&self) -> bool {
        self.file.is_some() && file_id(&self.path) == Some(self.id)
    }

    /// Also closes it, since NFS and FAT keep an open file in its folder.
    pub fn delete(&mut self) -> io::Result<()> {
        fs::remove_file(&self.path)?;
        self.file = None;
        Ok(())
    }
}
