//! The header and the index of a dataset file. All numbers are little-endian.

use std::fs::File;
use std::io;
use std::path::{Component, Path, PathBuf};
use std::sync::atomic::AtomicBool;

use anyhow::Result;
use bytemuck::{Pod, Zeroable};
use serde::{Deserialize, Serialize};

use crate::audio::Findings;
use crate::config::{AudioConfig, MelConfig};
use crate::error::failure;
use crate::offsets::FileExt;
use crate::wording::shown;

const MAGIC: [u8; 8] = *b"melwaveD";
const VERSION: u32 = 1;
/// Every section starts at a multiple of this.
pub const ALIGNMENT: usize = 8;
pub const PCM16_SCALE: f32 = 32768.0;

#[derive(Clone, Copy, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct Header {
    magic: [u8; 8],
    version: u32,
    index_crc: u32,
    /// The index is JSON, from here to the end of the file.
    index_offset: u64,
}

#[derive(Serialize, Deserialize)]
pub struct Index {
    pub mel: MelConfig,
    pub clips: Vec<Record>,
    /// The `[audio]` section of the exported codes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub exported: Option<AudioConfig>,
}

#[derive(Serialize, Deserialize)]
pub struct Record {
    #[serde(with = "crate::paths::stored")]
    pub name: PathBuf,
    pub samples: usize,
    /// The level to which `dynamic_range` raised this clip's logarithms.
    pub floor: Option<f32>,
    #[serde(default, skip_serializing_if = "Findings::is_empty")]
    pub findings: Findings,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub segment_of: Option<Origin>,
    pub(super) pcm16: bool,
    pub(super) audio: Section,
    pub(super) mel: Section,
    pub(super) moments: Section,
}

/// A recording, known by its samples, and where a clip starts in it.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Origin {
    pub crc: u32,
    pub samples: usize,
    pub start: usize,
}

#[derive(Serialize, Deserialize)]
pub struct Section {
    pub offset: usize,
    pub bytes: usize,
    pub crc: u32,
    #[serde(skip)]
    pub verified: AtomicBool,
}

pub fn damaged(folder: &Path, what: &str) -> anyhow::Error {
    failure(format!("the dataset {} is damaged: {what}", shown(folder)), "make it again with melwave preprocess")
}

pub fn cannot_read(folder: &Path, error: io::Error) -> anyhow::Error {
    if error.kind() == io::ErrorKind::UnexpectedEof {
        return damaged(folder, "it is cut short");
    }
    failure(format!("cannot read the dataset {}: {error}", shown(folder)), "check its disk and its permissions")
}

impl Header {
    pub fn new(index: &[u8], index_offset: usize) -> Self {
        Self { magic: MAGIC, version: VERSION, index_crc: crc32c::crc32c(index), index_offset: index_offset as u64 }
    }
}

impl Index {
    /// `folder` is for messages.
    pub fn read(file: &File, folder: &Path) -> Result<(Header, Self)> {
        let unreadable = |error| cannot_read(folder, error);
        let mut header = Header::zeroed();
        let length = file.metadata().map_err(unreadable)?.len();
        file.read_exact_at(bytemuck::bytes_of_mut(&mut header), 0).map_err(unreadable)?;
        if header.magic != MAGIC {
            return Err(damaged(folder, "its header is missing"));
        }
        if header.version != VERSION {
            return Err(failure(
                format!("the dataset {} has format {}, which this melwave cannot read", shown(folder), header.version),
                "update melwave, or make the dataset again with melwave preprocess",
            ));
        }
        let bytes = length.checked_sub(header.index_offset).ok_or_else(|| damaged(folder, "it is cut short"))?;
        let mut text =
            bytemuck::try_zeroed_vec(bytes as usize).map_err(|()| unreadable(io::ErrorKind::OutOfMemory.into()))?;
        file.read_exact_at(&mut text, header.index_offset).map_err(unreadable)?;
        if crc32c::crc32c(&text) != header.index_crc {
            return Err(damaged(folder, "its index fails its checksum"));
        }
        let consistent = |Self { mel, clips, exported }: &Self| {
            let is_valid = mel.validate().is_ok() && exported.is_none_or(|audio| audio.validate().is_ok());
            is_valid && clips.iter().all(|record| record.fits(mel, length as usize))
        };
        let index = serde_json::from_slice(&text).ok().filter(consistent);
        Ok((header, index.ok_or_else(|| damaged(folder, "its index makes no sense"))?))
    }
}

impl Record {
    /// The clip as a recording of its own.
    pub fn as_whole(&self) -> Origin {
        Origin { crc: self.audio.crc, samples: self.samples, start: 0 }
    }

    pub fn origin(&self) -> Origin {
        self.segment_of.unwrap_or(self.as_whole())
    }

    /// Its length and a hash that is long enough to find copies among millions of clips.
    pub fn sound(&self) -> (usize, u64) {
        (self.samples, u64::from(self.audio.crc) << 32 | u64::from(self.moments.crc))
    }

    pub(super) fn sections(&self) -> [&Section; 3] {
        [&self.audio, &self.mel, &self.moments]
    }

    pub fn bytes(&self) -> usize {
        self.audio.bytes + self.mel.bytes + self.moments.bytes
    }

    fn fits(&self, mel: &MelConfig, file_bytes: usize) -> bool {
        let holds = |section: &Section, bytes: usize| {
            let inside = section.offset.checked_add(bytes).is_some_and(|end| end <= file_bytes);
            inside && section.bytes == bytes && bytes > 0 && section.offset.is_multiple_of(ALIGNMENT)
        };
        // Names become paths under an output folder, so they must not lead out of it.
        self.name.file_name().is_some()
            && self.segment_of.is_none_or(|whole| whole.start < whole.samples && whole.samples < 1 << 40)
            && self.name.components().all(|part| matches!(part, Component::Normal(_)))
            && (mel.hop..file_bytes).contains(&self.samples)
            && holds(&self.audio, self.samples * if self.pcm16 { 2 } else { 4 })
            && holds(&self.mel, mel.columns(self.samples) * mel.mels * 4)
            && holds(&self.moments, 2 * mel.mels * 8)
    }
}
