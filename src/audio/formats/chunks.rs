//! The named chunks that WAV and AIFF files are made of, also with the wrong lengths that pipes and crashes leave.

use std::fs::File;

use super::Unreadable;
use crate::offsets::FileExt;

const MOST_CHUNKS: usize = 10_000;
/// Writers pad a file to a whole block of up to this size.
const MOST_PADDING: u64 = 4096;

/// What follows the samples that a header counts.
#[derive(Clone, Copy, PartialEq)]
pub enum Sequel {
    /// Or nothing.
    Metadata,
    /// As when a recorder died some time after it last wrote its header.
    MoreSamples,
    AnotherFile,
}

pub struct ChunkedFile {
    pub file: File,
    pub length: u64,
    pub big_endian: bool,
}

#[derive(Clone, Copy)]
pub struct Chunk {
    pub name: [u8; 4],
    /// Where the content begins.
    pub start: u64,
    pub length: u64,
}

impl ChunkedFile {
    pub fn new(file: File, big_endian: bool) -> Result<Self, Unreadable> {
        Ok(Self { length: file.metadata()?.len(), file, big_endian })
    }

    pub fn bytes<const N: usize>(&self, offset: u64) -> Result<[u8; N], Unreadable> {
        let mut bytes = [0; N];
        self.file.read_exact_at(&mut bytes, offset)?;
        Ok(bytes)
    }

    /// An unsigned number of `N` bytes.
    pub fn number<const N: usize>(&self, offset: u64) -> Result<u64, Unreadable> {
        let bytes = self.bytes::<N>(offset)?;
        let push = |number: u64, &byte: &u8| number << 8 | u64::from(byte);
        Ok(if self.big_endian { bytes.iter().fold(0, push) } else { bytes.iter().rev().fold(0, push) })
    }

    /// The first chunk of that name, searching from `offset`.
    pub fn find(&self, name: &[u8; 4], offset: u64) -> Option<Chunk> {
        let following = |chunk: &Chunk| {
            let end = chunk.start + chunk.length;
            // An odd-sized chunk is followed by a zero, which some writers forget.
            let is_plausible = |next: &Chunk| &next.name == name || self.holds(next);
            let unpadded = self.chunk_at(end).filter(|next| chunk.length.is_multiple_of(2) || is_plausible(next));
            unpadded.or_else(|| self.chunk_at(end + chunk.length % 2))
        };
        std::iter::successors(self.chunk_at(offset), following).take(MOST_CHUNKS).find(|chunk| &chunk.name == name)
    }

    /// The length of a chunk of samples, unless its writer did not know it yet.
    pub fn claimed_length(&self, chunk: &Chunk) -> Option<u64> {
        match chunk.length {
            0 if !self.chunk_at(chunk.start).is_some_and(|next| self.holds(&next)) => None,
            0xffff_ffff => None,
            // What sox and arecord write when they cannot seek back.
            0x7f00_0000..=0x8000_0000 | 0xffff_0000.. if !self.holds(chunk) => None,
            length => Some(length),
        }
    }

    pub fn sequel(&self, end: u64) -> Sequel {
        let begins = |offset: u64, marks: &[&[u8]]| {
            self.bytes::<8>(offset).is_ok_and(|head| marks.iter().any(|mark| head.starts_with(mark)))
        };
        // An odd length may or may not be padded.
        let places = [end, end + end % 2];
        let is_metadata = |offset: u64| {
            let is_chunk = self.chunk_at(offset).is_some_and(|next| self.holds(&next));
            is_chunk || begins(offset, &[b"ID3", b"id3 ", b"TAG", b"APETAGEX", b"LIST"])
        };
        if places.iter().any(|&offset| begins(offset, &[b"RIFF", b"FORM", b"NIST_1A"])) {
            Sequel::AnotherFile
        } else if self.length.saturating_sub(end) < MOST_PADDING || places.into_iter().any(is_metadata) {
            Sequel::Metadata
        } else {
            Sequel::MoreSamples
        }
    }

    fn chunk_at(&self, offset: u64) -> Option<Chunk> {
        let chunk =
            Chunk { name: self.bytes(offset).ok()?, start: offset + 8, length: self.number::<4>(offset + 4).ok()? };
        chunk.name.iter().all(|letter| (b' '..=b'~').contains(letter)).then_some(chunk)
    }

    fn holds(&self, chunk: &Chunk) -> bool {
        chunk.start + chunk.length <= self.length
    }
}
