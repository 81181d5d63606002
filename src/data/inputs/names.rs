//! The names of clips, and the outputs that are named after them.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::error::usage;
use crate::wording::shown;

pub(super) fn serialize_lossy<S: serde::Serializer>(path: &Path, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&path.to_string_lossy())
}

pub(super) fn stem(path: &Path) -> PathBuf {
    path.file_stem().unwrap_or_default().into()
}

/// `folder/name.extension`. A dot within `name` does not start an extension.
pub fn output_path(folder: &Path, name: &Path, extension: &str) -> PathBuf {
    folder.join(name).with_added_extension(extension)
}

/// What stays the same however a file is reached.
pub(super) fn identity(path: &Path) -> Option<(u64, u64)> {
    fs::metadata(path).ok().map(|metadata| (metadata.dev(), metadata.ino()))
}

/// Takes each clip's name and where it comes from, and fails if two share a name.
pub fn check_names<'a>(clips: impl IntoIterator<Item = (&'a Path, &'a Path)>) -> Result<()> {
    let mut seen = HashMap::new();
    for (name, path) in clips {
        match seen.insert(name, path) {
            None => {}
            Some(first) if first == path => {
                return Err(usage(
                    format!("two clips have the name {}: {} is given twice", shown(name), shown(path)),
                    "give each clip once",
                ));
            }
            Some(first) => {
                return Err(usage(
                    format!("two clips have the name {}: {} and {}", shown(name), shown(first), shown(path)),
                    "rename or move one of them; clips in different folders differ if you name the folder above both",
                ));
            }
        }
    }
    Ok(())
}

pub(super) fn refuse_overwrite<'a>(
    inputs: impl Iterator<Item = &'a Path>,
    outputs: impl IntoIterator<Item = impl AsRef<Path>>,
) -> Result<()> {
    let existing: HashSet<_> = outputs.into_iter().filter_map(|output| identity(output.as_ref())).collect();
    let mut inputs = inputs.take_while(|_| !existing.is_empty());
    match inputs.find(|input| identity(input).is_some_and(|identity| existing.contains(&identity))) {
        Some(input) => {
            Err(usage(format!("the output would overwrite the input {}", shown(input)), "write to another place"))
        }
        None => Ok(()),
    }
}
