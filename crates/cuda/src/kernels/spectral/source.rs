//! Launchers for `source.cu`.

use anyhow::Result;
use melwave_core::spectral::constants::PITCHES;
use melwave_core::spectral::pitched::{PitchedTransform, Refinement, Voicing, steps_per_hertz};

use super::stft::Part;
use super::{Address, FrameBuffers, Stft, View, grid};
use crate::device::{Argument, Gpu, GpuBuffer, Launch, Module};

static MODULE: Module = module!("spectral/source");
const SIEVE_FRAMES: usize = 8;
const SIEVE_THREADS: usize = 128;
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
    /// For each frame, in the place of the pitch that is found, except where 0.
    pub hertz: Option<&'a GpuBuffer<f32>>,
    /// Each item's first, in the place of the one that its key gives.
    pub turns: Option<&'a GpuBuffer<u32>>,
}

#[repr(C)]
struct Source {
    tables: [Address; 4],
    salience: Address,
    keys: Address,
    given_hertz: Address,
    given_turns: Address,
    combs: Address,
    first_rows: Address,
    steps_per_hertz: f64,
    sieved: u32,
    low_bands: u32,
    rate: f32,
    least_fit: f32,
    voicing: [f32; 2],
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
    combs: Option<CombTables>,
    voicing: Option<Voicing>,
    steps_per_hertz: f64,
    rate: u32,
}

/// A [`Refinement`] on the device.
struct CombTables {
    /// `[bands, rows]`.
    rows: GpuBuffer<f32>,
    first_rows: GpuBuffer<u32>,
    bands: usize,
    least_fit: f32,
}

impl CombTables {
    fn new(gpu: &Gpu, Refinement { combs, least_fit }: &Refinement) -> Result<Self> {
        let of_band = |band: usize| combs.rows.iter().skip(band).step_by(combs.bands).copied();
        Ok(Self {
            rows: gpu.upload(&Vec::from_iter((0..combs.bands).flat_map(of_band)))?,
            first_rows: gpu.upload(&Vec::from_iter(combs.first_rows.iter().map(|&row| row as u32)))?,
            bands: combs.bands,
            least_fit: *least_fit,
        })
    }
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
            combs: tables.refinement.as_ref().map(|refinement| CombTables::new(gpu, refinement)).transpose()?,
            voicing: tables.voicing,
            steps_per_hertz: steps_per_hertz(tables.transform.hop, tables.rate),
            rate: tables.rate,
        })
    }
}

impl Stft {
    /// From the envelope of `frames`, writes their `pitch`, if they have one. Returns the frames that have it.
    pub fn pulses<'a>(
        &self,
        frames: FrameBuffers<'a>,
        inputs: SourceInputs,
        salience: View,
    ) -> Result<FrameBuffers<'a>> {
        let Some(tables) = &self.source else { return Ok(frames) };
        let count = frames.count();
        let sieved = tables.sieve.len() / PITCHES;
        let combs = tables.combs.as_ref();
        let source = Source {
            tables: [&tables.sieve, &tables.low, &tables.lifter, &tables.pulse_window].map(|table| table.ptr().0),
            salience: salience.holding(count * PitchBuffers::SALIENCE_BYTES),
            keys: View::from(inputs.keys).floats(frames.items),
            given_hertz: inputs.hertz.map_or(0, |hertz| View::from(hertz).floats(count)),
            given_turns: inputs.turns.map_or(0, |turns| View::from(turns).floats(frames.items)),
            combs: combs.map_or(0, |combs| combs.rows.ptr().0),
            first_rows: combs.map_or(0, |combs| combs.first_rows.ptr().0),
            low_bands: combs.map_or(0, |combs| combs.bands as u32),
            least_fit: combs.map_or(0.0, |combs| combs.least_fit),
            voicing: tables.voicing.map_or([0.0; 2], |Voicing { middle, slope }| [middle, slope]),
            steps_per_hertz: tables.steps_per_hertz,
            sieved: sieved as u32,
            rate: tables.rate as f32,
        };
        let launch = |name: &str, frames: FrameBuffers, launch: Launch| {
            // SAFETY: each view was checked, and the tables are those of this FFT.
            unsafe { self.on.gpu.kernel(&MODULE, name)?.launch(launch, &[&self.raw(frames, Part::Start), &source]) }
        };
        let sieve = grid(frames.computed().len().div_ceil(SIEVE_FRAMES), 1, SIEVE_THREADS);
        launch("sieve", frames, Launch { shared_bytes: 4 * SIEVE_FRAMES * sieved, ..sieve })?;
        // The pitch waits for the next frame's salience, and the pulses for the next frame's pitch.
        let frames = frames.after_next();
        let tracked = frames.computed().len();
        launch("find_pitch", frames, grid(tracked.div_ceil(TRACK_THREADS / 32), 1, TRACK_THREADS))?;
        if let Some(combs) = combs {
            // The compiler reads the bands in whole vectors.
            launch(
                "refine_pitch",
                frames,
                Launch { shared_bytes: 4 * combs.bands.next_multiple_of(8), ..grid(tracked, 1, TRACK_THREADS) },
            )?;
        }
        launch("sum_turns", frames, grid(frames.items, 1, TRACK_THREADS))?;
        let frames = frames.after_next();
        launch("pulses", frames, self.fft.launch(frames.computed().len(), 1))?;
        Ok(frames)
    }
}
