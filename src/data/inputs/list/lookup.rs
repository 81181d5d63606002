//! Finding a file by the name that a list gives it. Each folder is read once, so a missing file costs no search.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::fs;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use unicode_normalization::UnicodeNormalization;

use crate::audio::is_generated;
use crate::data::inputs::found::{AUDIO_EXTENSIONS, Accept, has_clip_extension, has_extension};
use crate::data::mel_file;

/// Linux's PATH_MAX.
const LONGEST_PATH: usize = 4096;

struct Listing {
    path: PathBuf,
    /// By [`key`].
    names: HashMap<String, Vec<OsString>>,
}

pub struct Lookup {
    accept: Accept,
    listings: RefCell<HashMap<PathBuf, Option<Rc<Listing>>>>,
}

/// Lists are written on systems where neither letter case nor Unicode normalization tells files apart.
fn folded(name: &OsStr) -> String {
    name.to_string_lossy().nfc().flat_map(char::to_lowercase).collect()
}

/// A file's name as an id would give it.
fn id(name: &OsStr) -> &OsStr {
    Path::new(name).file_stem().filter(|_| has_clip_extension(name)).unwrap_or(name)
}

pub fn key(name: &OsStr) -> String {
    folded(id(name))
}

impl Listing {
    /// The one name that is `wanted`, once `part` is taken of it: spelled exactly so, or else loosely.
    fn matches(&self, wanted: &OsStr, part: fn(&OsStr) -> &OsStr) -> Vec<PathBuf> {
        let alike = self.names.get(&key(wanted)).map_or(&[][..], Vec::as_slice);
        let mut names: Vec<_> = alike.iter().filter(|name| part(name) == wanted).collect();
        if names.is_empty() {
            names.extend(alike.iter().filter(|name| folded(part(name)) == folded(wanted)));
        }
        let is_ambiguous = names.iter().any(|name| part(name) != part(names[0]));
        names.iter().filter(|_| !is_ambiguous).map(|name| self.path.join(name)).collect()
    }
}

impl Lookup {
    pub fn new(accept: Accept) -> Self {
        Self { accept, listings: RefCell::default() }
    }

    fn listing(&self, folder: &Path) -> Option<Rc<Listing>> {
        if let Some(known) = self.listings.borrow().get(folder) {
            return known.clone();
        }
        let read = |path: PathBuf| {
            let mut names = HashMap::<_, Vec<_>>::new();
            for entry in fs::read_dir(Path::new(".").join(&path)).ok()?.flatten() {
                names.entry(key(&entry.file_name())).or_default().push(entry.file_name());
            }
            Some(Rc::new(Listing { path, names }))
        };
        let respelled = || self.listing(folder.parent()?)?.matches(folder.file_name()?, |name| name).pop();
        let listing = read(folder.into()).or_else(|| read(respelled()?));
        self.listings.borrow_mut().insert(folder.into(), listing.clone());
        listing
    }

    /// `entry` is a path, with either slash, or an id: a path without its extension.
    pub fn find(&self, folder: &Path, entry: &str) -> Option<PathBuf> {
        if entry.is_empty() || entry.len() > LONGEST_PATH || entry.matches(['/', '\\']).count() > 64 {
            return None;
        }
        // NeMo expands the home folder, as a shell does.
        if let Some(path) = entry.strip_prefix("~/").and_then(|rest| Some(std::env::home_dir()?.join(rest))) {
            return self.find_path(&path);
        }
        let literal = || entry.contains('\\').then(|| self.find_path(&folder.join(entry)))?;
        self.find_path(&folder.join(entry.replace('\\', "/"))).or_else(literal)
    }

    fn find_path(&self, path: &Path) -> Option<PathBuf> {
        let name = path.file_name()?;
        let Some(listing) = self.listing(path.parent()?) else { return path.is_file().then(|| path.into()) };
        let by_name = listing.matches(name, |name| name).pop().filter(|path| path.is_file());
        by_name.or_else(|| self.best(listing.matches(name, id)))
    }

    /// Among the files of one id: recordings before melwave's own output, and lossless ones first.
    fn best(&self, mut files: Vec<PathBuf>) -> Option<PathBuf> {
        let mels = mel_file::EXTENSIONS.iter().filter(|_| self.accept == Accept::AudioAndMels);
        let rank =
            |path: &Path| AUDIO_EXTENSIONS.iter().chain(mels.clone()).position(|&own| has_extension(path, &[own]));
        files.retain(|path| rank(path).is_some() && path.is_file());
        let has_choice = files.len() > 1;
        files.into_iter().min_by_key(|path| (has_choice && is_generated(path), rank(path)))
    }
}
