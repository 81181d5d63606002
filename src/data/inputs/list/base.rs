//! The one folder from which all of a list's paths start.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::lookup::{Lookup, key};
use crate::audio::is_generated;
use crate::data::inputs::folder;
use crate::data::inputs::found::{Accept, is_dataset, is_run};
use crate::error::usage;
use crate::output::file_id;
use crate::wording::shown;

/// How many of a path's last parts are tried under `--audio-dir`.
const LONGEST_TAIL: usize = 4;

pub enum Base {
    Folder(PathBuf),
    /// The list's own folder for paths, and its `wavs` for ids.
    OwnOrWavs(PathBuf),
    /// A folder that stands in for all but so many last parts of each path, as after a corpus has moved.
    Tail(PathBuf, usize),
    /// For bare names, the files at any depth under a folder.
    Tree(HashMap<String, Vec<PathBuf>>),
}

/// The candidates, in three ranks.
pub struct Bases {
    lookup: Lookup,
    given: Vec<Base>,
    own: Vec<Base>,
    others: Vec<Base>,
}

/// A base, and its file for each entry of a sample.
type Trial<'a> = (&'a Base, Vec<Option<PathBuf>>);

fn count((_, files): &Trial) -> usize {
    files.iter().flatten().count()
}

impl Bases {
    pub fn around(list: &Path, accept: Accept, audio_dir: Option<&Path>) -> Result<Self> {
        let own = list.parent().unwrap_or(Path::new(""));
        let entries = fs::read_dir(Path::new(".").join(own)).into_iter().flatten().flatten();
        let may_be_folder = |entry: &fs::DirEntry| {
            !entry.file_name().as_encoded_bytes().starts_with(b".") && entry.file_type().is_ok_and(|own| !own.is_file())
        };
        let mut beside: Vec<_> = entries.filter(may_be_folder).map(|entry| own.join(entry.file_name())).collect();
        beside.retain(|path| path.is_dir() && !is_run(path) && !is_dataset(path));
        beside.sort();
        Ok(Self {
            lookup: Lookup::new(accept),
            given: audio_dir.map_or(Ok(Vec::new()), |folder| under(folder, accept))?,
            own: vec![Base::Folder(own.into()), Base::Folder(own.join("wavs")), Base::OwnOrWavs(own.into())],
            others: beside.into_iter().chain([PathBuf::new()]).map(Base::Folder).collect(),
        })
    }

    pub fn any_has(&self, entry: &str) -> bool {
        self.given.iter().chain(&self.own).chain(&self.others).any(|base| self.find(base, entry).is_some())
    }

    pub fn find(&self, base: &Base, entry: &str) -> Option<PathBuf> {
        let within = |folder: &Path, entry: &str| self.lookup.find(folder, entry);
        if let Some(path) = Path::new(entry).has_root().then(|| within(Path::new(""), entry)).flatten() {
            return Some(path);
        }
        match base {
            Base::Folder(folder) => within(folder, entry),
            Base::OwnOrWavs(own) => within(own, entry).or_else(|| within(&own.join("wavs"), entry)),
            Base::Tail(folder, parts) => {
                within(folder, &entry[entry.rmatch_indices(['/', '\\']).nth(parts - 1)?.0 + 1..])
            }
            Base::Tree(files) => {
                let files = files.get(&key(entry.as_ref()))?;
                within(files[0].parent().filter(|&first| files.iter().all(|file| file.parent() == Some(first)))?, entry)
            }
        }
    }

    /// A base fits if it has more than half as many of `sample` as any. `list` is for messages.
    pub fn choose(&self, sample: &[&str], list: &Path) -> Result<&Base> {
        let sample: Vec<_> =
            sample.iter().filter(|entry| !(Path::new(entry).has_root() && Path::new(entry).exists())).collect();
        let mut ranks = [&self.given, &self.own, &self.others].map(|bases| {
            let trials = bases.iter().map(|base| (base, sample.iter().map(|entry| self.find(base, entry)).collect()));
            trials.filter(|trial| count(trial) > 0).collect::<Vec<Trial>>()
        });
        // `synth` names its output after the recordings.
        let has_recordings = |(_, files): &Trial| files.iter().flatten().any(|file| !is_generated(file));
        if ranks.iter().flatten().any(has_recordings) {
            ranks.iter_mut().for_each(|trials| trials.retain(has_recordings));
        }
        let most = ranks.iter().flatten().map(count).max().unwrap_or(0);
        ranks.iter_mut().for_each(|trials| trials.retain(|trial| 2 * count(trial) > most));
        let Some(rank) = ranks.iter().position(|trials| !trials.is_empty()) else {
            return Ok(self.given.first().unwrap_or(&self.own[2]));
        };
        let best = ranks[rank].iter().rev().max_by_key(|trial| count(trial)).expect("the rank is not empty");
        let pairs = ranks[2].iter().filter(|_| rank == 2).flat_map(|(_, files)| best.1.iter().zip(files));
        let mut pairs = pairs.filter_map(|(first, second)| first.as_deref().zip(second.as_deref()));
        match pairs.find(|(first, second)| file_id(first) != file_id(second)) {
            None => Ok(best.0),
            Some((first, second)) => Err(usage(
                format!("the list {} fits two folders: it may mean {} or {}", shown(list), shown(first), shown(second)),
                "name the right folder with --audio-dir",
            )),
        }
    }
}

fn under(audio_dir: &Path, accept: Accept) -> Result<Vec<Base>> {
    let found = folder::search(audio_dir, accept).map_err(|error| {
        usage(format!("cannot open --audio-dir {}: {error}", shown(audio_dir)), "name the folder with the list's clips")
    })?;
    let mut tree = HashMap::<_, Vec<_>>::new();
    for file in found.files {
        tree.entry(key(file.path.file_name().unwrap_or_default())).or_default().push(file.path);
    }
    let tails = (1..=LONGEST_TAIL).rev().map(|parts| Base::Tail(audio_dir.into(), parts));
    Ok([Base::Folder(audio_dir.into())].into_iter().chain(tails).chain([Base::Tree(tree)]).collect())
}
