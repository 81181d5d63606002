//! Speaking with the pitch source on a GPU. Short clips go through the network together, and a stream keeps its state.

use std::ops::Range;

use anyhow::{Context, Result};
use melwave_core::spectral::constants::{FILTER_FRAMES, MARGIN};
use melwave_core::spectral::pitched::{Margins, lookahead, speak_as_streams};
use melwave_core::spectral::{Plan, first_key};
use melwave_cuda::device::{Gpu, GpuBuffer};
use melwave_cuda::kernels::spectral::{FrameBuffers, Progress, SourceInputs, View};
use melwave_kernels::Precision;

use super::launches::Launches;
use super::workspace::{Purpose, Scratch};
use super::{CudaNetwork, Extent};
use crate::config::MelConfig;
use crate::model::spectral::engine::{GPU_CALL_FRAMES, GPU_SIDE_BY_SIDE};
use crate::model::{Frames, Sink, Speaker};

/// A stream's buffers hold about its first piece, within these bounds. Each frame takes a few hundred kilobytes.
const WINDOW_FRAMES: Range<usize> = 256..1024;

pub struct CudaSpeaker {
    pub(super) network: CudaNetwork,
    key: u32,
    lookahead: usize,
    /// The frames that a pass has not had before, or whole items with their margins.
    pub(super) mel: GpuBuffer<f32>,
    pub(super) lengths: GpuBuffer<u32>,
    samples: GpuBuffer<f32>,
    margins: Margins,
    window: Window,
}

/// The part of a stream that its buffers hold. All counts are frames.
#[derive(Default)]
struct Window {
    capacity: usize,
    /// Its place in the stream, whose margin counts too.
    first: usize,
    filled: usize,
    /// Of the stream's own frames.
    spoken: usize,
}

/// Frames on the host, with the pitch of each.
#[derive(Default)]
struct Gathered {
    mel: Vec<f32>,
    hertz: Vec<f32>,
}

impl Gathered {
    fn take(&mut self, frames: Frames, mels: usize) {
        self.mel.extend_from_slice(frames.mel);
        self.hertz.extend(frames.pitch.unwrap_or_default());
        self.hertz.resize(self.mel.len() / mels, 0.0);
    }
}

impl CudaSpeaker {
    pub fn new(plan: &Plan, weights: &[f32], gpu: &Gpu, precision: Precision, seed: u64) -> Result<Self> {
        let network = CudaNetwork::new(plan, gpu, precision)?.context("the GPU's shared memory cannot hold a frame")?;
        network.weights.load(plan, (&gpu.upload(weights)?).into())?;
        Ok(Self {
            network,
            key: first_key(seed),
            lookahead: lookahead(&plan.config, &plan.recipe),
            mel: gpu.zeros(0)?,
            lengths: gpu.zeros(0)?,
            samples: gpu.zeros(0)?,
            margins: Margins::default(),
            window: Window::default(),
        })
    }

    pub(super) fn recipe(&self) -> &MelConfig {
        &self.network.plan.recipe
    }

    /// Where these of an item's own frames lie in its signal, if that begins at the stream's frame `first`.
    fn samples_of(&self, frames: Range<usize>, first: usize) -> Range<usize> {
        let MelConfig { hop, pad, .. } = *self.recipe();
        let position = |frame: usize| (MARGIN + frame - first) * hop + pad;
        position(frames.start)..position(frames.end)
    }

    /// Gives the network `mel` and `lengths`, and writes the samples of so many `frames` of each item to `output`.
    pub(super) fn launch_items(
        &mut self,
        per_item: usize,
        hertz: Option<&[f32]>,
        frames: usize,
        output: Option<View>,
    ) -> Result<()> {
        let items = self.lengths.len();
        let extent = Extent { recipe: 0, lane: 0, items, per_item, purpose: Purpose::Speaking };
        let samples = self.samples_of(0..frames, 0);
        self.network.prepare(extent)?;
        self.network.keys.assign(&vec![self.key; items])?;
        self.network.hertz.assign(hertz.unwrap_or_default())?;
        if output.is_none() {
            self.samples.set_len(items * samples.len())?;
        }
        let mut launches = self.network.launches(extent);
        launches.frames.lengths = Some((&self.lengths).into());
        self.launch(launches, hertz.is_some(), samples, output.unwrap_or((&self.samples).into()))
    }

