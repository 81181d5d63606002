//! The headers of AIFF and AIFF-C.
//!
//! Symphonia's reader refuses the lengths that a pipe leaves, believes those of a crashed recorder, and takes the byte
//! that pads a chunk for a sample.

use std::fs::File;

use super::chunks::ChunkedFile;
use super::pcm::{self, Encoding};
use super::{Format, Opened, Unreadable, unreadable};

/// The rate is an 80-bit float.
fn rate_at(source: &ChunkedFile, offset: u64) -> Result<u32, Unreadable> {
    let exponent = source.number::<2>(offset)? as i32;
    let mantissa = source.number::<8>(offset + 2)? as f64;
    Ok((mantissa * 2f64.powi(exponent - 16_383 - 63)).round() as u32)
}

pub fn open(file: File, start: u64) -> Result<Opened, Unreadable> {
    let mut source = ChunkedFile::new(file, true)?;
    let (Some(common), Some(sound)) = (source.find(b"COMM", start + 12), source.find(b"SSND", start + 12)) else {
        return unreadable("the AIFF header is truncated or damaged: it lacks its COMM or SSND chunk");
    };
    let channels = source.number::<2>(common.start)?;
    let bits = source.number::<2>(common.start + 6)?;
    let mut compression =
        if &source.bytes(start + 8)? == b"AIFC" { source.bytes(common.start + 18)? } else { *b"none" };
    compression.make_ascii_lowercase();
    let encoding = match (&compression, bits.div_ceil(8) as usize) {
        (b"none" | b"twos" | b"sowt" | b"in24" | b"in32" | b"42ni" | b"23ni", width @ 1..=8) => Encoding::Signed(width),
        (b"raw ", _) => Encoding::Unsigned8,
        (b"fl32", _) => Encoding::Float32,
        (b"fl64", _) => Encoding::Float64,
        (b"alaw", _) => Encoding::ALaw,
        (b"ulaw", _) => Encoding::MuLaw,
        (name, _) => {
            let name = name.escape_ascii();
            return unreadable(format!("AIFF with {bits} bits and the compression '{name}' is not supported"));
        }
    };
    let format = Format::new(format!("AIFF, {encoding}"), rate_at(&source, common.start + 8)?, channels as usize)?;
    let lead = 8 + source.number::<4>(sound.start)?;
    let claimed_bytes = source.claimed_length(&sound).and_then(|length| length.checked_sub(lead));
    // Some writers count the chunk's padding byte as a sample, so the number of frames has the last word.
    let counted_bytes = source.number::<4>(common.start + 2)? * channels * encoding.bytes() as u64;
    let claimed_bytes = claimed_bytes.filter(|_| counted_bytes > 0).map(|bytes| bytes.min(counted_bytes));
    let sequel = source.sequel(sound.start + sound.length);
    source.big_endian = ![b"sowt", b"42ni", b"23ni"].contains(&&compression);
    pcm::open(source, format, encoding, sound.start + lead, claimed_bytes, sequel)
}
