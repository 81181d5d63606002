//! Decoded clips and their mels in one memory-mapped file: a header, each clip's sections, and an index.

mod format;
#[cfg(test)]
mod tests;
mod writer;

use std::fs::File;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering;

use anyhow::Result;
use bytemuck::Pod;
use memmap2::Mmap;

pub use format::Record;
use format::{Flaw, Index, PCM16_SCALE, Section};
pub use writer::Writer;

use super::inputs::DATASET_FILE;
use crate::config::MelConfig;
use crate::device::mapped::map;
use crate::error::{failure, usage};
use crate::features::copy_reflected;
use crate::wording::shown;

pub struct Dataset {
    pub mel: MelConfig,
    pub records: Vec<Record>,
    pub folder: PathBuf,
    bytes: Mmap,
}

/// A clip at the recipe's rate. It is kept in 16 bits when that loses nothing.
#[derive(Clone, Copy)]
pub enum Samples<'a> {
    Pcm16(&'a [i16]),
    Float(&'a [f32]),
}

impl Dataset {
    /// Checks the header and the index. Each section is checked when it is first read.
    pub fn open(folder: &Path) -> Result<Self> {
        let path = folder.join(DATASET_FILE);
        if !path.exists() {
            return Err(failure(
                format!("{} is not a finished dataset: preprocess was interrupted or is still running", shown(folder)),
                "run melwave preprocess again",
            ));
        }
        let unreadable = |error| failure(format!("cannot read {}: {error}", shown(&path)), "check its permissions");
        Self::from_file(&File::open(&path).map_err(unreadable)?, folder)
    }

    /// Opens what this process wrote a moment ago, which needs no checking.
    pub(super) fn just_written(file: &File, folder: &Path) -> Result<Self> {
        let dataset = Self::from_file(file, folder)?;
        let sections = dataset.records.iter().flat_map(|record| [&record.audio, &record.mel, &record.moments]);
        sections.for_each(|section| section.verified.store(true, Ordering::Relaxed));
        Ok(dataset)
    }

    fn from_file(file: &File, folder: &Path) -> Result<Self> {
        let bytes = map(file).map_err(|error| {
            failure(format!("cannot map the dataset {}: {error}", shown(folder)), "copy it to a local disk")
        })?;
        match Index::read(&bytes) {
            Ok(Index { mel, clips }) => Ok(Self { mel, records: clips, folder: folder.into(), bytes }),
            Err(Flaw::Damaged(what)) => Err(damaged(folder, what)),
            Err(Flaw::Version(version)) => Err(failure(
                format!("the dataset {} has format {version}, which this melwave cannot read", shown(folder)),
                "update melwave, or make the dataset again with melwave preprocess",
            )),
        }
    }

    pub fn require_recipe(&self, wanted: &MelConfig) -> Result<()> {
        let differences = self.mel.differences(wanted);
        if differences.is_empty() {
            return Ok(());
        }
        let recipe = self.mel.recipe.escape_debug();
        Err(usage(
            format!(
                "the dataset {} has another mel recipe ({recipe}): {}",
                shown(&self.folder),
                differences.join("; ")
            ),
            format!(
                "preprocess the audio again with the recipe in use ({}), or train with the dataset's values, \
                 starting with --set mel.recipe={recipe}",
                wanted.recipe.escape_debug()
            ),
        ))
    }

    pub fn samples(&self, clip: usize) -> Result<Samples<'_>> {
        let record = &self.records[clip];
        Ok(match record.pcm16 {
            true => Samples::Pcm16(self.section(record, &record.audio)?),
            false => Samples::Float(self.section(record, &record.audio)?),
        })
    }

    /// `[columns, mels]`.
    pub fn columns(&self, clip: usize) -> Result<&[f32]> {
        self.section(&self.records[clip], &self.records[clip].mel)
    }

    pub fn moments(&self, clip: usize) -> Result<&[f64]> {
        self.section(&self.records[clip], &self.records[clip].moments)
    }

    /// Checks a clip now instead of at its first use.
    pub fn verify(&self, clip: usize) -> Result<()> {
        self.moments(clip).and(self.columns(clip)).and(self.samples(clip)).map(drop)
    }

    fn section<T: Pod>(&self, record: &Record, section: &Section) -> Result<&[T]> {
        let bytes = &self.bytes[section.offset..][..section.bytes];
        if !section.verified.load(Ordering::Relaxed) {
            if crc32c::crc32c(bytes) != section.crc {
                return Err(damaged(&self.folder, &format!("the clip {} fails its checksum", shown(&record.name))));
            }
            section.verified.store(true, Ordering::Relaxed);
        }
        Ok(bytemuck::cast_slice(bytes))
    }
}

fn damaged(folder: &Path, what: &str) -> anyhow::Error {
    failure(format!("the dataset {} is damaged: {what}", shown(folder)), "make it again with melwave preprocess")
}

impl Samples<'_> {
    /// Fills `out` from position `start`, mirroring the clip at its ends.
    pub fn read(self, start: isize, out: &mut [f32]) {
        const BLOCK: usize = 2048;
        match self {
            Self::Float(samples) => copy_reflected(samples, start, out),
            Self::Pcm16(samples) => {
                let mut integers = [0; BLOCK];
                for (start, out) in (start..).step_by(BLOCK).zip(out.chunks_mut(BLOCK)) {
                    copy_reflected(samples, start, &mut integers[..out.len()]);
                    out.iter_mut().zip(&integers).for_each(|(out, &integer)| *out = f32::from(integer) / PCM16_SCALE);
                }
            }
        }
    }

    pub fn to_vec(self, range: Range<usize>) -> Vec<f32> {
        let mut samples = vec![0.0; range.len()];
        self.read(range.start as isize, &mut samples);
        samples
    }
}
