//! Telling audio by its first bytes.

use std::fs::File;
use std::io;

use crate::offsets::FileExt;

/// `start` is past any ID3 tag.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Signature {
    Wav {
        start: u64,
    },
    Aiff {
        start: u64,
    },
    Sphere,
    Flac {
        start: u64,
    },
    Compressed,
    /// Audio in the format of this name.
    Unsupported(&'static str),
}

/// Zeros stand for what lies past the end of the file.
fn bytes_at(file: &File, offset: u64) -> io::Result<[u8; 12]> {
    let mut bytes = [0; 12];
    file.read_at(&mut bytes, offset).map(|_| bytes)
}

/// The length of the MP3 or raw AAC frame that starts with `header`.
fn frame_length(header: &[u8; 12]) -> Option<u64> {
    const MPEG1_KBITS: [u64; 14] = [32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320];
    const MPEG2_KBITS: [u64; 14] = [8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160];
    let [0xff, kind, coding, ..] = *header else { return None };
    let (kbits, samples, rate_divisor) = match kind & 0xfe {
        0xfa => (MPEG1_KBITS, 1152, 1),
        0xf2 => (MPEG2_KBITS, 576, 2),
        0xe2 => (MPEG2_KBITS, 576, 4),
        0xf0 | 0xf8 => {
            let length = u32::from_be_bytes([0, header[3], header[4], header[5]]) >> 5 & 0x1fff;
            return (length > 7).then_some(length.into());
        }
        _ => return None,
    };
    let bits_per_second = 1000 * kbits.get(usize::from(coding >> 4).checked_sub(1)?)?;
    let rate = [44_100, 48_000, 32_000].get(usize::from(coding >> 2 & 3))? / rate_divisor;
    Some(samples / 8 * bits_per_second / rate + u64::from(coding >> 1 & 1))
}

pub fn is_lfs_pointer(file: &File) -> bool {
    bytes_at(file, 0).is_ok_and(|head| &head == b"version http")
}

impl Signature {
    pub fn of(file: &File) -> io::Result<Option<Self>> {
        let mut start = 0;
        let mut head = bytes_at(file, 0)?;
        if let [b'I', b'D', b'3', 2..=4, _, flags, ..] = head {
            let length = head[6..10].iter().fold(0, |length, &byte| length << 7 | u64::from(byte & 0x7f));
            start = 10 + length + if flags & 0x10 == 0 { 0 } else { 10 };
            head = bytes_at(file, start)?;
        }
        Ok(match (&head[..4], &head[4..8], &head[8..]) {
            (b"RIFF" | b"RIFX" | b"RF64" | b"BW64", _, b"WAVE") => Some(Self::Wav { start }),
            (b"FORM", _, b"AIFF" | b"AIFC") => Some(Self::Aiff { start }),
            (b"NIST", b"_1A\n", _) => Some(Self::Sphere),
            (_, b"ftyp", b"heic" | b"heix" | b"mif1" | b"avif") => None,
            (b"riff", b"\x2e\x91\xcf\x11", _) => Some(Self::Unsupported("Wave64")),
            (b".snd", [0, 0, ..], _) => Some(Self::Unsupported("Sun AU")),
            (b"\x30\x26\xb2\x75", b"\x8e\x66\xcf\x11", _) => Some(Self::Unsupported("Windows Media")),
            (b"fLaC", _, _) => Some(Self::Flac { start }),
            (b"\x1a\x45\xdf\xa3", _, _) | (_, b"ftyp", _) => Some(Self::Compressed),
            (b"OggS", [0, ..], _) | (b"caff", [0, 1, ..], _) => Some(Self::Compressed),
            _ if start > 0 => Some(Self::Compressed),
            // Any binary file may begin like one frame by chance, so a second must follow.
            _ => match frame_length(&head) {
                Some(length) => frame_length(&bytes_at(file, length)?).map(|_| Self::Compressed),
                None => None,
            },
        })
    }
}