    fn launch(&self, launches: Launches, has_hertz: bool, samples: Range<usize>, output: View) -> Result<()> {
        let CudaNetwork { keys, hertz, .. } = &self.network;
        let source = SourceInputs { keys, hertz: has_hertz.then_some(hertz), turns: None };
        let (_, signal) = launches.forward((&self.mel).into(), source, None)?;
        launches.tables.stft.overlap_add(launches.frames, signal, samples, output)
    }

    /// Each has the samples that it has alone.
    fn speak_together(&mut self, clips: &[Frames], first_index: usize, sink: &mut dyn Sink) -> Result<()> {
        let MelConfig { mels, hop, .. } = *self.recipe();
        let lengths: Vec<usize> = clips.iter().map(|clip| clip.mel.len() / mels).collect();
        let longest = lengths.iter().copied().fold(0, usize::max);
        let per_item = longest + 2 * MARGIN;
        let mut all = Gathered::default();
        for (index, &clip) in clips.iter().enumerate() {
            let mut margins = Margins::default();
            margins.pass(clip, mels, |frames| all.take(frames, mels));
            let end = (index + 1) * per_item;
            while all.hertz.len() < end {
                margins.repeat(|frames| all.take(frames, mels));
            }
            all.mel.truncate(end * mels);
            all.hertz.truncate(end);
        }
        self.mel.assign(&all.mel)?;
        self.lengths.assign(&Vec::from_iter(lengths.iter().map(|length| (length + 2 * MARGIN) as u32)))?;
        let has_hertz = clips.iter().any(|clip| clip.pitch.is_some());
        self.launch_items(per_item, has_hertz.then_some(&all.hertz), longest, None)?;
        self.samples.download(0..self.samples.len())?.wait_in_place(|samples| {
            for (index, (own, length)) in samples.chunks_mut(longest * hop).zip(lengths).enumerate() {
                sink.write(first_index + index, &mut own[..length * hop])?;
                sink.advance(length)?;
            }
            Ok(())
        })
    }

    /// The most frames at the end of the window that later ones still read.
    fn history(&self) -> usize {
        self.lookahead + self.recipe().n_fft.div_ceil(self.recipe().hop).max(FILTER_FRAMES)
    }

    fn extent_of_stream(per_item: usize) -> Extent {
        Extent { recipe: 0, lane: 0, items: 1, per_item, purpose: Purpose::Streaming }
    }

    fn begin_stream(&mut self, first_frames: usize) -> Result<()> {
        let capacity =
            (first_frames + 2 * MARGIN).clamp(WINDOW_FRAMES.start, WINDOW_FRAMES.end).max(3 * self.history());
        self.window = Window { capacity, ..Window::default() };
        self.network.prepare(Self::extent_of_stream(capacity))?;
        self.network.hertz.set_len(capacity)?;
        self.network.keys.assign(&[self.key])
    }

    /// Makes room in a full window.
    fn slide(&mut self) -> Result<()> {
        let capacity = self.window.capacity;
        let kept = capacity - self.history()..capacity;
        let network = &mut self.network;
        for (name, _) in network.sizes(&network.tables[0], capacity, Purpose::Streaming).saved {
            network.lanes[0].move_to_start(name, capacity, &kept)?;
        }
        network.scratch.move_to_start(Scratch::Salience, capacity, &kept)?;
        network.hertz.move_to_start(kept.clone())?;
        self.window.first += kept.start;
        self.window.filled = kept.len();
        network.keys.assign(&[self.key.wrapping_add(self.window.first as u32)])
    }

    /// Computes what these next frames allow, for which the window has room, and returns the samples that are ready.
    fn advance(&mut self, mel: &[f32], hertz: &[f32], goes_on: bool) -> Result<Vec<f32>> {
        let Window { first, filled: known, spoken, .. } = self.window;
        let filled = known + hertz.len();
        let ready = (first + filled).saturating_sub(MARGIN + if goes_on { self.lookahead } else { MARGIN }).max(spoken);
        let samples = self.samples_of(spoken..ready, first);
        self.mel.assign(mel)?;
        self.network.hertz.write(known, hertz)?;
        self.samples.set_len(samples.len())?;
        let mut launches = self.network.launches(Self::extent_of_stream(filled));
        launches.frames = FrameBuffers { progress: Progress { known, goes_on, lag: 0 }, ..launches.frames };
        self.launch(launches, true, samples, (&self.samples).into())?;
        self.window.filled = filled;
        self.window.spoken = ready;
        self.samples.download(0..self.samples.len())?.wait()
    }
}

