//! The headers of WAV, RIFX and RF64.
//!
//! Symphonia's reader knows only RIFF, with whole bytes of up to 32 bits. It believes the lengths that pipes and crashed
//! recorders leave, and reads 24 bits in four bytes as noise.

use std::fs::File;

use super::chunks::{Chunk, ChunkedFile, Sequel};
use super::pcm::{self, Encoding};
use super::{Format, Opened, Unreadable, compressed, unreadable};

const TAG_PCM: u64 = 1;
const TAG_ADPCM: [u64; 2] = [2, 0x11];
const TAG_MPEG: [u64; 2] = [0x50, 0x55];
const TAG_FLOAT: u64 = 3;
const TAG_A_LAW: u64 = 6;
const TAG_MU_LAW: u64 = 7;
const TAG_EXTENSIBLE: u64 = 0xfffe;

/// A header that gives 24-bit samples four bytes each does not say which three count, and may be wrong, so the
/// samples decide. Where they cannot, they are taken to be packed, as libsndfile does.
fn padded_24_bits(source: &ChunkedFile, data: &Chunk) -> Encoding {
    const PLACES: u64 = 32;
    const BYTES: usize = 256;
    let words = source.claimed_length(data).unwrap_or(u64::MAX).min(source.length - data.start) / 4;
    let pieces = (0..PLACES).filter_map(|place| source.bytes::<BYTES>(data.start + words * place / PLACES * 4).ok());
    let bytes: Vec<u8> = pieces.take(PLACES as usize - 1).flatten().collect();
    let all =
        |fits: fn(&[u8; 4]) -> bool| !bytes.is_empty() && !source.big_endian && bytes.as_chunks().0.iter().all(fits);
    if all(|word| word[3] == 0 || (word[3] == 0xff && word[2] >= 0x80)) {
        Encoding::Low24
    } else if all(|word| word[0] == 0) {
        Encoding::Signed(4)
    } else {
        Encoding::Signed(3)
    }
}

/// From the `fmt ` chunk at `start`.
fn tag(source: &ChunkedFile, start: u64) -> Result<u64, Unreadable> {
    match source.number::<2>(start)? {
        TAG_EXTENSIBLE => source.number::<4>(start + 24),
        tag => Ok(tag),
    }
}

/// `None` is a compressed encoding.
fn encoding(source: &ChunkedFile, start: u64, channels: u64, data: &Chunk) -> Result<Option<Encoding>, Unreadable> {
    let frame_bytes = source.number::<2>(start + 12)?;
    let bits = source.number::<2>(start + 14)?;
    let width = bits.div_ceil(8) as usize;
    Ok(Some(match (tag(source, start)?, width) {
        (TAG_PCM, 3) if frame_bytes == 4 * channels => padded_24_bits(source, data),
        (TAG_PCM, 1) => Encoding::Unsigned8,
        (TAG_PCM, 2..=8) => Encoding::Signed(width),
        (TAG_FLOAT, 4) => Encoding::Float32,
        (TAG_FLOAT, 8) => Encoding::Float64,
        (TAG_A_LAW, _) => Encoding::ALaw,
        (TAG_MU_LAW, _) => Encoding::MuLaw,
        (TAG_PCM | TAG_FLOAT, _) => return unreadable(format!("WAV samples cannot have {bits} bits")),
        _ => return Ok(None),
    }))
}

pub fn open(file: File, start: u64) -> Result<Opened, Unreadable> {
    let mut source = ChunkedFile::new(file, false)?;
    source.big_endian = &source.bytes(start)? == b"RIFX";
    let find = |name| source.find(name, start + 12);
    let (Some(layout), Some(data)) = (find(b"fmt "), find(b"data")) else {
        return unreadable("the WAV header is truncated or damaged: it lacks its fmt or data chunk");
    };
    let channels = source.number::<2>(layout.start + 2)?;
    let rate = source.number::<4>(layout.start + 4)?;
    let Some(encoding) = encoding(&source, layout.start, channels, &data)? else {
        let end = source.claimed_length(&data).map_or(source.length, |length| data.start + length);
        return match tag(&source, layout.start)? {
            tag if TAG_ADPCM.contains(&tag) => compressed::open(source.file, None, true),
            tag if TAG_MPEG.contains(&tag) => compressed::open(source.file, Some(data.start..end), true)
                .map_err(|reason| Unreadable(format!("MP3 in a WAV file: {reason}"))),
            tag => unreadable(format!("WAV with the codec {tag:#06x} is not supported; convert it to PCM or FLAC")),
        };
    };
    let format = Format::new(format!("WAV, {encoding}"), rate as u32, channels as usize)?;
    let long_length = || source.number::<8>(find(b"ds64")?.start + 8).ok().filter(|&bytes| bytes as i64 > 0);
    let claimed_bytes = if data.length == 0xffff_ffff { long_length() } else { source.claimed_length(&data) };
    let sequel = claimed_bytes.map_or(Sequel::Metadata, |bytes| source.sequel(data.start + bytes));
    pcm::open(source, format, encoding, data.start, claimed_bytes, sequel)
}
