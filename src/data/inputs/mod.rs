//! What the INPUT arguments of a command stand for: named files and datasets.

mod folder;
mod list;
mod names;
#[cfg(test)]
mod tests;

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::{Deserialize, Serialize};

pub use names::{check_names, output_path};

use crate::audio;
use crate::error::{failure, usage};
use crate::wording::shown;

/// The file that makes a folder a dataset.
pub const DATASET_FILE: &str = "dataset.melwave";
/// What a dataset's folder holds while it is being written.
pub const PARTIAL_DATASET: &str = ".melwave-partial";

/// A file with one of these is expected to be audio, and is reported if it is not. Others are judged by content.
const AUDIO_EXTENSIONS: [&str; 19] = [
    "wav", "flac", "mp3", "ogg", "opus", "m4a", "aiff", "aif", "aifc", "wave", "rf64", "oga", "aac", "caf", "mp2",
    "wma", "w64", "au", "sph",
];
pub const MEL_EXTENSIONS: [&str; 2] = ["npy", "pt"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Accept {
    Audio,
    AudioAndMels,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Audio,
    Mel,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NamedFile {
    /// A relative path without an extension, which never leaves the folder that it is joined to.
    pub name: PathBuf,
    pub path: PathBuf,
    pub kind: Kind,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Skipped {
    #[serde(serialize_with = "names::serialize_lossy")]
    pub path: PathBuf,
    pub reason: String,
}

#[derive(Clone, Debug, Default)]
pub struct Inputs {
    pub files: Vec<NamedFile>,
    pub datasets: Vec<PathBuf>,
    /// Lines of lists that name no file, and what could not be opened in folders.
    pub skipped: Vec<Skipped>,
}

/// Also one that is unfinished.
pub fn is_dataset(folder: &Path) -> bool {
    [DATASET_FILE, PARTIAL_DATASET].into_iter().any(|name| folder.join(name).exists())
}

pub fn is_run(folder: &Path) -> bool {
    let holds = |name: &str| folder.join(name).exists();
    holds("config.toml") && ["metrics.jsonl", "checkpoints", "model.safetensors"].into_iter().any(holds)
}

fn has_extension(path: &Path, among: &[&str]) -> bool {
    path.extension().is_some_and(|extension| among.iter().any(|known| extension.eq_ignore_ascii_case(known)))
}

impl Kind {
    /// `path` is a regular file.
    pub fn of(path: &Path) -> Option<Self> {
        if has_extension(path, &MEL_EXTENSIONS) {
            Some(Self::Mel)
        } else {
            (has_extension(path, &AUDIO_EXTENSIONS) || audio::holds_audio(path)).then_some(Self::Audio)
        }
    }
}

impl Accept {
    fn takes(self, kind: Kind) -> bool {
        kind == Kind::Audio || self == Self::AudioAndMels
    }

    fn describe(self) -> &'static str {
        match self {
            Self::Audio => "audio files",
            Self::AudioAndMels => "audio or mel files",
        }
    }
}

/// Every clip under `paths`, in their order. Each path must hold at least one, and no two may share a name.
pub fn find(paths: &[PathBuf], accept: Accept) -> Result<Inputs> {
    let mut inputs = Inputs::default();
    for path in paths {
        inputs.add(path, accept)?;
    }
    check_names(inputs.files.iter().map(|file| (file.name.as_path(), file.path.as_path())))?;
    Ok(inputs)
}

fn cannot_open(path: &Path, error: &std::io::Error) -> anyhow::Error {
    match error.kind() {
        ErrorKind::NotFound => usage(
            format!("{} does not exist", shown(path)),
            "check the path; an input is an audio file, a folder, a dataset or a list file",
        ),
        _ => failure(format!("cannot open {}: {error}", shown(path)), "check the path and its permissions"),
    }
}

impl Inputs {
    /// Adds one INPUT, without comparing names.
    pub fn add(&mut self, path: &Path, accept: Accept) -> Result<()> {
        let metadata = fs::metadata(path).map_err(|error| cannot_open(path, &error))?;
        if metadata.is_dir() {
            return self.add_folder(path, accept);
        }
        if !metadata.is_file() {
            return Err(usage(format!("{} is not a regular file", shown(path)), "save it to a file and name that"));
        }
        let kind = match Kind::of(path) {
            Some(kind) => kind,
            None if list::is_text(path).map_err(|error| cannot_open(path, &error))? => {
                return self.add_list(path, accept);
            }
            None => Kind::Audio,
        };
        if !accept.takes(kind) {
            return Err(usage(
                format!("{} is a mel file, and this command needs audio", shown(path)),
                "name the recordings; `synth` takes mel files, and so does `train --mels`",
            ));
        }
        self.files.push(NamedFile { name: names::stem(path), path: path.into(), kind });
        Ok(())
    }

    fn add_folder(&mut self, path: &Path, accept: Accept) -> Result<()> {
        if is_dataset(path) {
            self.datasets.push(path.into());
            return Ok(());
        }
        if is_run(path) {
            return Err(usage(
                format!("{} is a training run, not a folder of recordings", shown(path)),
                "name the audio here; a run is given as MODEL or --out",
            ));
        }
        let found = folder::search(path, accept).map_err(|error| cannot_open(path, &error))?;
        if found.files.is_empty() {
            let remedy = match (found.datasets.first(), found.skipped.first()) {
                (Some(dataset), _) => format!("to use the dataset inside it, name {} itself", shown(dataset)),
                (_, Some(Skipped { path, reason })) => format!("look at {}: {reason}", shown(path)),
                _ => "name a folder with WAV, FLAC, MP3, Ogg, Opus, AIFF or M4A files".into(),
            };
            return Err(usage(format!("no {} in {}", accept.describe(), shown(path)), remedy));
        }
        self.files.extend(found.files);
        self.skipped.extend(found.skipped);
        Ok(())
    }

    fn add_list(&mut self, path: &Path, accept: Accept) -> Result<()> {
        let found = list::read(path, accept).map_err(|error| cannot_open(path, &error))?;
        if found.files.is_empty() {
            let example = found.skipped.first().map(|line| format!(" (the first would be {})", shown(&line.path)));
            return Err(usage(
                format!(
                    "the list {} names no {} that exist{}",
                    shown(path),
                    accept.describe(),
                    example.unwrap_or_default()
                ),
                "write one clip a line, as `path`, `path|text` or `id|text`, relative to the list's folder",
            ));
        }
        self.files.extend(found.files);
        self.skipped.extend(found.skipped);
        Ok(())
    }

    /// Fails if one of `outputs` is one of the files, under whatever name.
    pub fn refuse_overwrite(&self, outputs: impl IntoIterator<Item = impl AsRef<Path>>) -> Result<()> {
        names::refuse_overwrite(self.files.iter().map(|file| file.path.as_path()), outputs)
    }
}
