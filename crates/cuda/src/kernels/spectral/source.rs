//! Launchers for `source.cu`.

use anyhow::Result;
use melwave_core::spectral::constants::PITCHES;
use melwave_core::spectral::pitched::{PitchedTransform, steps_per_hertz};

use super::stft::Part;
use super::{Address, FrameBuffers, Stft, View, grid};
use crate::device::{Argument, Gpu, GpuBuffer, Launch, Module};

static MODULE: Module = module!("spectral/source");
const SIEVE_FRAMES: usize = 8;
const TRACK_THREADS: usize = 256;

/// What every stage reads of the pitch source.
#[derive(Clone, Copy)]
pub struct PitchBuffers<'a> {
    pub pitches: View<'a>,
    /// A spectrum for each frame.
    pub pulses: View<'a>,
}

impl PitchBuffers<'_> {
    /// Of a frame's `Pitch` in `recipe.cuh`.
    pub const PITCH_BYTES: usize = 16;
    /// Of the scratch memory that a frame needs while its pitch is found.
    pub const SALIENCE_BYTES: usize = 4 * 2 * PITCHES;
}

/// What the phases of a micro-batch start from.
#[derive(Clone, Copy)]
pub struct SourceInputs<'a> {
    pub keys: &'a GpuBuffer<u32>,
    /// Each frame's hertz and each item's first turn, in the place of those that the envelopes and the keys give.
    pub given: Option<(&'a GpuBuffer<f32>, &'a GpuBuffer<u32>)>,
}

#[repr(C)]
struct Source {
    tables: [Address; 4],
    salience: Address,
    keys: Address,
    given_hertz: Address,
    given_turns: Address,
    steps_per_hertz: f64,
    sieved: u32,
    rate: f32,
}

impl Argument for Source {}

/// A [`PitchedTransform`] on the device.
pub(super) struct SourceTables {
    sieve: GpuBuffer<f32>,
    low: GpuBuffer<f32>,
    lifter: GpuBuffer<f32>,
    pulse_window: GpuBuffer<f32>,
    pub pulsed: GpuBuffer<f32>,
    pub reanalysis: [GpuBuffer<f32>; 2],
    steps_per_hertz: f64,
    rate: u32,
}

impl SourceTables {
    pub fn new(gpu: &Gpu, tables: &PitchedTransform, n_fft: usize) -> Result<Self> {
        assert_eq!(tables.transform.n_fft, n_fft);
        let mut lifter: Vec<f32> = tables.lifter.iter().map(|weight| weight / n_fft as f32).collect();
        lifter.resize(n_fft, 0.0);
        Ok(Self {
            sieve: gpu.upload(&tables.sieve)?,
            low: gpu.upload(&tables.low)?,
            lifter: gpu.upload(&lifter)?,
            pulse_window: gpu.upload(&tables.pulse_window)?,
            pulsed: gpu.upload(&tables.pulsed)?,
            reanalysis: [gpu.upload(&tables.reanalysis[0])?, gpu.upload(&tables.reanalysis[1])?],
            steps_per_hertz: steps_per_hertz(tables.transform.hop, tables.rate),
            rate: tables.rate,
        })
    }
}

impl Stft {
    /// From the envelope of `frames`, writes their `pitch`, if they have one. `salience` is scratch memory.
    pub fn pulses(&self, frames: FrameBuffers, inputs: SourceInputs, salience: View) -> Result<()> {
        let Some(tables) = &self.source else { return Ok(()) };
        let count = frames.count();
        let sieved = tables.sieve.len() / PITCHES;
        let source = Source {
            tables: [&tables.sieve, &tables.low, &tables.lifter, &tables.pulse_window].map(|table| table.ptr().0),
            salience: salience.holding(count * PitchBuffers::SALIENCE_BYTES),
            keys: View::from(inputs.keys).floats(frames.items),
            given_hertz: inputs.given.map_or(0, |(hertz, _)| View::from(hertz).floats(count)),
            given_turns: inputs.given.map_or(0, |(_, turns)| View::from(turns).floats(frames.items)),
            steps_per_hertz: tables.steps_per_hertz,
            sieved: sieved as u32,
            rate: tables.rate as f32,
        };
        let raw = self.raw(frames, Part::Start);
        let launch = |name: &str, launch: Launch| {
            // SAFETY: each view was checked, and the tables are those of this FFT.
            unsafe { self.on.gpu.kernel(&MODULE, name)?.launch(launch, &[&raw, &source]) }
        };
        let sieve = grid(count.div_ceil(SIEVE_FRAMES), 1, PITCHES.next_multiple_of(32));
        launch("sieve", Launch { shared_bytes: 4 * SIEVE_FRAMES * sieved, ..sieve })?;
        launch("find_pitch", grid(count.div_ceil(TRACK_THREADS / 32), 1, TRACK_THREADS))?;
        launch("sum_turns", grid(frames.items, 1, TRACK_THREADS))?;
        launch("pulses", self.fft.launch(count, 1))
    }
}
