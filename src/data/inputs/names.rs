//! The names of clips, and the outputs that are named after them.

use std::collections::HashMap;
use std::io;
use std::path::{Component, Path, PathBuf};

use anyhow::Result;

use super::found::{NamedFile, has_clip_extension};
use crate::error::usage;
use crate::wording::shown;

/// `folder/name.extension`. A dot within `name` does not start an extension.
pub fn output_path(folder: &Path, name: &Path, extension: &str) -> PathBuf {
    folder.join(name).with_added_extension(extension)
}

/// For a command that writes or finds files by name. Takes each clip's name and where it comes from.
pub fn check_names<'a>(clips: impl IntoIterator<Item = (&'a Path, &'a Path)>) -> Result<()> {
    let mut seen = HashMap::new();
    for (name, path) in clips {
        let Some(first) = seen.insert(name, path) else { continue };
        if first == path {
            return Err(usage(
                format!("two clips have the name {}: both come from {}", shown(name), shown(path)),
                "give each clip once, under a name of its own",
            ));
        }
        return Err(usage(
            format!("two clips have the name {}: {} and {}", shown(name), shown(first), shown(path)),
            "rename or move one of them; clips in different folders differ if you name the folder above both",
        ));
    }
    Ok(())
}

/// The names that files of different paths share.
fn shared_names(files: &[NamedFile]) -> Vec<bool> {
    let mut owners = HashMap::new();
    for file in files {
        let (first, is_shared) = owners.entry(&file.name).or_insert((&file.path, false));
        *is_shared |= *first != &file.path;
    }
    files.iter().map(|file| owners[&file.name].1).collect()
}

/// In `take.1` and `take.2`, what follows the dot is no extension.
pub(super) fn restore_false_extensions(files: &mut [NamedFile]) {
    for (is_shared, file) in shared_names(files).into_iter().zip(files) {
        if let Some(ending) = file.path.extension().filter(|_| is_shared && !has_clip_extension(&file.path)) {
            file.name.add_extension(ending);
        }
    }
}

/// Speakers' folders often repeat file names. A list's clips are then named by their path under the folder that holds
/// them all.
pub(super) fn tell_folders_apart(files: &mut [NamedFile]) -> io::Result<()> {
    if !shared_names(files).contains(&true) {
        return Ok(());
    }
    for file in files.iter_mut() {
        let mut resolved = PathBuf::new();
        for component in std::path::absolute(&file.path)?.components() {
            if component == Component::ParentDir {
                resolved.pop();
            } else {
                resolved.push(component);
            }
        }
        file.name = resolved.with_file_name(&file.name);
    }
    let holds_all =
        |folder: &&Path| files.iter().all(|file| file.name.parent().is_some_and(|own| own.starts_with(folder)));
    let depth = files[0].name.ancestors().find(holds_all).map_or(1, |folder| folder.components().count());
    for file in files {
        file.name = file.name.components().skip(depth).collect();
    }
    Ok(())
}