impl Speaker for CudaSpeaker {
    fn speak(&mut self, clips: &[Frames], sink: &mut dyn Sink) -> Result<()> {
        // An error may have ended a clip before.
        self.margins.received = 0;
        let recipe = self.recipe().clone();
        let mut done = 0;
        while done < clips.len() {
            let count = fitting(clips[done..].iter().map(|clip| clip.mel.len() / recipe.mels), GPU_CALL_FRAMES);
            match count {
                0 => speak_as_streams(&recipe, self, &clips[done..=done], GPU_CALL_FRAMES, &mut Numbered(sink, done))?,
                _ => self.speak_together(&clips[done..][..count], done, sink)?,
            }
            done += count.max(1);
        }
        Ok(())
    }

    fn push(&mut self, frames: Frames, is_last: bool) -> Result<Vec<f32>> {
        let mels = self.recipe().mels;
        let mut new = Gathered::default();
        if !frames.mel.is_empty() {
            if self.margins.received == 0 {
                self.begin_stream(frames.mel.len() / mels)?;
            }
            self.margins.pass(frames, mels, |frames| new.take(frames, mels));
        }
        if is_last && std::mem::take(&mut self.margins.received) > 0 {
            self.margins.repeat(|frames| new.take(frames, mels));
        }
        let mut samples = Vec::new();
        let mut done = 0;
        while done < new.hertz.len() {
            if self.window.filled == self.window.capacity {
                self.slide()?;
            }
            let end = new.hertz.len().min(done + self.window.capacity - self.window.filled);
            let goes_on = !is_last || end < new.hertz.len();
            samples.extend(self.advance(&new.mel[done * mels..end * mels], &new.hertz[done..end], goes_on)?);
            done = end;
        }
        Ok(samples)
    }

    fn lookahead(&self) -> usize {
        self.lookahead
    }

    fn side_by_side(&self) -> usize {
        GPU_SIDE_BY_SIDE
    }
}

/// How many clips of these `lengths` fit one call of at most so many frames, when all are padded to the longest.
pub(super) fn fitting(lengths: impl Iterator<Item = usize>, most: usize) -> usize {
    let longest = lengths.scan(0, |longest, length| {
        *longest = length.max(*longest);
        Some(*longest + 2 * MARGIN)
    });
    longest.enumerate().take_while(|(index, per_item)| (index + 1) * per_item <= most).count()
}

/// Gives one clip its number among all.
struct Numbered<'a>(&'a mut dyn Sink, usize);

impl Sink for Numbered<'_> {
    fn write(&mut self, _clip: usize, samples: &mut [f32]) -> Result<()> {
        self.0.write(self.1, samples)
    }

    fn advance(&mut self, frames: usize) -> Result<()> {
        self.0.advance(frames)
    }
}

#[cfg(test)]
mod tests {
    use melwave_core::speaker::Guarded;
    use melwave_core::spectral::SpectralConfig;
    use melwave_core::testing::{recipe, voiced_mel, weights};
    use melwave_cuda::device::{LentMemory, LentStream};
    use melwave_kernels::random::Random;

    use super::*;
    use crate::mel_array::transposed;
    use crate::model::{BatchSpeaker, DeviceBatch};

    fn speaker(recipe: &MelConfig, gpu: &Gpu, precision: Precision) -> Result<CudaSpeaker> {
        let config =
            SpectralConfig { neighbours: true, unvoiced: 0.3, refine: 0.1, ..SpectralConfig::pitched(1, 2, 2, 5) };
        let plan = Plan::whole(config, recipe);
        CudaSpeaker::new(&plan, &weights(&plan.layout, 0), gpu, precision, 3)
    }

