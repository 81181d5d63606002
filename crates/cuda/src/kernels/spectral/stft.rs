//! Launchers for `stft.cu` and `stage.cu`.

use std::ops::Range;

use anyhow::Result;
use bytemuck::Pod;
use melwave_core::spectral::constants::{LEVEL_NATS, NEIGHBOURS_PER_BIN, PER_BIN, PITCHED_PER_BIN};
use melwave_core::spectral::pitched::PitchedTransform;

use super::fft::{FftPlan, RawSignal, Reach};
use super::source::{PitchBuffers, SourceTables};
use super::{Address, Fft, Launcher, Signal, View};
use crate::device::{Argument, GpuBuffer, Launch, Module};

static MODULE: Module = module!("spectral/stft");
static STAGE: Module = module!("spectral/stage");
/// Bins in a segment of a `BandMatrix`.
const SEGMENT: usize = 12;

/// A bin as a weighted sum of two mel bands.
#[derive(Clone, Copy)]
pub struct BinRow {
    pub bands: [usize; 2],
    pub weights: [f32; 2],
}

/// `Recipe` in `recipe.cuh`, on the host.
pub struct RecipeTables<'a> {
    pub hop: usize,
    pub window: &'a [f32],
    pub synthesis: &'a [f32],
    pub basis: Vec<BinRow>,
    pub spread: Vec<BinRow>,
    pub advance: Vec<[f32; 2]>,
    /// The scale and shift of each band's logarithm, and one over the sum of its basis.
    pub bands: Vec<[f32; 3]>,
    /// Where each bin's numbers lie among a frame's `columns`.
    pub column: Vec<u32>,
    pub columns: usize,
    /// How many of those a bin has.
    pub per_bin: usize,
    pub squared: bool,
    /// `gain_epsilon`, `offset`, `least` and `most`.
    pub levels: [f32; 4],
    pub source: Option<&'a PitchedTransform>,
}

#[derive(Clone, Copy)]
#[repr(C)]
struct Recipe {
    fft: FftPlan,
    tables: [Address; 11],
    pulsed: Address,
    window: Address,
    synthesis: Address,
    columns: u32,
    mels: u32,
    hop: u32,
    squared: u32,
    segments: [u32; 2],
    levels: [f32; 4],
    unit_level: f32,
}

/// Which part of the model a launch belongs to. The pitch source has other windows for each.
#[derive(Clone, Copy)]
pub(super) enum Part {
    Start,
    Stage,
    LastStage,
}

/// Items of equally many frames, with their linear mel and envelope.
#[derive(Clone, Copy)]
pub struct FrameBuffers<'a> {
    pub items: usize,
    pub per_item: usize,
    /// How many of those frames each item really has, if they differ.
    pub lengths: Option<View<'a>>,
    pub progress: Progress,
    pub mel: View<'a>,
    pub envelope: View<'a>,
    /// With the pitch source.
    pub pitch: Option<PitchBuffers<'a>>,
}

impl FrameBuffers<'_> {
    pub fn count(&self) -> usize {
        self.items * self.per_item
    }

    /// For the part of the model that waits for the next frame of the part before.
    pub fn after_next(self) -> Self {
        Self { progress: Progress { lag: self.progress.lag + 1, ..self.progress }, ..self }
    }

    /// Those that a launch computes.
    pub fn computed(&self) -> Range<usize> {
        let Progress { known, goes_on, lag } = self.progress;
        assert!(self.items == 1 || (known == 0 && !goes_on), "a stream is one item");
        known.saturating_sub(lag)..self.count().saturating_sub(if goes_on { lag } else { 0 })
    }
}

/// Of a stream. The default is that of whole items.
#[derive(Clone, Copy, Default)]
pub struct Progress {
    /// The frames that earlier passes had too.
    pub known: usize,
    /// Whether more frames will come.
    pub goes_on: bool,
    /// How many frames this part of the model runs behind the mel.
    pub lag: usize,
}

/// `Frames` in `recipe.cuh`.
#[repr(C)]
pub(super) struct RawFrames(Recipe, [Address; 5], [u32; 3]);

impl Argument for RawFrames {}

/// What a stage keeps of its spectra for the backward pass.
#[derive(Clone, Copy)]
pub struct StageSpectra<'a> {
    pub frames: FrameBuffers<'a>,
    pub relative: View<'a>,
    pub ratios: View<'a>,
    pub taps: View<'a>,
    /// Of the whole model.
    pub is_last: bool,
}

impl StageSpectra<'_> {
    fn part(&self) -> Part {
        if self.is_last { Part::LastStage } else { Part::Stage }
    }
}

#[repr(C)]
struct TapOperands<'a> {
    frames: RawFrames,
    saved: [Address; 3],
    columns: Address,
    gradient: Address,
    signal: RawSignal<'a>,
    output: Address,
}

