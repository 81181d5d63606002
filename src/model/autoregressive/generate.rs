//! From mels to samples on a stepper: clips side by side, long ones folded.

use std::time::{Duration, Instant};

use anyhow::Result;
use rayon::prelude::*;

use super::fold::{Piece, fold};
use super::join::{Joiner, MARGIN_SECONDS};
use crate::architecture::CONTEXT;
use crate::device::machine::free_host_bytes;
use crate::error::failure;
use crate::features::MuLaw;
use crate::model::{Backlog, Chunk, Frames, Model, Sampling, Sink, Speaker, Spec, Stepper};
use melwave_kernels::random::Random;

/// A piece starts this early, so that the voice has built up from silence when its own samples begin.
const WARM_UP_SECONDS: f64 = 0.045;
/// Unless streams are asked for, a clip is only cut until its pieces are shorter than this. Finer ones sound worse.
const PIECE_SECONDS: f64 = 1.5;
/// What each stream generates in one call of the stepper.
const CHUNK_SAMPLES: usize = 4096;
/// The temperature that stands for 0, which always takes the likeliest class.
const COLDEST: f32 = 1e-4;
/// With no weight this large, no prediction can overflow. Trained ones stay below 100.
const LARGEST_WEIGHT: f32 = 6e4;
/// Less memory than this is not worth asking the system about.
const FEW_BYTES: usize = 1 << 26;
/// A benchmark lasts this long, in calls of about the second length, so that slow kernels end in time too.
const TIMED: [Duration; 2] = [Duration::from_millis(1500), Duration::from_millis(300)];

/// The speaker of an autoregressive model.
pub struct Generator {
    /// Its `synth` section says how samples are drawn.
    spec: Spec,
    stepper: Box<dyn Stepper>,
    /// The host memory that the stepper needs for each stream.
    stream_bytes: usize,
    sampling: Sampling,
    /// Of the stream that is being pushed.
    backlog: Backlog,
    last_sample: f32,
}

/// One stream's place in its clip.
struct Stream<'a> {
    /// From the clip's frame `first` on.
    mel: &'a [f32],
    first: usize,
    frame: usize,
    last_sample: f32,
}

impl Speaker for Generator {
    /// Without a count of streams, it takes as many as keep the device busy, if there is enough to say.
    fn speak(&mut self, clips: &[Frames], sink: &mut dyn Sink) -> Result<()> {
        let mels = &Vec::from_iter(clips.iter().map(|clip| clip.mel));
        let piece = self.spec.mel.frames_in(PIECE_SECONDS) * self.spec.mel.mels;
        let pieces: usize = mels.iter().map(|mel| mel.len().div_ceil(piece)).sum();
        match self.sampling.streams.unwrap_or_else(|| self.stepper.preferred_streams().min(pieces)) {
            ..=1 => mels.iter().enumerate().try_for_each(|(clip, mel)| self.unbroken(clip, mel, sink)),
            streams => {
                let mut joiner = Joiner::new(self.spec.mel.rate);
                let rounds = fold(mels, &self.spec.mel, streams);
                rounds.iter().try_for_each(|pieces| self.round(mels, pieces, &mut joiner, sink))
            }
        }
    }

    fn push(&mut self, Frames { mel, .. }: Frames, is_last: bool) -> Result<Vec<f32>> {
        let mels = self.spec.mel.mels;
        let mut backlog = std::mem::take(&mut self.backlog);
        let mut samples = Vec::new();
        backlog.mel.extend_from_slice(mel);
        let ready = backlog.end(mels).saturating_sub(if is_last { 0 } else { self.lookahead() });
        if backlog.done == 0 && ready > 0 {
            self.start([(mel, 0)])?;
            self.last_sample = 0.0;
        }
        let mut stream =
            [Stream { mel: &backlog.mel, first: backlog.first, frame: backlog.done, last_sample: self.last_sample }];
        for frames in self.chunks(ready - backlog.done) {
            samples.extend(self.advance(&mut stream, frames)?);
        }
        if !is_last {
            (self.last_sample, backlog.done) = (stream[0].last_sample, ready);
            backlog.trim(CONTEXT, mels);
            self.backlog = backlog;
        }
        Ok(samples)
    }

    fn lookahead(&self) -> usize {
        CONTEXT + 1
    }
}

impl Generator {
    pub fn new(model: &Model, stepper: Box<dyn Stepper>, stream_bytes: usize, sampling: Sampling) -> Result<Self> {
        // A sampled class does not show that its logits were NaN, so the cause is ruled out beforehand.
        let factors = model.weights.iter().copied().chain(model.spec.mel_std.iter().map(|std| std.recip()));
        if let Some(weight) = factors.into_iter().find(|weight| weight.abs() > LARGEST_WEIGHT) {
            let cause = format!("the model has a weight of {weight:.1e}, so its predictions would overflow");
            return Err(failure(cause, "its training diverged; use an earlier checkpoint"));
        }
        let spec = model.spec.clone();
        let backlog = Backlog::default();
        Ok(Self { spec, stepper, stream_bytes, sampling, backlog, last_sample: 0.0 })
    }

