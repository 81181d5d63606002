//! File formats, known by their content, and the limits that hold for all of them.

mod aiff;
mod chunks;
mod codec;
mod compressed;
mod extent;
mod flac;
mod pcm;
mod signature;
mod sphere;
#[cfg(test)]
mod tests;
mod wav;

use std::fmt;
use std::fs::{self, File};
use std::io;
use std::ops::RangeInclusive;
use std::path::Path;

use signature::Signature;

const RATES: RangeInclusive<u32> = 1_000..=768_000;
const CHANNELS: RangeInclusive<usize> = 1..=64;
const MOST_HOURS: u64 = 24;

/// Why a file gives no audio. It does not name the file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Unreadable(pub String);

impl fmt::Display for Unreadable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Unreadable {}

impl From<io::Error> for Unreadable {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::UnexpectedEof => Self("the file is truncated inside its header".into()),
            _ => Self(format!("cannot read the file: {error}")),
        }
    }
}

impl From<symphonia::core::errors::Error> for Unreadable {
    fn from(error: symphonia::core::errors::Error) -> Self {
        Self(format!("its codec cannot be decoded ({error}); convert it to WAV or FLAC"))
    }
}

pub(super) fn unreadable<T>(reason: impl Into<String>) -> Result<T, Unreadable> {
    Err(Unreadable(reason.into()))
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Format {
    /// Such as `WAV, 16-bit`.
    pub name: String,
    pub rate: u32,
    pub channels: usize,
}

impl Format {
    fn new(name: String, rate: u32, channels: usize) -> Result<Self, Unreadable> {
        if !RATES.contains(&rate) {
            let (least, most) = RATES.into_inner();
            return unreadable(format!("a rate of {rate} Hz is outside the limits of {least} to {most} Hz"));
        }
        if !CHANNELS.contains(&channels) {
            return unreadable(format!("{channels} channels are outside the limits of 1 to {}", CHANNELS.end()));
        }
        Ok(Self { name, rate, channels })
    }

    pub(super) fn check_length(&self, frames: u64) -> Result<(), Unreadable> {
        if frames > MOST_HOURS * 3600 * u64::from(self.rate) {
            return unreadable(format!("the recording is longer than the limit of {MOST_HOURS} hours"));
        }
        Ok(())
    }
}

/// Describes a file that gave `read` of its `claimed` frames.
fn shortfall(read: u64, claimed: u64) -> Option<String> {
    (read < claimed)
        .then(|| format!("truncated or damaged: it holds {read} of the {claimed} samples that its header claims"))
}

pub(super) trait Decoder: Send {
    /// Appends some whole frames, interleaved. Returns false once there are no more.
    fn decode(&mut self, samples: &mut Vec<f32>) -> Result<bool, Unreadable>;

    /// How many frames the header says there are, if it does so exactly.
    fn claimed_frames(&self) -> Option<u64>;

    /// What was lost, once the end is reached.
    fn damage(&self) -> Option<String>;
}

type Opened = (Box<dyn Decoder>, Format);

pub(super) fn open(path: &Path) -> Result<Opened, Unreadable> {
    let metadata = fs::metadata(path)?;
    // Opening a named pipe would wait for a writer.
    if !metadata.is_file() {
        return unreadable("not a regular file");
    }
    if metadata.len() == 0 {
        return unreadable("the file is empty");
    }
    let file = File::open(path)?;
    match Signature::of(&file)? {
        Some(Signature::Wav { start }) => wav::open(file, start),
        Some(Signature::Sphere) => sphere::open(file),
        Some(Signature::Aiff { start }) => aiff::open(file, start),
        Some(Signature::Flac { start }) => compressed::open_flac(file, start),
        Some(Signature::Compressed) => compressed::open(file, None, true),
        Some(Signature::Unsupported(name)) => unreadable(format!("{name} is not supported; convert it to WAV or FLAC")),
        None if signature::is_lfs_pointer(&file) => unreadable("a Git LFS pointer; `git lfs pull` fetches the audio"),
        // MP2, and MP3 that was cut within a frame, have no signature.
        None => compressed::open(file, None, false),
    }
}

/// How long a recording is.
#[derive(Clone, Copy)]
pub struct Length {
    pub frames: u64,
    pub rate: u32,
}

/// Decodes only a file whose header does not say.
pub fn length(path: &Path) -> Result<Length, Unreadable> {
    let (mut decoder, Format { rate, channels, .. }) = open(path)?;
    if let Some(frames) = decoder.claimed_frames() {
        return Ok(Length { frames, rate });
    }
    let mut frames = 0;
    let mut samples = Vec::new();
    let mut goes_on = true;
    while goes_on {
        samples.clear();
        goes_on = decoder.decode(&mut samples)?;
        frames += (samples.len() / channels) as u64;
    }
    Ok(Length { frames, rate })
}

/// Whether a file begins as audio does, whatever its name.
pub fn holds_audio(path: &Path) -> bool {
    File::open(path).and_then(|file| Signature::of(&file)).is_ok_and(|signature| signature.is_some())
}
