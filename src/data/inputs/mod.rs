//! What the INPUT arguments of a command stand for: named files and datasets.

mod folder;
mod found;
mod list;
mod names;
mod segment;
#[cfg(test)]
mod tests;

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::Result;

pub use found::{
    Accept, DATASET_FILE, Inputs, Kind, NamedFile, PARTIAL_DATASET, Skipped, has_clip_extension, is_dataset, is_run,
};
pub use names::{check_names, output_path};
pub use segment::ranges;

use crate::error::{failure, usage};
use crate::wording::shown;

fn cannot_open(path: &Path, error: std::io::Error) -> anyhow::Error {
    match error.kind() {
        ErrorKind::NotFound => usage(
            format!("{} does not exist", shown(path)),
            "check the path; an input is an audio file, a folder, a dataset or a list file",
        ),
        _ => failure(format!("cannot open {}: {error}", shown(path)), "check the path and its permissions"),
    }
}

impl Inputs {
    /// Every clip under `paths`, in their order. Each path must hold at least one. Names may repeat: see [`check_names`].
    pub fn find(paths: &[PathBuf], accept: Accept, audio_dir: Option<&Path>) -> Result<Self> {
        let mut inputs = Self::default();
        for path in paths {
            let found = Self::of(path, accept, audio_dir)?;
            inputs.files.extend(found.files);
            inputs.datasets.extend(found.datasets);
            inputs.skipped.extend(found.skipped);
            inputs.lists.extend(found.lists);
            inputs.generated += found.generated;
        }
        names::restore_false_extensions(&mut inputs.files);
        Ok(inputs)
    }

    fn of(path: &Path, accept: Accept, audio_dir: Option<&Path>) -> Result<Self> {
        let metadata = fs::metadata(path).map_err(|error| cannot_open(path, error))?;
        if metadata.is_dir() {
            return Self::of_folder(path, accept, audio_dir);
        }
        if !metadata.is_file() {
            return Err(usage(format!("{} is not a regular file", shown(path)), "save it to a file and name that"));
        }
        let kind = match Kind::of(path) {
            Some(kind) => kind,
            None if list::is_text(path).map_err(|error| cannot_open(path, error))? => {
                return list::read(path, accept, audio_dir);
            }
            None => Kind::Audio,
        };
        if !accept.takes(kind) {
            return Err(usage(
                format!("{} is a mel file or a model, and this command needs audio", shown(path)),
                "name the recordings; `synth` takes mel files, and so does `train --mels`",
            ));
        }
        Ok(Self { files: vec![NamedFile::new(path.into(), kind)], ..Self::default() })
    }

    fn of_folder(path: &Path, accept: Accept, audio_dir: Option<&Path>) -> Result<Self> {
        if is_dataset(path) {
            return Ok(Self { datasets: vec![path.into()], ..Self::default() });
        }
        if is_run(path) {
            return Err(usage(
                format!("{} is a training run, not a folder of recordings", shown(path)),
                "name the audio here; a run is given as MODEL or --out",
            ));
        }
        let found = folder::search(path, accept).map_err(|error| cannot_open(path, error))?;
        if !found.files.is_empty() {
            return Ok(Self { datasets: Vec::new(), ..found });
        }
        if path.join("wav.scp").is_file() {
            return list::read(&path.join("wav.scp"), accept, audio_dir);
        }
        let remedy = match (found.datasets.first(), found.skipped.first()) {
            (Some(dataset), _) => format!("to use the dataset inside it, name {} itself", shown(dataset)),
            (_, Some(Skipped { path, reason })) => format!("look at {}: {reason}", shown(path)),
            _ => "name a folder with WAV, FLAC, MP3, Ogg, Opus, AIFF or M4A files".into(),
        };
        Err(usage(format!("no {} in {}", accept.describe(), shown(path)), remedy))
    }
}
