//! What `--against` names: another model, or a folder of another vocoder's copies.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rayon::prelude::*;

use super::folder::{self, SUFFIXES};
use crate::audio::{self, Unreadable, abridged};
use crate::config::{MelConfig, Overlay};
use crate::data::inputs::{Kind, Skipped, check_names, is_run};
use crate::data::{Corpus, Reading};
use crate::error::{failure, usage};
use crate::model::Model;
use crate::voice::Voice;
use crate::wording::shown;

pub enum Rival {
    Voice(Voice),
    /// After [`read_folders`] it has a file for each clip.
    Folder {
        path: PathBuf,
        files: Vec<PathBuf>,
    },
}

impl Rival {
    /// A trained model keeps its own recipe, unless `recipe` `is_binding`. Other voices have none, and take that one.
    pub fn open(name: &Path, recipe: &MelConfig, is_binding: bool) -> Result<Self> {
        if !name.exists() && Voice::open(name, &[]).is_err() {
            let remedy =
                "name a model, a run folder, a built-in voice, griffin-lim, or a folder of another vocoder's files";
            return Err(usage(format!("--against {} does not exist", shown(name)), remedy));
        }
        let file = Model::file_of(name);
        let is_stored = is_run(name) || file.is_file() && Kind::of(&file) != Some(Kind::Audio);
        if name.exists() && !is_stored {
            return Ok(Self::Folder { path: name.into(), files: Vec::new() });
        }
        let overlay = (is_binding || !is_stored).then(|| Overlay::of_mel("the comparison", recipe));
        Voice::open(name, overlay.as_slice()).map(Self::Voice).with_context(|| format!("--against {}", shown(name)))
    }

    /// The audio files that it reads.
    pub fn files(&self) -> &[PathBuf] {
        match self {
            Self::Voice(_) => &[],
            Self::Folder { files, .. } => files,
        }
    }
}

/// A clip's copy, or why it has none.
type Found = Result<PathBuf, String>;

/// Finds each folder's copies. A clip that one of them lacks is skipped, so that all means are over the same clips.
pub fn read_folders(rivals: &mut [Rival], corpus: &mut Corpus, reading: &Reading) -> Result<()> {
    let mut folders = Vec::new();
    for rival in rivals {
        if let Rival::Folder { path, files } = rival {
            folders.push((files, find_copies(path, corpus, reading)?));
        }
    }
    let mut skipped = Vec::new();
    for (index, clip) in std::mem::take(&mut corpus.clips).into_iter().enumerate() {
        if let Some(reason) = folders.iter().find_map(|(_, found)| found[index].clone().err()) {
            skipped.push(Skipped { path: clip.path().into(), reason });
        } else {
            folders.iter_mut().for_each(|(files, found)| files.extend(found[index].clone()));
            corpus.clips.push(clip);
        }
    }
    if let Some(Skipped { reason, .. }) = skipped.first() {
        if corpus.clips.is_empty() {
            let remedy =
                format!("name each copy as its clip is named, or all with {} after that", SUFFIXES[1..].join(" or "));
            return Err(usage(format!("no clip is left to compare: {reason}"), remedy));
        }
        if reading.strict {
            return Err(failure(reason, "add or mend that copy, or leave out --strict to skip the clip"));
        }
    }
    abridged(skipped.iter().map(Skipped::line), "were skipped").iter().for_each(|line| reading.observer.warn(line));
    corpus.skipped.extend(skipped);
    Ok(())
}

fn find_copies(folder: &Path, corpus: &Corpus, reading: &Reading) -> Result<Vec<Found>> {
    check_names(corpus.clips.iter().map(|clip| (clip.name.as_path(), clip.path())))?;
    let names: Vec<&Path> = corpus.clips.iter().map(|clip| clip.name.as_path()).collect();
    let matches = folder::find(folder, &names)?;
    let check = |(name, file): (&&Path, Option<PathBuf>)| {
        reading.observer.go_on()?;
        let Some(file) = file else { return Ok(Err(format!("{} has no copy of {}", shown(folder), shown(name)))) };
        match audio::decode(&file, corpus.recipe.rate, |_, _| Ok(())) {
            Ok(_) => Ok(Ok(file)),
            Err(error) => {
                Ok(Err(format!("cannot read the copy {}: {}", shown(&file), error.downcast::<Unreadable>()?)))
            }
        }
    };
    names.par_iter().zip(matches).map(check).collect()
}
