//! The frames of one stored recording that a corpus uses.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;

use super::dataset::{Dataset, Record};

#[derive(Clone)]
pub struct Clip {
    pub name: PathBuf,
    /// The frames to use, at least one: all whole frames, unless a hold-out or a given mel cut the clip.
    pub frames: Range<usize>,
    /// Its audio file, unless it was stored.
    pub(super) file: Option<PathBuf>,
    pub(super) dataset: Arc<Dataset>,
    pub(super) index: usize,
    /// Its place in the corpus as it was opened.
    pub(super) number: usize,
}

impl Clip {
    /// Its audio file or its dataset.
    pub fn path(&self) -> &Path {
        self.file.as_ref().unwrap_or(&self.dataset.folder)
    }

    pub(super) fn record(&self) -> &Record {
        &self.dataset.records[self.index]
    }

    /// The samples in `range` of the whole recording, as far as it goes.
    pub(super) fn samples(&self, range: Range<usize>) -> Result<Vec<f32>> {
        self.dataset.samples(self.index, range.start..range.end.min(self.record().samples))
    }

    /// The mel that melwave computed, `[columns, mels]`, as far as it goes.
    pub(super) fn columns(&self, range: Range<usize>) -> Result<Vec<f32>> {
        self.dataset.columns(self.index, range.start..range.end.min(self.dataset.mel.columns(self.record().samples)))
    }

    pub(super) fn cut(&self, frames: Range<usize>) -> Self {
        Self { frames, ..self.clone() }
    }
}
