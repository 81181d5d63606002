//! WAV, RIFX and RF64, also with the wrong lengths that pipes and crashed recorders leave.

use std::fs::File;
use std::os::unix::fs::FileExt;

use super::pcm::Encoding;
use super::{Decoder, Format, Opened, Unreadable, compressed, unreadable};

const FRAMES_PER_READ: u64 = 1 << 14;
const MOST_CHUNKS: usize = 10_000;

const TAG_PCM: u64 = 1;
const TAG_FLOAT: u64 = 3;
const TAG_A_LAW: u64 = 6;
const TAG_MU_LAW: u64 = 7;
const TAG_EXTENSIBLE: u64 = 0xfffe;

struct Riff {
    file: File,
    length: u64,
    big_endian: bool,
}

/// The `fmt ` chunk.
struct Layout {
    tag: u64,
    channels: usize,
    rate: u32,
    frame_bytes: usize,
    bits: usize,
}

/// The `data` chunk. A stream of unknown length claims none.
#[derive(Clone, Copy)]
struct Data {
    start: u64,
    claimed_bytes: Option<u64>,
}

impl Riff {
    fn bytes<const N: usize>(&self, offset: u64) -> Result<[u8; N], Unreadable> {
        let mut bytes = [0; N];
        self.file.read_exact_at(&mut bytes, offset)?;
        Ok(bytes)
    }

    fn number(&self, bytes: &[u8]) -> u64 {
        let push = |number: u64, &byte: &u8| number << 8 | u64::from(byte);
        if self.big_endian { bytes.iter().fold(0, push) } else { bytes.iter().rev().fold(0, push) }
    }

    /// The name and length of the chunk at `offset`, if what lies there can be one.
    fn chunk(&self, offset: u64) -> Option<([u8; 4], u64)> {
        let [name @ .., _, _, _, _] = self.bytes::<8>(offset).ok()?;
        let length = self.number(&self.bytes::<4>(offset + 4).ok()?);
        name.iter().all(|letter| (b' '..=b'~').contains(letter)).then_some((name, length))
    }

    fn layout(&self, start: u64) -> Result<Layout, Unreadable> {
        let bytes = self.bytes::<16>(start)?;
        let field = |offset: usize, width: usize| self.number(&bytes[offset..offset + width]);
        let tag = match field(0, 2) {
            TAG_EXTENSIBLE => self.number(&self.bytes::<4>(start + 24)?),
            tag => tag,
        };
        let (channels, frame_bytes, bits) = (field(2, 2) as usize, field(12, 2) as usize, field(14, 2) as usize);
        Ok(Layout { tag, channels, rate: field(4, 4) as u32, frame_bytes, bits })
    }

    fn data(&self, start: u64, length: u64, long_length: Option<u64>) -> Data {
        let a_chunk_follows = || self.chunk(start).is_some_and(|(_, length)| start + 8 + length <= self.length);
        let claimed_bytes = match length {
            0xffff_ffff => long_length.filter(|&length| length > 0 && length < i64::MAX as u64),
            0 if !a_chunk_follows() => None,
            // What sox and arecord write when they cannot seek back.
            0x7fff_0000..=0x8000_0000 | 0xffff_0000.. if start + length > self.length => None,
            _ => Some(length),
        };
        Data { start, claimed_bytes }
    }

    fn find_chunks(&self, mut offset: u64) -> Result<(Layout, Data), Unreadable> {
        let (mut layout, mut data, mut long_length) = (None, None, None);
        for _ in 0..MOST_CHUNKS {
            let Some((name, length)) = self.chunk(offset) else { break };
            let start = offset + 8;
            match &name {
                b"fmt " => layout = Some(self.layout(start)?),
                b"ds64" => long_length = Some(self.number(&self.bytes::<8>(start + 8)?)),
                b"data" => data = Some(self.data(start, length, long_length)),
                _ => {}
            }
            if layout.is_some() && data.is_some() {
                break;
            }
            // An odd-sized chunk is followed by a zero, which some writers forget.
            offset = start + length;
            offset += u64::from(length % 2 == 1 && !self.is_plausible_chunk(offset));
        }
        match (layout, data) {
            (Some(layout), Some(data)) => Ok((layout, data)),
            (None, _) => unreadable("the WAV header is truncated or damaged: it has no fmt chunk"),
            (_, None) => unreadable("the WAV header is truncated or damaged: it has no data chunk"),
        }
    }

    fn is_plausible_chunk(&self, offset: u64) -> bool {
        self.chunk(offset).is_some_and(|(name, length)| &name == b"data" || offset + 8 + length <= self.length)
    }
}

impl Layout {
    /// `None` for a compressed encoding.
    fn encoding(&self) -> Result<Option<Encoding>, Unreadable> {
        let packed = self.bits.div_ceil(8);
        let width = if self.bits == 24 && self.frame_bytes == 4 * self.channels { 4 } else { packed };
        Ok(Some(match (self.tag, width) {
            (TAG_PCM, 1) => Encoding::Unsigned8,
            (TAG_PCM, 2..=8) => Encoding::Signed(width),
            (TAG_FLOAT, 4) => Encoding::Float32,
            (TAG_FLOAT, 8) => Encoding::Float64,
            (TAG_A_LAW, _) => Encoding::ALaw,
            (TAG_MU_LAW, _) => Encoding::MuLaw,
            (TAG_PCM | TAG_FLOAT, _) => return unreadable(format!("WAV samples cannot have {} bits", self.bits)),
            _ => return Ok(None),
        }))
    }
}

struct WavDecoder {
    riff: Riff,
    encoding: Encoding,
    frame_bytes: u64,
    offset: u64,
    end: u64,
    bytes: Vec<u8>,
    damage: Option<String>,
}

pub fn open(file: File, start: u64) -> Result<Opened, Unreadable> {
    let mut riff = Riff { length: file.metadata()?.len(), file, big_endian: false };
    riff.big_endian = &riff.bytes(start)? == b"RIFX";
    let (layout, data) = riff.find_chunks(start + 12)?;
    let Some(encoding) = layout.encoding()? else { return compressed::open(riff.file) };
    let format = Format::new(format!("WAV, {encoding}"), layout.rate, layout.channels)?;

    let frame_bytes = (encoding.bytes() * format.channels) as u64;
    let present = (riff.length - data.start) / frame_bytes;
    let claimed = data.claimed_bytes.map_or(present, |bytes| bytes / frame_bytes);
    let frames = present.min(claimed);
    format.check_length(frames)?;
    let (offset, end, damage) = (data.start, data.start + frames * frame_bytes, format.truncation(frames, claimed));
    Ok((Box::new(WavDecoder { riff, encoding, frame_bytes, offset, end, bytes: Vec::new(), damage }), format))
}

impl Decoder for WavDecoder {
    fn decode(&mut self, samples: &mut Vec<f32>) -> Result<bool, Unreadable> {
        let length = (self.end - self.offset).min(FRAMES_PER_READ * self.frame_bytes);
        self.bytes.resize(length as usize, 0);
        self.riff.file.read_exact_at(&mut self.bytes, self.offset)?;
        self.offset += length;
        if self.riff.big_endian {
            self.bytes.chunks_exact_mut(self.encoding.bytes()).for_each(<[u8]>::reverse);
        }
        self.encoding.decode(&self.bytes, samples);
        Ok(self.offset < self.end)
    }

    fn damage(&self) -> Option<String> {
        self.damage.clone()
    }
}
