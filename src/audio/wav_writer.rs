//! Mono 16-bit WAV files, tagged as melwave's.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Result, ensure};

use crate::output;

/// A `LIST` chunk that names the software.
const TAG: &[u8] = b"LIST\x14\0\0\0INFOISFT\x08\0\0\0melwave\0";
const HEADER_BYTES: usize = 44 + TAG.len();
/// A WAV header counts bytes in 32 bits.
pub const MOST_WAV_SAMPLES: usize = (u32::MAX as usize - HEADER_BYTES) / 2;

pub fn wav_header(rate: u32, samples: usize) -> Result<Vec<u8>> {
    ensure!(samples <= MOST_WAV_SAMPLES, "{samples} samples would pass the 4 GB of a WAV file");
    let word = u32::to_le_bytes;
    let bytes = 2 * samples as u32;
    let pcm_in_one_channel = [1, 0, 1, 0];
    let two_bytes_of_16_bits = [2, 0, 16, 0];
    let riff = [*b"RIFF", word(HEADER_BYTES as u32 - 8 + bytes), *b"WAVE"];
    let format = [*b"fmt ", word(16), pcm_in_one_channel, word(rate), word(rate.wrapping_mul(2)), two_bytes_of_16_bits];
    Ok([riff.as_flattened(), format.as_flattened(), TAG, b"data", &word(bytes)].concat())
}

/// Samples beyond ±1 are clipped.
pub fn pcm(samples: &[f32]) -> Vec<u8> {
    // The same as `round`, which is a library call for each sample on x86-64.
    let rounded = |value: f32| (value + 0.5_f32.next_down().copysign(value)) as i16;
    samples.iter().map(|sample| rounded(sample * 32768.0).to_le_bytes()).collect::<Vec<_>>().into_flattened()
}

pub fn wav_bytes(rate: u32, samples: &[f32]) -> Result<Vec<u8>> {
    Ok([wav_header(rate, samples.len())?, pcm(samples)].concat())
}

pub fn write_wav(path: &Path, rate: u32, samples: &[f32]) -> Result<()> {
    output::write(path, &wav_bytes(rate, samples)?)
}

/// Whether melwave wrote this regular file. The whole header must fit, since editors carry tags over to what they save.
pub fn is_generated(path: &Path) -> bool {
    let fits = || {
        let mut file = File::open(path).ok()?;
        let mut found = [0; HEADER_BYTES];
        file.read_exact(&mut found).ok()?;
        let rate = u32::from_le_bytes(*found[24..].first_chunk()?);
        let samples = (file.metadata().ok()?.len() as usize).checked_sub(HEADER_BYTES)? / 2;
        Some(wav_header(rate, samples).ok()? == found)
    };
    fits() == Some(true)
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
