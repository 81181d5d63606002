//! Mono 16-bit WAV files, which appear whole or not at all.

use std::fs::File;
use std::io::{BufWriter, Cursor};
use std::path::{Path, PathBuf};

use anyhow::Result;
use tempfile::TempPath;

use crate::error::{failure, unwritten};
use crate::whole_file;
use crate::wording::shown;

/// A WAV header counts bytes in 32 bits.
const MOST_SAMPLES: u64 = (u32::MAX as u64 - 44) / 2;

pub struct WavWriter {
    writer: hound::WavWriter<BufWriter<File>>,
    unfinished: TempPath,
    path: PathBuf,
}

fn spec(rate: u32) -> hound::WavSpec {
    hound::WavSpec { channels: 1, sample_rate: rate, bits_per_sample: 16, sample_format: hound::SampleFormat::Int }
}

fn to_integer(sample: f32) -> i16 {
    (sample * 32768.0).round() as i16
}

impl WavWriter {
    /// Also creates the folders above `path`.
    pub fn create(path: &Path, rate: u32) -> Result<Self> {
        let create = || -> Result<Self> {
            let (file, unfinished) = whole_file::begin(path)?;
            Ok(Self { writer: hound::WavWriter::new(BufWriter::new(file), spec(rate))?, unfinished, path: path.into() })
        };
        create().map_err(|cause| unwritten(path, cause))
    }

    /// Samples beyond ±1 are clipped.
    pub fn write(&mut self, samples: &[f32]) -> Result<()> {
        if u64::from(self.writer.len()) + samples.len() as u64 > MOST_SAMPLES {
            return Err(failure(format!("{} would pass the 4 GB of a WAV file", shown(&self.path)), "split the input"));
        }
        let written = samples.iter().try_for_each(|&sample| self.writer.write_sample(to_integer(sample)));
        written.map_err(|cause| unwritten(&self.path, cause))
    }

    pub fn finish(self) -> Result<()> {
        self.writer.finalize().map_err(|cause| unwritten(&self.path, cause))?;
        self.unfinished.persist(&self.path).map_err(|cause| unwritten(&self.path, cause.error))
    }
}

pub fn write_wav(path: &Path, rate: u32, samples: &[f32]) -> Result<()> {
    let mut writer = WavWriter::create(path, rate)?;
    writer.write(samples)?;
    writer.finish()
}

/// The bytes that [`write_wav`] would write.
pub fn wav_bytes(rate: u32, samples: &[f32]) -> Result<Vec<u8>> {
    let mut bytes = Cursor::new(Vec::new());
    let mut writer = hound::WavWriter::new(&mut bytes, spec(rate))?;
    samples.iter().try_for_each(|&sample| writer.write_sample(to_integer(sample)))?;
    writer.finalize()?;
    Ok(bytes.into_inner())
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn samples_are_rounded_and_clipped() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("new/clip.wav");
        let samples = [0.0, 0.5, -1.0, 3.0, -3.0, 0.7 / 32768.0, f32::NAN];
        write_wav(&path, 16_000, &samples).unwrap();
        let read: Vec<i16> = hound::WavReader::open(&path).unwrap().samples().map(Result::unwrap).collect();
        assert_eq!(read, [0, 16_384, -32_768, 32_767, -32_768, 1, 0]);
        assert_eq!(fs::read(path).unwrap(), wav_bytes(16_000, &samples).unwrap());
    }

    #[test]
    fn an_unfinished_file_leaves_nothing() {
        let folder = tempfile::tempdir().unwrap();
        WavWriter::create(&folder.path().join("clip.wav"), 16_000).unwrap().write(&[0.1; 9]).unwrap();
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0);
    }
}