    fn spoken(speaker: &mut dyn Speaker, clips: &[Frames]) -> Result<Vec<Vec<f32>>> {
        let mut samples = vec![Vec::new(); clips.len()];
        speaker.speak(clips, &mut samples).map(|()| samples)
    }

    /// The longest clip makes the window slide.
    #[test]
    fn a_stream_has_the_bits_of_the_whole_clip_however_it_is_cut() -> Result<()> {
        let gpu = Gpu::open(0)?;
        for (recipe, precision, frames, longest) in [
            (recipe(64, 32), Precision::F32, 270, 90),
            (MelConfig { pad: 0, ..recipe(208, 37) }, Precision::Bf16, 9, 2),
            (recipe(64, 32), Precision::F32, 1, 1),
        ] {
            let mut speaker = speaker(&recipe, &gpu, precision)?;
            let mel = voiced_mel(&recipe, frames, 1);
            let hertz: Vec<f32> = (0..frames).map(|frame| if frame % 7 < 2 { 150.0 } else { 0.0 }).collect();
            let expected = spoken(&mut speaker, &[Frames { mel: &mel, pitch: Some(&hertz) }])?.remove(0);
            assert!(expected.len() == frames * recipe.hop && expected.iter().any(|&sample| sample != 0.0));
            let mut random = Random::new("pieces", &[]);
            let mut samples = Vec::new();
            let mut pushed = 0;
            while pushed < frames {
                let end = frames.min(pushed + random.below(longest + 1));
                let piece =
                    Frames { mel: &mel[pushed * recipe.mels..end * recipe.mels], pitch: Some(&hertz[pushed..end]) };
                samples.extend(speaker.push(piece, false)?);
                pushed = end;
                assert_eq!(samples.len() / recipe.hop, pushed.saturating_sub(speaker.lookahead()));
            }
            samples.extend(speaker.push(Frames::default(), true)?);
            assert!(samples == expected, "{frames} frames of {}", recipe.n_fft);
        }
        Ok(())
    }

    #[test]
    #[expect(unsafe_code, reason = "it lends memory as another program does")]
    fn an_item_of_a_batch_has_the_bits_that_it_has_alone_on_the_host_and_on_the_device() -> Result<()> {
        const FRAMES: usize = 12;
        let gpu = Gpu::open(0)?;
        let recipe = recipe(128, 32);
        let lengths = [5, FRAMES, 0, 1, 9];
        let mut mels: Vec<Vec<f32>> = (0..5).map(|seed| voiced_mel(&recipe, FRAMES, seed)).collect();
        mels[1][3 * recipe.mels..6 * recipe.mels].fill(0.0);
        let f0: Vec<f32> = (0..5 * FRAMES).map(|at| (at % 3 * 100) as f32).collect();
        let clip = |item: usize| Frames {
            mel: &mels[item][..lengths[item] * recipe.mels],
            pitch: Some(&f0[item * FRAMES..][..lengths[item]]),
        };
        let mut guarded = Guarded::new(Box::new(speaker(&recipe, &gpu, Precision::Bf16)?), &recipe);
        let mut expected = vec![0.0; lengths.len() * FRAMES * recipe.hop];
        let items = [0, 1, 3, 4];
        for (item, together) in items.into_iter().zip(spoken(&mut guarded, &items.map(clip))?) {
            assert!(spoken(&mut guarded, &[clip(item)])?[0] == together, "item {item}");
            expected[item * FRAMES * recipe.hop..][..together.len()].copy_from_slice(&together);
        }

        let lent = gpu.upload(&Vec::from_iter(mels.iter().flat_map(|mel| transposed(mel, recipe.mels))))?;
        let output = gpu.upload(&vec![f32::NAN; expected.len()])?;
        // SAFETY: both buffers outlive the download below, and 0 is the default stream.
        let ([mels, samples], stream) =
            unsafe { ([&lent, &output].map(|own| LentMemory::new(own.ptr().0, own.len())), LentStream::new(0)) };
        let batch = DeviceBatch { mels, frames: FRAMES, lengths: &lengths, f0: Some(&f0), samples, stream };
        BatchSpeaker::new(speaker(&recipe, &gpu, Precision::Bf16)?)?.speak(batch, &|_| Ok(()))??;
        assert!(output.download(0..output.len())?.wait()? == expected);
        Ok(())
    }
}
