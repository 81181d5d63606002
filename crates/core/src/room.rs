//! Asking for a call's memory before its work begins. A refused allocation would abort the caller's whole process.

use std::sync::LazyLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use memmap2::MmapMut;

use crate::error::{Error, ErrorKind, failure};
use crate::mel::MelConfig;
use crate::spectral::SpectralConfig;
use crate::spectral::constants::{BANDS, PITCHES};

/// For what does not grow with a call: tables, and each core's stack and scratch.
static FIXED_BYTES: LazyLock<usize> =
    LazyLock::new(|| (16 + 3 * std::thread::available_parallelism().map_or(1, usize::from)) << 20);
/// No speaker computes more frames at once on the host, or adds more around those that it is given.
const MOST_FRAMES: usize = 1200;
const CONTEXT_FRAMES: usize = 100;
/// A call holds a few copies of its mel and its samples, in buffers that grow by doubling.
const COPIES: usize = 4;

/// To the calls under way, which may not have taken it yet.
static PROMISED: AtomicUsize = AtomicUsize::new(0);

/// What of a voice decides the memory that it needs.
#[derive(Clone, Copy)]
pub struct Footprint<'a> {
    pub recipe: &'a MelConfig,
    pub weights: usize,
    /// `None` for another kind of model.
    pub spectral: Option<SpectralConfig>,
}

/// Memory that was to be had when a call began. Other calls count on less while it lives.
pub struct Room(usize);

impl Room {
    pub fn for_floats(count: usize) -> Result<Self, Error> {
        let room = Self(*FIXED_BYTES + count * size_of::<f32>());
        let others = PROMISED.fetch_add(room.0, Relaxed);
        // Pages that are never touched cost nothing. The allocator might answer from what only this thread can use.
        // WebAssembly has nobody to ask. There a refused allocation is a trap, which the caller can catch.
        if cfg!(target_family = "wasm") || MmapMut::map_anon(others + room.0).is_ok() {
            return Ok(room);
        }
        let cause = format!("out of memory: the call may need {} MiB more than the process holds", room.0 >> 20);
        let remedy = "raise the process's memory limit, or speak a long mel as a stream in short pieces";
        Err(Error::new(ErrorKind::OutOfMemory, failure(cause, remedy)))
    }

    /// For reading a model file of so many bytes, and taking it apart.
    pub fn for_model(bytes: usize) -> Result<Self, Error> {
        Self::for_floats(COPIES * bytes / size_of::<f32>())
    }

    /// For the mel of so many samples.
    pub fn for_mel(recipe: &MelConfig, samples: usize) -> Result<Self, Error> {
        Self::for_floats(3 * recipe.columns(samples) * recipe.mels)
    }

    /// For one more speaker, with its packed weights.
    pub fn for_speaker(voice: Footprint) -> Result<Self, Error> {
        // The pitch source compares each frame with a spectrum for every candidate.
        let is_pitched = voice.spectral.is_some_and(|shape| shape.is_pitched());
        let templates = if is_pitched { PITCHES * voice.recipe.n_fft } else { 0 };
        Self::for_floats(COPIES * (templates + voice.weights))
    }

    /// For speaking so many frames.
    pub fn for_frames(voice: Footprint, frames: usize) -> Result<Self, Error> {
        let &MelConfig { n_fft, hop, mels, .. } = voice.recipe;
        let tokens = voice.spectral.map_or(0, |shape| 2 * BANDS * shape.width);
        // A frame's tokens before and after a block and its few spectra, twice while their buffers grow.
        let computed = (frames + CONTEXT_FRAMES).min(MOST_FRAMES) * 2 * (tokens + 4 * n_fft);
        Self::for_floats(computed + COPIES * frames * (mels + hop))
    }
}

impl Drop for Room {
    fn drop(&mut self) {
        PROMISED.fetch_sub(self.0, Relaxed);
    }
}
