//! Outputs that appear whole or not at all.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use tempfile::TempPath;

/// A hidden file beside `path`, which is removed unless it is persisted. Also creates the folders above it.
pub fn begin(path: &Path) -> io::Result<(File, TempPath)> {
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    fs::create_dir_all(folder)?;
    // Unlike tempfile's own files, this one gets the permissions of any other output.
    Ok(tempfile::Builder::new().make_in(folder, |path| File::create_new(path))?.into_parts())
}

pub fn write(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let (mut file, unfinished) = begin(path)?;
    file.write_all(bytes)?;
    Ok(unfinished.persist(path)?)
}
