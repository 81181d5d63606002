//! Decoded clips and their mels in one file: a header, each clip's sections, and an index.
//!
//! The file is read, not mapped: if it shrinks under a run, that is an error where a mapping would give SIGBUS.

mod format;
#[cfg(test)]
mod tests;
mod writer;

use std::fs::File;
use std::io::ErrorKind;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering;

use anyhow::Result;
use bytemuck::{Pod, Zeroable};

use format::{Header, Index, PCM16_SCALE, Section, cannot_read, damaged};
pub use format::{Origin, Record};
pub use writer::{Writer, checksum};

use super::inputs::DATASET_FILE;
use crate::audio::Warnings;
use crate::config::{AudioConfig, MelConfig};
use crate::error::{failure, usage};
use crate::features::copy_reflected;
use crate::offsets::FileExt;
use crate::wording::shown;

const VERIFIED_BYTES: usize = 1 << 18;

pub struct Dataset {
    pub mel: MelConfig,
    pub records: Vec<Record>,
    pub folder: PathBuf,
    /// What the codes beside it were made with.
    pub(super) exported: Option<AudioConfig>,
    file: File,
    header: Header,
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
        Self::from_file(File::open(&path).map_err(|error| cannot_read(folder, error))?, folder)
    }

    /// Opens what this process wrote a moment ago, which needs no checking.
    pub(super) fn just_written(file: File, folder: &Path) -> Result<Self> {
        let dataset = Self::from_file(file, folder)?;
        let sections = dataset.records.iter().flat_map(Record::sections);
        sections.for_each(|section| section.verified.store(true, Ordering::Relaxed));
        Ok(dataset)
    }

    fn from_file(file: File, folder: &Path) -> Result<Self> {
        let (header, Index { mel, clips, exported }) = Index::read(&file, folder)?;
        Ok(Self { mel, records: clips, folder: folder.into(), exported, file, header })
    }

    pub fn require_recipe(&self, wanted: &MelConfig) -> Result<()> {
        let differences = self.mel.differences(wanted);
        if differences.is_empty() {
            return Ok(());
        }
        let ([own, wanted], folder) = ([&self.mel, wanted].map(|mel| mel.recipe.escape_debug()), shown(&self.folder));
        let cause = format!("the dataset {folder} has another mel recipe ({own}): {}", differences.join("; "));
        let remedy = format!(
            "preprocess the audio again with the recipe in use ({wanted}), or use the dataset's values, \
             starting with --recipe {own}"
        );
        Err(usage(cause, remedy))
    }

    /// Adds what was noticed when the clips were decoded.
    pub fn recall(&self, warnings: &mut Warnings) {
        for record in &self.records {
            warnings.add(&self.folder.join(&record.name), &record.findings, record.sound());
        }
    }

    /// `range` lies within the clip.
    pub fn samples(&self, clip: usize, range: Range<usize>) -> Result<Vec<f32>> {
        let record = &self.records[clip];
        if !record.pcm16 {
            return self.part(record, &record.audio, range);
        }
        let integers: Vec<i16> = self.part(record, &record.audio, range)?;
        Ok(integers.into_iter().map(|integer| f32::from(integer) / PCM16_SCALE).collect())
    }

    /// Fills `out` from position `start`, mirroring the clip at its ends.
    pub fn read_mirrored(&self, clip: usize, start: isize, out: &mut [f32]) -> Result<()> {
        let length = self.records[clip].samples as isize;
        let end = start + out.len() as isize;
        let first = start.min(2 * length - 2 - end).max(0);
        let last = end.max(1 - start).min(length);
        copy_reflected(&self.samples(clip, first as usize..last as usize)?, start - first, out);
        Ok(())
    }

    /// `[columns, mels]`.
    pub fn columns(&self, clip: usize, range: Range<usize>) -> Result<Vec<f32>> {
        let record = &self.records[clip];
        let mels = self.mel.mels;
        self.part(record, &record.mel, range.start * mels..range.end * mels)
    }

    pub fn moments(&self, clip: usize) -> Result<Vec<f64>> {
        self.part(&self.records[clip], &self.records[clip].moments, 0..2 * self.mel.mels)
    }

    /// Checks a clip now instead of at its first use.
    pub fn verify(&self, clip: usize) -> Result<()> {
        let record = &self.records[clip];
        record.sections().into_iter().try_for_each(|section| self.verify_section(record, section))
    }

    fn verify_section(&self, record: &Record, section: &Section) -> Result<()> {
        if section.verified.load(Ordering::Relaxed) {
            return Ok(());
        }
        let mut crc = 0;
        for start in (0..section.bytes).step_by(VERIFIED_BYTES) {
            let block = self.read(section.offset + start, VERIFIED_BYTES.min(section.bytes - start))?;
            crc = crc32c::crc32c_append(crc, &block);
        }
        if crc != section.crc {
            return Err(damaged(&self.folder, &format!("the clip {} fails its checksum", shown(&record.name))));
        }
        section.verified.store(true, Ordering::Relaxed);
        Ok(())
    }

    fn part<T: Pod>(&self, record: &Record, section: &Section, range: Range<usize>) -> Result<Vec<T>> {
        assert!(range.is_empty() || range.end * size_of::<T>() <= section.bytes);
        self.verify_section(record, section)?;
        self.read(section.offset + range.start * size_of::<T>(), range.len())
    }

    /// The header has the index's checksum, so it also shows when another dataset was copied over this one.
    fn read<T: Pod>(&self, offset: usize, count: usize) -> Result<Vec<T>> {
        let mut values = bytemuck::zeroed_vec(count);
        let mut header = Header::zeroed();
        let read = self.file.read_exact_at(bytemuck::cast_slice_mut(&mut values), offset as u64);
        match read.and_then(|()| self.file.read_exact_at(bytemuck::bytes_of_mut(&mut header), 0)) {
            Ok(()) if header == self.header => Ok(values),
            Err(error) if error.kind() != ErrorKind::UnexpectedEof => Err(cannot_read(&self.folder, error)),
            _ => Err(damaged(&self.folder, "its file was cut short or overwritten while in use")),
        }
    }
}