impl Argument for TapOperands<'_> {}

pub struct Stft {
    pub(super) on: Launcher,
    pub(super) fft: Fft,
    recipe: Recipe,
    /// What the names of the stage's kernels begin with.
    form: &'static str,
    pub(super) source: Option<SourceTables>,
    _tables: Vec<GpuBuffer<u32>>,
}

impl Stft {
    pub fn new(on: &Launcher, tables: &RecipeTables) -> Result<Self> {
        let RecipeTables { basis, spread, advance, column, columns, .. } = tables;
        let n_fft = tables.window.len();
        let mels = tables.bands.len();
        assert!([basis.len(), spread.len(), advance.len(), column.len()].iter().all(|bins| 2 * bins == n_fft));
        assert!(
            n_fft.is_multiple_of(8)
                && tables.synthesis.len() == n_fft
                && column.iter().all(|&at| at as usize + PER_BIN <= *columns)
        );
        let form = match tables.per_bin {
            PER_BIN => "",
            PITCHED_PER_BIN => "pitched_",
            NEIGHBOURS_PER_BIN => "neighbours_",
            other => panic!("no kernel has {other} numbers for a bin"),
        };
        // The kernels of the pitch source do without `column`.
        let covered = tables.source.and_then(|source| source.octaves.last()).map(|last| last.end());
        assert_eq!(covered.map(|bins| bins * tables.per_bin), (!form.is_empty()).then_some(*columns));
        let bands: Vec<_> = tables.bands.iter().map(|&[scale, shift, inverse]| [scale, shift, inverse, 0.0]).collect();
        let matrices = [by_band(basis, mels), by_band(spread, mels)];
        let segments = matrices.each_ref().map(|[first_quads, ..]| first_quads.len() as u32);
        let others = [
            by_bin(basis),
            by_bin(spread),
            words(&bands),
            words(advance),
            words(column),
            words(tables.window),
            words(tables.synthesis),
        ];
        let uploads =
            matrices.iter().flatten().chain(&others).map(|table| on.gpu.upload(table)).collect::<Result<Vec<_>>>()?;
        let fft = Fft::new(&on.gpu, n_fft, n_fft / 2 + 2 * mels + segments[0].max(segments[1]) as usize)?;
        let source = tables.source.map(|source| SourceTables::new(&on.gpu, source, n_fft)).transpose()?;
        let recipe = Recipe {
            fft: fft.plan,
            tables: std::array::from_fn(|index| uploads[index].ptr().0),
            pulsed: source.as_ref().map_or(0, |source| source.pulsed.ptr().0),
            window: uploads[11].ptr().0,
            synthesis: uploads[12].ptr().0,
            columns: *columns as u32,
            mels: mels as u32,
            hop: tables.hop as u32,
            squared: tables.squared.into(),
            segments,
            levels: tables.levels,
            unit_level: 1.0 + tables.source.map_or(0.0, |source| source.level_scale.ln() / LEVEL_NATS),
        };
        Ok(Self { on: on.clone(), fft, recipe, form, source, _tables: uploads })
    }

