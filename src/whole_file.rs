//! Outputs that appear whole or not at all.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use tempfile::TempPath;

/// A hidden file beside `path`, which is removed unless it is persisted. Also creates the folders above it.
pub fn begin(path: &Path) -> io::Result<(File, TempPath)> {
    let folder = folder_of(path);
    fs::create_dir_all(folder)?;
    // Unlike tempfile's own files, this one gets the permissions of any other output.
    Ok(tempfile::Builder::new().make_in(folder, |path| File::create_new(path))?.into_parts())
}

pub fn write(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let (mut file, unfinished) = begin(path)?;
    file.write_all(bytes)?;
    Ok(unfinished.persist(path)?)
}

/// Also outlasts a power cut. The unfinished file has a fixed name, so that one left by a kill is used again.
pub fn write_synced(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let partial = path.with_added_extension("partial");
    let written = File::create(&partial).and_then(|mut file| file.write_all(bytes).and_then(|()| file.sync_all()));
    written.and_then(|()| fs::rename(&partial, path)).inspect_err(|_| drop(fs::remove_file(&partial)))?;
    File::open(folder_of(path))?.sync_all()
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}