    /// Over so many independent streams: the median over calls.
    pub fn samples_per_second(&mut self, streams: usize) -> Result<f64> {
        let mut random = Random::new("bench", &[]);
        let mel: Vec<f32> = (0..4096 * self.spec.mel.mels).map(|_| random.normal()).collect();
        let mut running = self.start((0..streams).map(|stream| (mel.as_slice(), stream)))?;
        let began = Instant::now();
        let mut frames = 1;
        let mut rates = Vec::new();
        while began.elapsed() < TIMED[0] {
            let call = Instant::now();
            let samples = self.advance(&mut running, frames)?.len();
            rates.push(samples as f64 / call.elapsed().as_secs_f64());
            frames =
                ((frames as f64 * TIMED[1].div_duration_f64(call.elapsed())) as usize).clamp(1, self.chunk_frames());
        }
        // The first call warms up, unless it was slow enough to be the only one.
        let mut rates = rates.split_off(usize::from(rates.len() > 1));
        rates.sort_by(f64::total_cmp);
        Ok(rates[rates.len() / 2])
    }

    fn unbroken(&mut self, clip: usize, mel: &[f32], sink: &mut dyn Sink) -> Result<()> {
        let mut stream = self.start([(mel, 0)])?;
        for frames in self.chunks(mel.len() / self.spec.mel.mels) {
            sink.write(clip, &mut self.advance(&mut stream, frames)?)?;
            sink.advance(frames)?;
        }
        Ok(())
    }

    fn round(&mut self, mels: &[&[f32]], pieces: &[Piece], joiner: &mut Joiner, sink: &mut dyn Sink) -> Result<()> {
        let config = self.spec.mel.clone();
        let hop = self.spec.mel.hop;
        let lead = |piece: &Piece| piece.frames.start.min(config.frames_in(WARM_UP_SECONDS));
        let longest = pieces.iter().map(|piece| lead(piece) + piece.frames.len()).max().unwrap_or(0);
        let total = longest + config.frames_in(MARGIN_SECONDS);
        let own_frames: usize = pieces.iter().map(|piece| piece.frames.len()).sum();

        let mut streams =
            self.start(pieces.iter().map(|piece| (mels[piece.clip], piece.frames.start - lead(piece))))?;
        let mut made = vec![0.0; pieces.len() * total * hop];
        let mut done = 0;
        for frames in self.chunks(total) {
            let samples = self.advance(&mut streams, frames)?;
            for (made, new) in made.chunks_mut(total * hop).zip(samples.chunks(frames * hop)) {
                made[done * hop..][..new.len()].copy_from_slice(new);
            }
            sink.advance(own_frames * (done + frames) / total - own_frames * done / total)?;
            done += frames;
        }
        for (piece, made) in pieces.iter().zip(made.chunks_mut(total * hop)) {
            sink.write(piece.clip, joiner.join(made, lead(piece) * hop, piece.frames.len() * hop))?;
        }
        Ok(())
    }

    /// How many frames one call of [`Self::advance`] should ask for.
    fn chunk_frames(&self) -> usize {
        CHUNK_SAMPLES.div_ceil(self.spec.mel.hop)
    }

    fn chunks(&self, frames: usize) -> impl Iterator<Item = usize> + use<> {
        let most = self.chunk_frames();
        (0..frames).step_by(most).map(move |first| most.min(frames - first))
    }

