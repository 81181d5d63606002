//! Searching a folder.

use std::collections::{HashSet, VecDeque};
use std::fs::{self, DirEntry};
use std::io;
use std::path::{Path, PathBuf};

use super::names::identity;
use super::{AUDIO_EXTENSIONS, Accept, Inputs, Kind, NamedFile, Skipped, has_extension, is_dataset, is_run};

struct Search<'a> {
    root: &'a Path,
    accept: Accept,
    /// Linked folders wait at the back, so that a folder which is reached twice goes by its real name.
    waiting: VecDeque<PathBuf>,
    found: Inputs,
}

/// The files under `root` in sorted order, and the datasets that were passed over.
pub fn search(root: &Path, accept: Accept) -> io::Result<Inputs> {
    // A link to a folder above the root is a loop too.
    let mut visited: HashSet<_> = root.canonicalize()?.ancestors().filter_map(identity).collect();
    let mut search = Search { root, accept, waiting: VecDeque::new(), found: Inputs::default() };
    search.visit(root)?;
    while let Some(folder) = search.waiting.pop_front() {
        if identity(&folder).is_some_and(|identity| !visited.insert(identity)) || is_run(&folder) {
            continue;
        }
        if is_dataset(&folder) {
            search.found.datasets.push(folder);
        } else if let Err(error) = search.visit(&folder) {
            search.found.skipped.push(Skipped { path: folder, reason: format!("cannot open the folder: {error}") });
        }
    }
    search.found.files.sort_by(|a, b| a.path.cmp(&b.path));
    Ok(search.found)
}

impl Search<'_> {
    fn visit(&mut self, folder: &Path) -> io::Result<()> {
        let mut entries = fs::read_dir(folder)?.collect::<io::Result<Vec<_>>>()?;
        entries.retain(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
        entries.sort_by_cached_key(DirEntry::file_name);
        for entry in entries {
            let (path, own_type) = (entry.path(), entry.file_type()?);
            let target = if own_type.is_symlink() { fs::metadata(&path).map(|m| m.file_type()) } else { Ok(own_type) };
            match target {
                Ok(_) if own_type.is_dir() => self.waiting.push_front(path),
                Ok(target) if target.is_dir() => self.waiting.push_back(path),
                Ok(target) if target.is_file() => self.add_file(path),
                Err(error) if has_extension(&path, &AUDIO_EXTENSIONS) => {
                    self.found.skipped.push(Skipped { path, reason: format!("a broken symbolic link: {error}") });
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn add_file(&mut self, path: PathBuf) {
        if let Some(kind) = Kind::of(&path).filter(|&kind| self.accept.takes(kind)) {
            let name = path.strip_prefix(self.root).unwrap_or(&path).with_extension("");
            self.found.files.push(NamedFile { name, path, kind });
        }
    }
}
