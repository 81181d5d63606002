//! Searching a folder.

use std::collections::HashSet;
use std::path::Path;
use std::{fs, io};

use walkdir::{DirEntry, WalkDir};

use super::found::{AUDIO_EXTENSIONS, Accept, Inputs, Kind, NamedFile, Skipped, has_extension, is_dataset, is_run};
use crate::audio::is_generated;
use crate::data::mel_file::holds_weights;
use crate::output::file_id;

/// The files under `root` in sorted order, and the datasets that were passed over.
pub fn search(root: &Path, accept: Accept) -> io::Result<Inputs> {
    fs::read_dir(root)?;
    let real_root = root.canonicalize()?;
    let mut found = Inputs::default();
    let mut datasets = Vec::new();
    // A link to a folder above the root is a loop too.
    let mut visited: HashSet<_> = real_root.ancestors().filter_map(file_id).collect();
    let is_wanted = |entry: &DirEntry| {
        let path = entry.path();
        if entry.depth() == 0 {
            true
        } else if entry.is_hidden() || !entry.file_type().is_dir() {
            !entry.is_hidden()
        } else if is_dataset(path) {
            datasets.push(path.to_owned());
            false
        } else {
            let is_alias = entry.path_is_symlink() && is_reached_by_its_own_name(path, &real_root);
            !is_alias && !is_run(path) && file_id(path).is_none_or(|id| visited.insert(id))
        }
    };
    for entry in WalkDir::new(root).follow_links(true).sort_by_file_name().into_iter().filter_entry(is_wanted) {
        match entry {
            Ok(entry) if entry.file_type().is_file() => {
                let kind = Kind::of(entry.path()).filter(|&kind| accept.takes(kind));
                if let Some(kind) = kind.filter(|&kind| kind == Kind::Audio || !holds_weights(entry.path())) {
                    let name = entry.relative_path().with_extension("");
                    found.files.push(NamedFile { name, ..NamedFile::new(entry.into_path(), kind) });
                }
            }
            Ok(_) => {}
            Err(error) => found.skipped.extend(unreachable_part(&error)),
        }
    }
    // What melwave spoke is no recording, unless the folder holds nothing else.
    let generated: Vec<_> = found.files.extract_if(.., |file| is_generated(&file.path)).collect();
    if found.files.is_empty() {
        found.files = generated;
    } else {
        found.generated = generated.len();
    }
    Ok(Inputs { datasets, ..found })
}

fn is_reached_by_its_own_name(link: &Path, real_root: &Path) -> bool {
    let is_visible = |inside: &Path| inside.iter().all(|part| !part.as_encoded_bytes().starts_with(b"."));
    link.canonicalize().is_ok_and(|target| target.strip_prefix(real_root).is_ok_and(is_visible))
}

/// What may hide a clip. Loops and broken links to other files do not.
fn unreachable_part(error: &walkdir::Error) -> Option<Skipped> {
    let path = error.path()?;
    let cause = error.io_error()?;
    let reason = match path.is_symlink() && !path.exists() {
        true => has_extension(path, &AUDIO_EXTENSIONS).then(|| format!("a broken symbolic link: {cause}"))?,
        false => format!("cannot open the folder: {cause}"),
    };
    Some(Skipped { path: path.into(), reason })
}
