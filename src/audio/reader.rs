//! An audio file as blocks of mono samples at a wanted rate. Memory does not grow with its length.

use std::path::Path;

use super::findings::{Findings, Monitor};
use super::formats::{self, Decoder, Format, Unreadable, unreadable};
use super::resample::Resampler;

/// Samples over all channels that are decoded at a time: few enough to stay in cache.
const BLOCK: usize = 1 << 14;

pub struct Reader {
    decoder: Box<dyn Decoder>,
    format: Format,
    monitor: Monitor,
    resampler: Option<Resampler>,
    decoded: Vec<f32>,
    block: Vec<f32>,
    ended: bool,
}

impl Reader {
    pub fn open(path: &Path, rate: u32) -> Result<Self, Unreadable> {
        let (decoder, format) = formats::open(path)?;
        Ok(Self {
            decoder,
            monitor: Monitor::new(&format, rate),
            resampler: (rate != format.rate).then(|| Resampler::new(format.rate, rate)),
            format,
            decoded: Vec::new(),
            block: Vec::new(),
            ended: false,
        })
    }

    pub fn format(&self) -> &Format {
        &self.format
    }

    /// The frames read so far, at the file's own rate.
    pub fn frames(&self) -> u64 {
        self.monitor.frames()
    }

    /// The next samples, or `None` at the end. After an error, the earlier blocks should be dropped too.
    pub fn next_block(&mut self) -> Result<Option<&[f32]>, Unreadable> {
        self.block.clear();
        while self.block.is_empty() && !self.ended {
            self.decode_mono()?;
            match &mut self.resampler {
                Some(resampler) => resampler.push(&self.decoded, &mut self.block),
                None => std::mem::swap(&mut self.decoded, &mut self.block),
            }
            if let Some(resampler) = self.resampler.take_if(|_| self.ended) {
                resampler.finish(&mut self.block);
            }
        }
        self.monitor.watch_spectrum(&self.block);
        Ok(Some(self.block.as_slice()).filter(|block| !block.is_empty()))
    }

    fn decode_mono(&mut self) -> Result<(), Unreadable> {
        self.decoded.clear();
        while !self.ended && self.decoded.len() < BLOCK {
            self.ended = !self.decoder.decode(&mut self.decoded)?;
        }
        self.monitor.mix_down(&mut self.decoded);
        self.format.check_length(self.monitor.frames())?;
        if self.ended && self.monitor.frames() == 0 {
            return unreadable(self.decoder.damage().unwrap_or("the file holds no samples".into()));
        }
        if self.ended { self.monitor.check_values() } else { Ok(()) }
    }

    /// What was noticed in the samples read so far.
    pub fn findings(&self) -> Findings {
        self.monitor.findings(self.decoder.damage())
    }
}

/// A whole clip, mono, at `rate`.
#[cfg(test)]
pub fn read(path: &Path, rate: u32) -> Result<(Vec<f32>, Findings), Unreadable> {
    let (mut reader, mut samples) = (Reader::open(path, rate)?, Vec::new());
    while let Some(block) = reader.next_block()? {
        samples.extend_from_slice(block);
    }
    Ok((samples, reader.findings()))
}