    /// The signal whose windowed frames are in `buffer`.
    pub fn signal<'a>(&self, frames: FrameBuffers, buffer: View<'a>) -> Signal<'a> {
        Signal::framed(buffer, frames.per_item, self.fft.size(), self.recipe.hop as usize)
    }

    /// Only the pitch source limits what a frame sees.
    fn reach(&self, reach: Reach) -> Reach {
        if self.source.is_some() { reach } else { Reach::ALL }
    }

    /// Writes the linear mel and the envelope of `frames`.
    pub fn envelope(&self, frames: FrameBuffers, log_mel: View) -> Result<()> {
        let log_mel = log_mel.floats(frames.computed().len() * self.recipe.mels as usize);
        // SAFETY: each view was checked.
        unsafe { self.launch("envelope", frames, Part::Start, &[&log_mel]) }
    }

    /// Each round writes to its `buffer`, which is another than that of the round before. `last` is scratch memory.
    pub fn griffin_lim<'a>(
        &self,
        frames: FrameBuffers,
        rounds: usize,
        keys: &GpuBuffer<u32>,
        last: View,
        buffer: impl Fn(usize) -> View<'a>,
    ) -> Result<Signal<'a>> {
        let keys = View::from(keys).floats(frames.items);
        let last = self.per_sample(frames, last);
        let reach = self.reach(Reach { after: 0, ..Reach::ALL });
        for round in 0..=rounds {
            let projections: u32 = if round == rounds { 1 } else { 2 };
            let signal = self.signal(frames, buffer(round.saturating_sub(1))).reaching(reach).raw(frames.items);
            let output = self.per_sample(frames, buffer(round));
            let arguments: [&dyn Argument; 6] = [&(round as u32), &projections, &keys, &signal, &last, &output];
            // SAFETY: each view was checked.
            unsafe { self.launch("griffin_lim", frames, Part::Start, &arguments) }?;
        }
        Ok(self.signal(frames, buffer(rounds)))
    }

    /// Writes the stage's `relative` and `ratios`.
    pub fn relative_spectrum(&self, stage: StageSpectra, signal: Signal) -> Result<()> {
        let frames = stage.frames;
        let relative = self.per_sample(frames, stage.relative);
        let ratios = self.per_band(frames, stage.ratios);
        let signal = signal.reaching(self.reach(Reach { after: 1, ..Reach::ALL }));
        // SAFETY: each view was checked.
        unsafe {
            self.launch("relative_spectrum", frames, stage.part(), &[&signal.raw(frames.items), &relative, &ratios])
        }
    }

    pub fn features(&self, stage: StageSpectra, features: View) -> Result<()> {
        self.launch_stage("features", stage, features, [None; 2], None)
    }

    /// Writes the frames of the stage's output, and returns them.
    pub fn correct<'a>(&self, stage: StageSpectra, output: View<'a>) -> Result<Signal<'a>> {
        self.launch_stage("correct", stage, stage.taps, [None, Some(output)], None)?;
        Ok(self.signal(stage.frames, output).reaching(self.reach(Reach::OWN)))
    }

    /// Writes the gradients of the taps and of the corrected spectrum.
    pub fn correct_backward(&self, stage: StageSpectra, of_output: Signal, of_taps: View, of_bins: View) -> Result<()> {
        self.launch_stage("correct_backward", stage, of_taps, [Some(of_bins), None], Some(of_output))
    }

    /// Writes the frames of the gradient of the stage's input, and returns them.
    pub fn relative_backward<'a>(
        &self,
        stage: StageSpectra,
        of_features: View,
        of_bins: View,
        output: View<'a>,
    ) -> Result<Signal<'a>> {
        self.launch_stage("relative_spectrum_backward", stage, of_features, [Some(of_bins), Some(output)], None)?;
        // A frame takes the gradient of those that saw it.
        Ok(self.signal(stage.frames, output).reaching(self.reach(Reach { before: 1, ..Reach::ALL })))
    }

    /// Of an item's signal.
    pub fn samples(&self, frames: usize) -> usize {
        (frames - 1) * self.recipe.hop as usize + self.fft.size()
    }

    /// The floats of an item that pass between two groups: its signal, or with the pitch source its windowed frames.
    pub fn passed_floats(&self, frames: usize) -> usize {
        if self.source.is_some() { frames * self.fft.size() } else { self.samples(frames) }
    }

    /// Writes what passes between two groups.
    pub fn export(&self, frames: FrameBuffers, signal: Signal, output: View) -> Result<()> {
        if self.source.is_some() {
            self.cut_frames(frames, signal, output)
        } else {
            self.overlap_add(frames, signal, 0..self.samples(frames.per_item), output)
        }
    }

    /// The other way. Frames are copied to `scratch`, since `input` need not be aligned.
    pub fn import<'a>(&self, frames: FrameBuffers, input: View<'a>, scratch: View<'a>) -> Result<Signal<'a>> {
        if self.source.is_none() {
            return Ok(Signal::plain(input, self.samples(frames.per_item)));
        }
        self.cut_frames(frames, self.signal(frames, input).reaching(Reach::OWN), scratch)?;
        Ok(self.signal(frames, scratch).reaching(Reach::OWN))
    }

    /// `signal` has this recipe's frames.
    fn cut_frames(&self, frames: FrameBuffers, signal: Signal, output: View) -> Result<()> {
        let kernel = self.on.gpu.kernel(&MODULE, "cut_frames")?;
        let arguments: [&dyn Argument; 3] =
            [&signal.raw(frames.items), &(frames.items as u32), &self.per_sample(frames, output)];
        // SAFETY: each view was checked.
        unsafe { kernel.launch(Launch::elementwise(frames.count() * self.fft.size()), &arguments) }
    }

    /// Writes these `samples` of each item.
    pub fn overlap_add(&self, frames: FrameBuffers, signal: Signal, samples: Range<usize>, output: View) -> Result<()> {
        let items = frames.items;
        let count = items * samples.len();
        let kernel = self.on.gpu.kernel(&MODULE, "overlap_add")?;
        let arguments: [&dyn Argument; 5] = [
            &signal.raw(items),
            &(items as u32),
            &(samples.start as u32),
            &(samples.len() as u32),
            &output.floats(count),
        ];
        // SAFETY: each view was checked.
        unsafe { kernel.launch(Launch::elementwise(count), &arguments) }
    }

    fn per_sample(&self, frames: FrameBuffers, view: View) -> Address {
        view.floats(frames.count() * self.fft.size())
    }

    fn per_band(&self, frames: FrameBuffers, view: View) -> Address {
        view.floats(frames.count() * self.recipe.mels as usize)
    }

    pub(super) fn raw(&self, frames: FrameBuffers, part: Part) -> RawFrames {
        let Recipe { window, synthesis, .. } = self.recipe;
        // The pitch source scales its frames when it adds them up again, in a way that depends on their reach.
        let [window, synthesis] = match (&self.source, part) {
            (None, _) => [window, synthesis],
            (Some(source), Part::Start) => [source.reanalysis[0].ptr().0, window],
            (Some(source), Part::Stage) => [source.reanalysis[1].ptr().0, window],
            (Some(source), Part::LastStage) => [source.reanalysis[1].ptr().0, synthesis],
        };
        assert_eq!(frames.pitch.is_some(), self.source.is_some());
        let buffers = [
            self.per_band(frames, frames.mel),
            frames.envelope.floats(frames.count() * self.fft.size() / 2),
            frames.pitch.map_or(0, |pitch| pitch.pitches.holding(frames.count() * PitchBuffers::PITCH_BYTES)),
            frames.pitch.map_or(0, |pitch| self.per_sample(frames, pitch.pulses)),
            frames.lengths.map_or(0, |lengths| lengths.floats(frames.items)),
        ];
        let computed = frames.computed();
        RawFrames(
            Recipe { window, synthesis, ..self.recipe },
            buffers,
            [frames.per_item, computed.start, computed.end].map(|count| count as u32),
        )
    }

    /// # Safety
    /// `more` must match the kernel's parameters after the frames, and cover all the memory that it touches.
    unsafe fn launch(&self, name: &str, frames: FrameBuffers, part: Part, more: &[&dyn Argument]) -> Result<()> {
        let raw = self.raw(frames, part);
        let launch = self.fft.launch(frames.computed().len(), 1);
        // SAFETY: the caller's promise.
        unsafe { self.on.gpu.kernel(&MODULE, name)?.launch(launch, &[&[&raw as &dyn Argument], more].concat()) }
    }

    fn launch_stage(
        &self,
        name: &str,
        stage: StageSpectra,
        columns: View,
        gradient_and_output: [Option<View>; 2],
        signal: Option<Signal>,
    ) -> Result<()> {
        let frames = stage.frames;
        let per_column = |view| self.on.values(view, frames.count() * self.recipe.columns as usize);
        let [gradient, output] = gradient_and_output.map(|view| view.map_or(0, |view| self.per_sample(frames, view)));
        let argument = TapOperands {
            frames: self.raw(frames, stage.part()),
            saved: [
                self.per_sample(frames, stage.relative),
                self.per_band(frames, stage.ratios),
                per_column(stage.taps),
            ],
            columns: per_column(columns),
            gradient,
            signal: signal.unwrap_or(self.signal(frames, stage.relative)).raw(frames.items),
            output,
        };
        let launch = self.fft.launch(frames.computed().len(), 1);
        // SAFETY: each view was checked, and the callers give each kernel those that it uses.
        unsafe { self.on.launch(&STAGE, &format!("{}{name}", self.form), launch, &argument) }
    }
}

