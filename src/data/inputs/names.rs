//! The names of clips, and the outputs that are named after them.

use std::collections::HashMap;
use std::io;
use std::path::{Component, Path, PathBuf};

use anyhow::Result;
use unicode_normalization::UnicodeNormalization;

use super::found::{NamedFile, has_clip_extension};
use crate::error::usage;
use crate::wording::shown;

/// `folder/name.extension`. A dot within `name` does not start an extension.
pub fn output_path(folder: &Path, name: &Path, extension: &str) -> PathBuf {
    folder.join(name).with_added_extension(extension)
}

/// On macOS and Windows letter case does not tell files apart, nor on macOS the way that an accent is encoded.
fn as_compared(name: &Path) -> PathBuf {
    let folded = name.to_str().filter(|_| cfg!(any(windows, target_os = "macos"))).map(str::to_uppercase);
    folded.map_or(name.into(), |folded| folded.nfc().collect::<String>().into())
}

/// Windows takes `a:b.wav` for a hidden part of the file `a`. What else it rewrites, such as `con.wav` into a device
/// or `a./b.wav` into `a/b.wav`, depends on its version, and shows in the absolute path.
fn windows_keeps(name: &Path) -> bool {
    let file = name.with_added_extension("wav");
    let is_forbidden = |character: char| character < ' ' || r#"<>:"|?*"#.contains(character);
    !name.to_string_lossy().contains(is_forbidden) && std::path::absolute(&file).is_ok_and(|own| own.ends_with(&file))
}

/// For a command that writes or finds files by name. Takes each clip's name and where it comes from.
pub fn check_names<'a>(clips: impl IntoIterator<Item = (&'a Path, &'a Path)>) -> Result<()> {
    let mut seen = HashMap::new();
    for (name, path) in clips {
        if cfg!(windows) && !windows_keeps(name) {
            return Err(usage(
                format!("the clip {} of {} has a name that Windows gives no file", shown(name), shown(path)),
                r#"rename it: without <>:"|?*, not after a device such as NUL, and with no folder that ends in a dot"#,
            ));
        }
        let Some((first_name, first)) = seen.insert(as_compared(name), (name, path)) else { continue };
        if first_name != name {
            let [first, second] =
                [(first_name, first), (name, path)].map(|(name, path)| format!("{} of {}", shown(name), shown(path)));
            let cause = format!("the clips {first} and {second} would be one file on this system");
            return Err(usage(cause, "rename one of them, by more than its letter case"));
        }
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
