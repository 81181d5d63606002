//! Mono WAV files, tagged as melwave's.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Result, ensure};

use crate::output;

/// A `LIST` chunk that names the software.
const TAG: &[u8] = b"LIST\x14\0\0\0INFOISFT\x08\0\0\0melwave\0";

/// How a sample is stored, in little-endian order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    /// Samples beyond ±1 are clipped.
    Pcm16,
    Float32,
}

impl Encoding {
    fn sample_bytes(self) -> usize {
        if self == Self::Float32 { 4 } else { 2 }
    }

    fn header_bytes(self) -> usize {
        self.header(0, 0).len()
    }

    /// A WAV header counts bytes in 32 bits.
    pub fn most_samples(self) -> usize {
        (u32::MAX as usize - self.header_bytes()) / self.sample_bytes()
    }

    pub fn wav_header(self, rate: u32, samples: usize) -> Result<Vec<u8>> {
        ensure!(samples <= self.most_samples(), "{samples} samples would pass the 4 GB of a WAV file");
        Ok(self.header(rate, samples as u32))
    }

    fn header(self, rate: u32, samples: u32) -> Vec<u8> {
        let word = u32::to_le_bytes;
        let size = self.sample_bytes() as u8;
        let is_float = self == Self::Float32;
        let kind_in_one_channel = [if is_float { 3 } else { 1 }, 0, 1, 0];
        let bytes_and_bits = [size, 0, 8 * size, 0];
        let format = [kind_in_one_channel, word(rate), word(rate.wrapping_mul(size.into())), bytes_and_bits];
        let format = format.as_flattened();
        // Any kind but integers ends its format with the size of an extension, and has a chunk that counts its samples.
        let format = match is_float {
            true => [&b"fmt "[..], &word(18), format, &[0, 0], b"fact", &word(4), &word(samples)].concat(),
            false => [&b"fmt "[..], &word(16), format].concat(),
        };
        let bytes = samples * u32::from(size);
        let rest = [&b"WAVE"[..], &format, TAG, b"data", &word(bytes)].concat();
        [&b"RIFF"[..], &word(rest.len() as u32 + bytes), &rest].concat()
    }

    pub fn encode(self, samples: &[f32]) -> Vec<u8> {
        // The same as `round`, which is a library call for each sample on x86-64.
        let pcm = |value: f32| ((value + 0.5_f32.next_down().copysign(value)) as i16).to_le_bytes();
        match self {
            Self::Pcm16 => Vec::from_iter(samples.iter().map(|sample| pcm(sample * 32768.0))).into_flattened(),
            Self::Float32 => Vec::from_iter(samples.iter().map(|sample| sample.to_le_bytes())).into_flattened(),
        }
    }
}

pub fn wav_bytes(rate: u32, samples: &[f32]) -> Result<Vec<u8>> {
    Ok([Encoding::Pcm16.wav_header(rate, samples.len())?, Encoding::Pcm16.encode(samples)].concat())
}

pub fn write_wav(path: &Path, rate: u32, samples: &[f32]) -> Result<()> {
    output::write(path, &wav_bytes(rate, samples)?)
}

/// Whether melwave wrote this regular file. The whole header must fit, since editors carry tags over to what they save.
pub fn is_generated(path: &Path) -> bool {
    let fits = |encoding: Encoding| {
        let mut file = File::open(path).ok()?;
        let mut found = vec![0; encoding.header_bytes()];
        file.read_exact(&mut found).ok()?;
        let rate = u32::from_le_bytes(*found[24..].first_chunk()?);
        let samples = (file.metadata().ok()?.len() as usize).checked_sub(found.len())? / encoding.sample_bytes();
        Some(encoding.wav_header(rate, samples).ok()? == found)
    };
    [Encoding::Pcm16, Encoding::Float32].into_iter().any(|encoding| fits(encoding) == Some(true))
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn samples_are_rounded_and_clipped() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("new/clip.wav");
        let samples = [0.0, 0.5, -1.0, 3.0, -3.0, 0.7 / 32768.0];
        write_wav(&path, 16_000, &samples).unwrap();
        let mut reader = hound::WavReader::open(&path).unwrap();
        assert_eq!(reader.spec().sample_rate, 16_000);
        let read: Vec<i16> = reader.samples().map(Result::unwrap).collect();
        assert_eq!(read, [0, 16_384, -32_768, 32_767, -32_768, 1]);
    }

    #[test]
    fn a_file_that_was_added_to_is_no_longer_melwaves() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("clip.wav");
        write_wav(&path, 22_050, &[0.1; 9]).unwrap();
        assert!(is_generated(&path));
        fs::write(&path, [fs::read(&path).unwrap(), b"id3 \0\0\0\0".into()].concat()).unwrap();
        assert!(!is_generated(&path));
    }
}
