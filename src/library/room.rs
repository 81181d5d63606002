//! Asking for a call's memory before its work begins. A refused allocation would abort the caller's whole process.

use std::path::Path;
use std::sync::LazyLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use memmap2::MmapMut;

use crate::architecture::Architecture;
use crate::config::MelConfig;
use crate::error::{Error, ErrorKind, failure};
use crate::voice::Voice;
use melwave_core::spectral::constants::{BANDS, PITCHES};

/// For what does not grow with a call: tables, and each core's stack and scratch.
static FIXED_BYTES: LazyLock<usize> =
    LazyLock::new(|| (16 + 3 * std::thread::available_parallelism().map_or(1, usize::from)) << 20);
/// A built-in voice has no file, and is smaller than this.
const BUILT_IN_BYTES: usize = 16 << 20;
/// No speaker computes more frames at once on the host, or adds more around those that it is given.
const MOST_FRAMES: usize = 1200;
const CONTEXT_FRAMES: usize = 100;
/// A call holds a few copies of its mel and its samples, in buffers that grow by doubling.
const COPIES: usize = 4;

/// To the calls under way, which may not have taken it yet.
static PROMISED: AtomicUsize = AtomicUsize::new(0);

/// Memory that was to be had when a call began. Other calls count on less while it lives.
pub struct Room(usize);

impl Room {
    pub fn for_floats(count: usize) -> Result<Self, Error> {
        let room = Self(*FIXED_BYTES + count * size_of::<f32>());
        let others = PROMISED.fetch_add(room.0, Relaxed);
        // Pages that are never touched cost nothing. The allocator might answer from what only this thread can use.
        if MmapMut::map_anon(others + room.0).is_ok() {
            return Ok(room);
        }
        let cause = format!("out of memory: the call may need {} MiB more than the process holds", room.0 >> 20);
        let remedy = "raise the process's memory limit, or speak a long mel as a stream in short pieces";
        Err(Error::new(ErrorKind::OutOfMemory, failure(cause, remedy)))
    }

    /// For reading a model and taking it apart.
    pub fn for_model(file: &Path) -> Result<Self, Error> {
        let bytes = file.metadata().map_or(BUILT_IN_BYTES, |facts| facts.len() as usize);
        Self::for_floats(COPIES * bytes / size_of::<f32>())
    }

    /// For one more speaker, with its packed weights.
    pub fn for_speaker(voice: &Voice) -> Result<Self, Error> {
        // The pitch source compares each frame with a spectrum for every candidate.
        let templates = if voice.is_pitched() { PITCHES * voice.recipe().n_fft } else { 0 };
        Self::for_floats(COPIES * (templates + voice.model().map_or(0, |model| model.weights.len())))
    }

    /// For speaking so many frames, which become so many `resampled` samples besides their own.
    pub fn for_frames(voice: &Voice, frames: usize, resampled: usize) -> Result<Self, Error> {
        let &MelConfig { n_fft, hop, mels, .. } = voice.recipe();
        let tokens = match voice.model().map(|model| model.spec.model) {
            Some(Architecture::Spectral(shape)) => 2 * BANDS * shape.width,
            _ => 0,
        };
        // A frame's tokens before and after a block and its few spectra, twice while their buffers grow.
        let computed = (frames + CONTEXT_FRAMES).min(MOST_FRAMES) * 2 * (tokens + 4 * n_fft);
        Self::for_floats(computed + COPIES * (frames * (mels + hop) + resampled))
    }
}

impl Drop for Room {
    fn drop(&mut self) {
        PROMISED.fetch_sub(self.0, Relaxed);
    }
}