    /// Starts a stream from silence for each mel and first frame.
    fn start<'m>(&mut self, places: impl IntoIterator<Item = (&'m [f32], usize)>) -> Result<Vec<Stream<'m>>> {
        let streams: Vec<_> =
            places.into_iter().map(|(mel, frame)| Stream { mel, first: 0, frame, last_sample: 0.0 }).collect();
        let needed = streams.len() * self.stream_bytes;
        if let Some(free) = (needed > FEW_BYTES).then(free_host_bytes).flatten().filter(|&free| free < needed as u64) {
            let [needed, free] = [needed as f64, free as f64].map(|bytes| bytes / f64::from(1 << 30));
            let cause = format!("{} streams need {needed:.1} GiB of memory, and {free:.1} GiB are free", streams.len());
            return Err(failure(cause, "lower --streams"));
        }
        self.stepper.reset(streams.len())?;
        Ok(streams)
    }

    /// The next samples, `[streams, frames × hop]`. Past the end of a mel, its last column repeats.
    fn advance(&mut self, streams: &mut [Stream], frames: usize) -> Result<Vec<f32>> {
        let hop = self.spec.mel.hop;
        let mels = self.spec.mel.mels;
        let synth = self.spec.synth;
        let mut mel = Vec::new();
        let mut draws = vec![0.0; streams.len() * frames * hop];
        let seed = self.sampling.seed;
        for stream in streams.iter() {
            for column in stream.frame..=stream.frame + frames + 2 * CONTEXT {
                let column = (column.saturating_sub(CONTEXT) - stream.first).min(stream.mel.len() / mels - 1);
                mel.extend_from_slice(&stream.mel[column * mels..][..mels]);
            }
        }
        // Pieces that overlap get the same draws there, which pulls their waveforms together.
        streams.par_iter().zip(draws.par_chunks_mut(frames * hop)).for_each(|(stream, draws)| {
            for (frame, draws) in (stream.frame as u64..).zip(draws.chunks_mut(hop)) {
                let mut random = Random::new("sample", &[seed, frame]);
                draws.fill_with(|| random.unit());
            }
        });
        let temperature = (synth.temperature as f32).max(COLDEST);
        let tail_cut = synth.tail_cut as f32;
        let chunk = Chunk { frames, mel: &mel, draws: &draws, temperature, tail_cut, forced: None };
        let classes = self.stepper.generate(chunk, None)?;

        let mu_law = MuLaw::new(&self.spec.audio);
        let mut samples = draws;
        let parts = classes.par_chunks(frames * hop).zip(samples.par_chunks_mut(frames * hop));
        streams.par_iter_mut().zip(parts).for_each(|(stream, (classes, samples))| {
            mu_law.decode(&mut stream.last_sample, classes, samples);
            stream.frame += frames;
        });
        Ok(samples)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::testing;

    const HOP: usize = 64;

    /// Makes each sample from its frame's mel column and its draw, so that all streams agree wherever they overlap.
    struct Echo;

    impl Stepper for Echo {
        fn preferred_streams(&self) -> usize {
            4
        }

        fn reset(&mut self, _streams: usize) -> Result<()> {
            Ok(())
        }

        fn generate(&mut self, chunk: Chunk, _logits: Option<&mut Vec<f32>>) -> Result<Vec<u32>> {
            let streams = chunk.mel.chunks(chunk.frames + 1 + 2 * CONTEXT);
            let columns = streams.flat_map(|own| &own[CONTEXT..][..chunk.frames]);
            let frames = columns.zip(chunk.draws.chunks(HOP));
            Ok(frames
                .flat_map(|(column, draws)| draws.iter().map(move |draw| (column + 128.0 * draw) as u32))
                .collect())
        }
    }

    fn echo(streams: Option<usize>, seed: u64) -> Generator {
        let model = Model::initial(testing::wavenet(1, 1, 1, 1, 1).with_hop(HOP).with_mels(1), 0);
        Generator::new(&model, Box::new(Echo), 0, Sampling { seed, streams }).unwrap()
    }

    struct Counted(Vec<Vec<f32>>, usize);

    impl Sink for Counted {
        fn write(&mut self, clip: usize, samples: &mut [f32]) -> Result<()> {
            self.0[clip].extend_from_slice(samples);
            Ok(())
        }

        fn advance(&mut self, frames: usize) -> Result<()> {
            self.1 += frames;
            Ok(())
        }
    }

    fn spoken(mels: &[&[f32]], streams: Option<usize>, seed: u64) -> Vec<Vec<f32>> {
        let mut sink = Counted(vec![Vec::new(); mels.len()], 0);
        echo(streams, seed).speak(&mels.iter().map(|mel| Frames::from(*mel)).collect::<Vec<_>>(), &mut sink).unwrap();
        assert_eq!(sink.1, mels.concat().len());
        sink.0
    }

    #[test]
    fn folded_clips_keep_every_sample_in_its_place() {
        let ramp: Vec<f32> = (0..900).map(|frame| 60.0 + (frame % 9) as f32).collect();
        let mels = [&ramp[..1], &ramp[..], &ramp[3..400]];
        let unbroken = spoken(&mels, Some(1), 0);
        assert!(unbroken.iter().zip(mels).all(|(clip, mel)| clip.len() == mel.len() * HOP));
        for streams in [None, Some(2), Some(7), Some(500)] {
            for (folded, unbroken) in spoken(&mels, streams, 0).iter().zip(&unbroken) {
                assert!(testing::relative_error(folded, unbroken) < 1e-5, "{streams:?} streams");
            }
        }
        assert_ne!(spoken(&mels, Some(1), 1), unbroken);
    }
}
