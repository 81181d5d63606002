//! The header and the index of a dataset file. All numbers are little-endian.

use std::path::{Component, PathBuf};
use std::sync::atomic::AtomicBool;

use bytemuck::{Pod, Zeroable};
use serde::{Deserialize, Serialize};

use crate::config::MelConfig;

const MAGIC: [u8; 8] = *b"melwaveD";
const VERSION: u32 = 1;
/// Every section starts at a multiple of this.
pub const ALIGNMENT: usize = 8;
pub const PCM16_SCALE: f32 = 32768.0;

#[derive(Clone, Copy, Pod, Zeroable)]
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
}

#[derive(Serialize, Deserialize)]
pub struct Record {
    #[serde(with = "any_bytes")]
    pub name: PathBuf,
    pub samples: usize,
    /// The level to which `dynamic_range` raised this clip's logarithms.
    pub floor: Option<f32>,
    pub(super) pcm16: bool,
    pub(super) audio: Section,
    pub(super) mel: Section,
    pub(super) moments: Section,
}

#[derive(Serialize, Deserialize)]
pub struct Section {
    pub offset: usize,
    pub bytes: usize,
    pub crc: u32,
    #[serde(skip)]
    pub verified: AtomicBool,
}

pub enum Flaw {
    Damaged(&'static str),
    Version(u32),
}

impl Header {
    pub fn new(index: &[u8], index_offset: usize) -> Self {
        Self { magic: MAGIC, version: VERSION, index_crc: crc32c::crc32c(index), index_offset: index_offset as u64 }
    }
}

impl Index {
    pub fn read(file: &[u8]) -> Result<Self, Flaw> {
        let header = file.get(..size_of::<Header>()).map(bytemuck::pod_read_unaligned::<Header>);
        let header = header.filter(|header| header.magic == MAGIC).ok_or(Flaw::Damaged("its header is missing"))?;
        if header.version != VERSION {
            return Err(Flaw::Version(header.version));
        }
        let text = file.get(header.index_offset as usize..).ok_or(Flaw::Damaged("it is cut short"))?;
        if crc32c::crc32c(text) != header.index_crc {
            return Err(Flaw::Damaged("its index fails its checksum"));
        }
        let consistent = |index: &Self| {
            index.mel.validate().is_ok() && index.clips.iter().all(|record| record.fits(&index.mel, file.len()))
        };
        serde_json::from_slice(text).ok().filter(consistent).ok_or(Flaw::Damaged("its index makes no sense"))
    }
}

impl Record {
    /// A checksum of the samples.
    pub fn checksum(&self) -> u32 {
        self.audio.crc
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
            && self.name.components().all(|part| matches!(part, Component::Normal(_)))
            && (mel.hop..file_bytes).contains(&self.samples)
            && holds(&self.audio, self.samples * if self.pcm16 { 2 } else { 4 })
            && holds(&self.mel, mel.columns(self.samples) * mel.mels * 4)
            && holds(&self.moments, 2 * mel.mels * 8)
    }
}

/// A name is a JSON string, or a list of bytes when it is not UTF-8.
mod any_bytes {
    use std::ffi::OsString;
    use std::os::unix::ffi::{OsStrExt, OsStringExt};
    use std::path::{Path, PathBuf};

    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    #[derive(Deserialize)]
    #[serde(untagged)]
    enum Name {
        Text(String),
        Bytes(Vec<u8>),
    }

    pub fn serialize<S: Serializer>(name: &Path, serializer: S) -> Result<S::Ok, S::Error> {
        match name.to_str() {
            Some(text) => text.serialize(serializer),
            None => name.as_os_str().as_bytes().serialize(serializer),
        }
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<PathBuf, D::Error> {
        Ok(match Name::deserialize(deserializer)? {
            Name::Text(text) => text.into(),
            Name::Bytes(bytes) => OsString::from_vec(bytes).into(),
        })
    }
}
