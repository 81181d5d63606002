//! An audio file as blocks of mono samples at a wanted rate. Memory does not grow with its length.

use std::path::Path;

use anyhow::Result;

use super::findings::Findings;
use super::formats::{self, Format, Unreadable};
use super::monitor::{Monitor, Repair};
use super::resample::Resampler;

/// Samples over all channels that are decoded at a time: few enough to stay in cache.
const BLOCK: usize = 1 << 14;

/// What reading a file to its end showed.
pub struct Recording {
    pub format: Format,
    /// At the file's own rate.
    pub frames: u64,
    /// At the wanted rate.
    pub samples: usize,
    /// The largest magnitude in any channel.
    pub peak: f32,
    pub findings: Findings,
}

/// Gives `take` each block and its position. A file whose fault can be put right is read twice, so position 0 means
/// "drop what came before". A fault of the file is an [`Unreadable`]; other errors are those of `take`.
pub fn decode(path: &Path, rate: u32, take: impl FnMut(usize, &[f32]) -> Result<()>) -> Result<Recording> {
    decode_channel(path, None, rate, take)
}

/// As [`decode`], but as if the file had only `channel`, if one is given. Channels count from 0.
pub fn decode_channel(
    path: &Path,
    channel: Option<usize>,
    rate: u32,
    mut take: impl FnMut(usize, &[f32]) -> Result<()>,
) -> Result<Recording> {
    match read_once(path, channel, rate, Repair::default(), &mut take)? {
        (recording, repair) if repair == Repair::default() => Ok(recording),
        (_, repair) => Ok(read_once(path, channel, rate, repair, &mut take)?.0),
    }
}

fn read_once(
    path: &Path,
    channel: Option<usize>,
    rate: u32,
    repair: Repair,
    take: &mut dyn FnMut(usize, &[f32]) -> Result<()>,
) -> Result<(Recording, Repair)> {
    let (mut decoder, mut format) = formats::open(path)?;
    let stored_channels = format.channels;
    if let Some(channel) = channel {
        if channel >= stored_channels {
            let last = stored_channels - 1;
            return Err(Unreadable(format!("it has no channel {channel}: they count from 0, up to {last}")).into());
        }
        format.channels = 1;
    }
    let mut monitor = Monitor::new(&format, rate, repair);
    let mut resampler = (rate != format.rate).then(|| Resampler::new(format.rate, rate));
    let mut decoded = Vec::new();
    let mut block = Vec::new();
    let mut samples = 0;
    let mut ended = false;
    while !ended {
        decoded.clear();
        block.clear();
        while !ended && decoded.len() < BLOCK {
            ended = !decoder.decode(&mut decoded)?;
        }
        if let Some(channel) = channel {
            decoded = decoded.iter().skip(channel).step_by(stored_channels).copied().collect();
        }
        monitor.mix_down(&mut decoded);
        format.check_length(monitor.frames)?;
        match &mut resampler {
            Some(resampler) => resampler.push(&decoded, &mut block),
            None => std::mem::swap(&mut decoded, &mut block),
        }
        if let Some(resampler) = resampler.take_if(|_| ended) {
            resampler.finish(&mut block);
        }
        monitor.watch_spectrum(&block);
        take(samples, &block)?;
        samples += block.len();
    }
    if monitor.frames == 0 {
        return Err(Unreadable(decoder.damage().unwrap_or("the file holds no samples".into())).into());
    }
    let frames = monitor.frames;
    let peak = monitor.peak;
    let findings = monitor.findings(decoder.damage());
    Ok((Recording { format, frames, samples, peak, findings }, monitor.needed_repair()?))
}

/// A whole clip, mono, at `rate`.
pub fn read(path: &Path, rate: u32) -> Result<(Vec<f32>, Findings)> {
    let mut samples = Vec::new();
    let recording = decode(path, rate, |position, block| {
        samples.truncate(position);
        samples.extend_from_slice(block);
        Ok(())
    })?;
    Ok((samples, recording.findings))
}
