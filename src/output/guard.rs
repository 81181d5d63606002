//! What a command may replace or delete: only what melwave made for that purpose, and never an input.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use file_id::FileId;
use same_file::Handle;

use crate::error::usage;
use crate::wording::shown;

/// Knows a command's input files. It is asked about every output before the first is written.
#[derive(Default)]
pub struct Guard(HashMap<FileId, PathBuf>);

/// What stays the same however a file is reached.
pub fn file_id(path: &Path) -> Option<FileId> {
    file_id::get_file_id(path).ok()
}

/// Whether a shell has given this file to the command, as in `< path`.
fn is_stdin(path: &Path) -> bool {
    Handle::stdin().is_ok_and(|stdin| Handle::from_path(path).is_ok_and(|own| own == stdin))
}

impl Guard {
    pub fn protect(&mut self, inputs: impl IntoIterator<Item = impl AsRef<Path>>) {
        self.0.extend(inputs.into_iter().filter_map(|input| Some((file_id(input.as_ref())?, input.as_ref().into()))));
    }

    /// For a file that the user named in full, which may replace anything but an input.
    pub fn allow_named(&self, path: &Path) -> Result<()> {
        self.allow(path, |_| true, "")
    }

    /// For a file whose name melwave chose. `is_own` knows one that it made, and `remedy` is for any other.
    pub fn allow(&self, path: &Path, is_own: impl FnOnce(&Path) -> bool, remedy: &str) -> Result<()> {
        let elsewhere = "write to another place";
        let Ok(found) = fs::metadata(path) else {
            return match path.ancestors().skip(1).find(|above| above.exists()).filter(|above| !above.is_dir()) {
                Some(file) => Err(usage(format!("cannot write {}: {} is a file", shown(path), shown(file)), elsewhere)),
                None => Ok(()),
            };
        };
        if let Some(input) = file_id(path).and_then(|id| self.0.get(&id)) {
            Err(usage(format!("the output would overwrite the input {}", shown(input)), elsewhere))
        } else if found.is_file() && is_stdin(path) {
            Err(usage(format!("the output would overwrite the input {}, which is stdin", shown(path)), elsewhere))
        } else if found.is_dir() {
            Err(usage(format!("the output {} is a folder", shown(path)), elsewhere))
        } else if found.is_file() && !is_own(path) {
            Err(usage(format!("the output would overwrite {}, which melwave did not write", shown(path)), remedy))
        } else {
            Ok(())
        }
    }
}