fn words<T: Pod>(values: &[T]) -> Vec<u32> {
    bytemuck::pod_collect_to_vec(values)
}

fn by_bin(rows: &[BinRow]) -> Vec<u32> {
    rows.iter().flat_map(|row| [row.bands.map(|band| band as u32), row.weights.map(f32::to_bits)]).flatten().collect()
}

/// The three tables of a `BandMatrix`.
fn by_band(rows: &[BinRow], mels: usize) -> [Vec<u32>; 3] {
    let mut of_bands = vec![Vec::<(usize, [f32; SEGMENT])>::new(); mels];
    for (bin, row) in rows.iter().enumerate() {
        for (band, weight) in row.bands.into_iter().zip(row.weights).filter(|&(_, weight)| weight != 0.0) {
            let segments = &mut of_bands[band];
            if segments.last().is_none_or(|(first, _)| bin >= first + SEGMENT) {
                segments.push(((bin / 4 * 4).min(rows.len() - SEGMENT), [0.0; SEGMENT]));
            }
            let (first, weights) = segments.last_mut().expect("one was just added");
            weights[bin - *first] = weight;
        }
    }
    let segments = || of_bands.iter().flatten();
    let quad = |quad: usize| segments().flat_map(move |(_, weights)| &weights[4 * quad..][..4]);
    let first_segment = |band: usize| of_bands[..band].iter().map(Vec::len).sum::<usize>() as u32;
    [
        segments().map(|(first, _)| *first as u32 / 4).collect(),
        (0..SEGMENT / 4).flat_map(quad).map(|weight| weight.to_bits()).collect(),
        (0..=mels).map(first_segment).collect(),
    ]
}
