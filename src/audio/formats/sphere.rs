//! The text header of NIST SPHERE, which speech corpora such as TIMIT name `.WAV`.

use std::fs::File;

use super::chunks::ChunkedFile;
use super::pcm::{self, Encoding};
use super::{Format, Opened, Unreadable, unreadable};

/// A header may be longer, but its standard fields lie within this.
const HEADER_BYTES: usize = 1024;

pub fn open(file: File) -> Result<Opened, Unreadable> {
    let mut source = ChunkedFile::new(file, false)?;
    let header = String::from_utf8_lossy(&source.bytes::<HEADER_BYTES>(0)?).into_owned();
    let field =
        |name: &str| header.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(" -")?.split(' ').nth(1));
    let number = |name: &str| field(name)?.parse::<u32>().ok();
    let start = header.lines().nth(1).and_then(|line| line.trim().parse::<u32>().ok());
    let (Some(start), Some(rate), Some(channels)) = (start, number("sample_rate"), number("channel_count")) else {
        return unreadable("the SPHERE header is damaged");
    };
    let encoding = match (field("sample_coding").unwrap_or("pcm"), number("sample_n_bytes")) {
        ("pcm", Some(width @ 1..=4)) => Encoding::Signed(width as usize),
        ("ulaw" | "mu-law", _) => Encoding::MuLaw,
        ("alaw", _) => Encoding::ALaw,
        (coding, _) => return unreadable(format!("SPHERE with the coding {coding:?} is not supported")),
    };
    source.big_endian = field("sample_byte_format").is_some_and(|order| !order.starts_with('0'));
    let format = Format::new(format!("SPHERE, {encoding}"), rate, channels as usize)?;
    let claimed_bytes =
        number("sample_count").map(|frames| u64::from(frames) * (format.channels * encoding.bytes()) as u64);
    let sequel = source.sequel(u64::from(start) + claimed_bytes.unwrap_or(0));
    pcm::open(source, format, encoding, start.into(), claimed_bytes, sequel)
}
