//! The files and datasets that inputs stand for, and how each is recognized.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use serde::{Serialize, Serializer};

use super::segment::Segment;
use crate::audio;
use crate::data::mel_file;
use crate::wording::{json_path, shown};

/// The file that makes a folder a dataset.
pub const DATASET_FILE: &str = "dataset.melwave";
/// What a dataset's folder holds while it is being written.
pub const PARTIAL_DATASET: &str = ".melwave-partial";

/// A file with one of these is expected to be audio, and is reported if it is not. Others are judged by content.
pub const AUDIO_EXTENSIONS: [&str; 19] = [
    "wav", "flac", "mp3", "ogg", "opus", "m4a", "aiff", "aif", "aifc", "wave", "rf64", "oga", "aac", "caf", "mp2",
    "wma", "w64", "au", "sph",
];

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

#[derive(Clone, Debug, PartialEq)]
pub struct NamedFile {
    /// A relative path without an extension, which never leaves the folder that it is joined to.
    pub name: PathBuf,
    pub path: PathBuf,
    pub kind: Kind,
    pub segment: Option<Segment>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Skipped {
    #[serde(serialize_with = "serialize_path")]
    pub path: PathBuf,
    pub reason: String,
}

#[derive(Clone, Debug, Default)]
pub struct Inputs {
    pub files: Vec<NamedFile>,
    pub datasets: Vec<PathBuf>,
    /// Lines of lists that name no file, and what could not be opened in folders.
    pub skipped: Vec<Skipped>,
    pub(super) lists: Vec<PathBuf>,
    /// How many of melwave's own WAV files were passed over in folders.
    pub generated: usize,
}

fn serialize_path<S: Serializer>(path: &Path, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&json_path(path))
}

/// Also one that is unfinished.
pub fn is_dataset(folder: &Path) -> bool {
    [DATASET_FILE, PARTIAL_DATASET].into_iter().any(|name| folder.join(name).exists())
}

pub fn is_run(folder: &Path) -> bool {
    let holds = |name: &str| folder.join(name).exists();
    holds("config.toml") && ["metrics.jsonl", "checkpoints", "model.safetensors"].into_iter().any(holds)
}

pub fn has_extension(path: &Path, among: &[&str]) -> bool {
    path.extension().is_some_and(|extension| among.iter().any(|known| extension.eq_ignore_ascii_case(known)))
}

pub fn has_clip_extension(path: impl AsRef<Path>) -> bool {
    has_extension(path.as_ref(), &AUDIO_EXTENSIONS) || has_extension(path.as_ref(), &mel_file::EXTENSIONS)
}

impl Kind {
    /// `path` is a regular file.
    pub fn of(path: &Path) -> Option<Self> {
        if has_extension(path, &mel_file::EXTENSIONS) {
            Some(Self::Mel)
        } else if has_extension(path, &AUDIO_EXTENSIONS) || audio::holds_audio(path) {
            Some(Self::Audio)
        } else {
            mel_file::holds_arrays(path).then_some(Self::Mel)
        }
    }
}

impl Accept {
    pub(super) fn takes(self, kind: Kind) -> bool {
        kind == Kind::Audio || self == Self::AudioAndMels
    }

    pub(super) fn describe(self) -> &'static str {
        match self {
            Self::Audio => "audio files",
            Self::AudioAndMels => "audio or mel files",
        }
    }
}

impl NamedFile {
    /// The whole file, under its stem.
    pub(super) fn new(path: PathBuf, kind: Kind) -> Self {
        Self { name: path.file_stem().unwrap_or_default().into(), path, kind, segment: None }
    }

    /// The one channel that a list picks, from 0.
    pub fn channel(&self) -> Option<usize> {
        self.segment?.channel
    }

    /// Whether a list names it as one of a recording's parts.
    pub fn is_part(&self) -> bool {
        self.segment.is_some_and(|segment| !segment.is_duration_alone)
    }
}

impl Skipped {
    pub fn line(&self) -> String {
        format!("skipped {}: {}", shown(&self.path), self.reason)
    }
}

impl Inputs {
    /// Every file that is read for them.
    pub fn paths(&self) -> impl Iterator<Item = PathBuf> {
        let datasets = self.datasets.iter().map(|folder| folder.join(DATASET_FILE));
        self.files.iter().map(|file| &file.path).chain(&self.lists).cloned().chain(datasets)
    }

    /// The audio clips, with the segments of one recording and channel together so that it is decoded once.
    pub fn recordings(&self) -> Vec<Vec<&NamedFile>> {
        let mut recordings = Vec::<Vec<_>>::new();
        let mut places = HashMap::new();
        for file in self.files.iter().filter(|file| file.kind == Kind::Audio) {
            let next = recordings.len();
            let place = if file.is_part() { *places.entry((&file.path, file.channel())).or_insert(next) } else { next };
            recordings.resize(next.max(place + 1), Vec::new());
            recordings[place].push(file);
        }
        recordings
    }
}
