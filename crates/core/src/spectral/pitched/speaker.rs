//! Speaking with kept state: each frame is computed once, and a whole clip is a stream of long pieces.

use std::sync::Arc;

use anyhow::Result;
use melwave_kernels::channel_major::Operands;
use melwave_kernels::{Floats, Pool};

use super::cpu::fourier::overlap_add;
use super::cpu::layers::{Layers, Packing};
use super::cpu::tables::{Scratch, Tables};
use super::cpu::{Forward, RUN_FRAMES, Sequence};
use super::{PitchedTransform, lookahead};
use crate::mel::MelConfig;
use crate::speaker::{Frames, Sink, Speaker};
use crate::spectral::constants::MARGIN;
use crate::spectral::{Plan, first_key};

/// One pass has so many jobs for each thread. With more, its rows leave the cache, and a short clip waits for their pages.
const JOBS_PER_THREAD: usize = 2;
/// A clip is handed on after so many frames.
const PIECE_FRAMES: usize = 512;
/// With fewer frames times weights, other threads take longer to wake than they save.
const WORTH_SHARING: usize = 1 << 20;

/// A whole model under one recipe, packed once for any number of streams and threads.
pub struct PitchedWeights {
    recipe: MelConfig,
    tables: Tables,
    layers: Layers,
    first_tokens: Floats,
    parameters: usize,
    lookahead: usize,
}

impl PitchedWeights {
    pub fn new(
        plan: &Plan,
        recipe: &MelConfig,
        flat: &[f32],
        operands: Operands,
        packing: Packing,
        pool: &Pool,
    ) -> Self {
        let tables = Tables::new(PitchedTransform::new(&plan.config, recipe), &plan.config, operands);
        let mut layers = Layers::new(plan, operands);
        let octaves = tables.recipe.octaves.len();
        pool.run(&mut Scratch::for_pool(pool, operands), |threads| {
            layers.load(threads, operands, flat, octaves, packing)
        });
        let mut first_tokens = Floats::default();
        layers.first_tokens(&tables, &mut first_tokens);
        let lookahead = lookahead(&plan.config, recipe);
        Self { recipe: recipe.clone(), tables, layers, first_tokens, parameters: flat.len(), lookahead }
    }
}

/// The state of one stream.
pub struct PitchedSpeaker {
    weights: Arc<PitchedWeights>,
    pool: Pool,
    scratch: Vec<Scratch>,
    key: u32,
    stream: Stream,
}

#[derive(Default)]
struct Stream {
    margins: Margins,
    sequence: Sequence,
    /// In frames.
    spoken: usize,
}

/// Puts a margin of repeated frames at each end of a stream.
#[derive(Default)]
pub struct Margins {
    /// The stream's own frames so far.
    pub received: usize,
    last_mel: Vec<f32>,
    last_pitch: f32,
}

impl Margins {
    /// Hands on at least one frame.
    pub fn pass(&mut self, frames: Frames, mels: usize, mut take: impl FnMut(Frames)) {
        let count = frames.mel.len() / mels;
        if self.received == 0 {
            self.remember(frames, 0, mels);
            self.repeat(&mut take);
        }
        take(frames);
        self.received += count;
        self.remember(frames, count - 1, mels);
    }

    fn remember(&mut self, frames: Frames, frame: usize, mels: usize) {
        frames.mel[frame * mels..][..mels].clone_into(&mut self.last_mel);
        self.last_pitch = frames.pitch.map_or(0.0, |pitch| pitch[frame]);
    }

    /// Hands on a margin of the last frame.
    pub fn repeat(&self, mut take: impl FnMut(Frames)) {
        take(Frames { mel: &self.last_mel.repeat(MARGIN), pitch: Some(&[self.last_pitch; MARGIN]) });
    }
}

/// Speaks each clip as a stream of pieces of so many frames.
pub fn speak_as_streams(
    recipe: &MelConfig,
    speaker: &mut dyn Speaker,
    clips: &[Frames],
    piece_frames: usize,
    sink: &mut dyn Sink,
) -> Result<()> {
    for (index, clip) in clips.iter().enumerate() {
        let mut pieces = clip.pieces(piece_frames, recipe.mels).peekable();
        while let Some(piece) = pieces.next() {
            let mut samples = speaker.push(piece, pieces.peek().is_none())?;
            if !samples.is_empty() {
                sink.write(index, &mut samples)?;
            }
            sink.advance(samples.len() / recipe.hop)?;
        }
    }
    Ok(())
}

impl PitchedSpeaker {
    pub fn new(weights: Arc<PitchedWeights>, pool: Pool, seed: u64) -> Self {
        let scratch = Scratch::for_pool(&pool, weights.tables.operands);
        Self { weights, pool, scratch, key: first_key(seed), stream: Stream::default() }
    }
}

impl Stream {
    /// Adds the samples of the frames before `end` to `samples`.
    fn speak(&mut self, weights: &PitchedWeights, end: usize, samples: &mut Vec<f32>) {
        let MelConfig { n_fft, hop, pad, .. } = weights.recipe;
        let position = |frame: usize| (MARGIN + frame) * hop + pad;
        let done = samples.len();
        samples.resize(done + end.saturating_sub(self.spoken) * hop, 0.0);
        overlap_add(&weights.tables, self.sequence.output_frames(), position(self.spoken), &mut samples[done..]);
        self.spoken = self.spoken.max(end);
        self.sequence.forget(&weights.tables, position(self.spoken).saturating_sub(n_fft) / hop);
    }
}

impl Speaker for PitchedSpeaker {
    fn speak(&mut self, clips: &[Frames], sink: &mut dyn Sink) -> Result<()> {
        // An error may have ended a clip before.
        self.stream.margins.received = 0;
        speak_as_streams(&self.weights.clone().recipe, self, clips, PIECE_FRAMES, sink)
    }

    fn push(&mut self, frames: Frames, is_last: bool) -> Result<Vec<f32>> {
        let Self { weights, stream, .. } = self;
        let PitchedWeights { recipe, tables, layers, first_tokens, .. } = &**weights;
        if stream.margins.received == 0 {
            stream.sequence.restart(tables, layers, self.key, false);
            stream.spoken = 0;
        }
        let count = frames.mel.len() / recipe.mels + if is_last { weights.lookahead } else { 0 };
        let pool = if count * weights.parameters < WORTH_SHARING { &Pool::default() } else { &self.pool };
        let mut samples = Vec::with_capacity(count * recipe.hop);
        pool.run(&mut self.scratch[..pool.threads()], |threads| {
            let piece_frames = JOBS_PER_THREAD * RUN_FRAMES * threads.count();
            let mut advance = |stream: &mut Stream, waits_for: usize| {
                let sequences = std::slice::from_mut(&mut stream.sequence);
                Forward { threads, tables, layers, first_tokens, sequences }.run();
                stream.speak(weights, stream.margins.received.saturating_sub(waits_for), &mut samples);
            };
            for piece in frames.pieces(piece_frames, recipe.mels) {
                stream.margins.pass(piece, recipe.mels, |frames| stream.sequence.receive(tables, frames));
                advance(stream, weights.lookahead);
            }
            if is_last && stream.margins.received > 0 {
                stream.margins.repeat(|frames| stream.sequence.receive(tables, frames));
                stream.sequence.complete();
                advance(stream, 0);
                stream.margins.received = 0;
            }
        });
        Ok(samples)
    }

    fn lookahead(&self) -> usize {
        self.weights.lookahead
    }
}

#[cfg(test)]
mod tests {
    use melwave_kernels::random::Random;
    use melwave_kernels::row_major::integers_are_fastest;
    use melwave_kernels::{Isa, Precision};

    use super::*;
    use crate::spectral::SpectralConfig;
    use crate::testing::{recipe, relative_error, unpadded_mel, voiced_mel, weights};

    const PLAIN: SpectralConfig = SpectralConfig::pitched(2, 2, 2, 5);
    /// So loose that each key acts on some frames of a voiced sound.
    const FURTHER: SpectralConfig = SpectralConfig { rounds: 0, neighbours: true, unvoiced: 0.3, refine: 0.1, ..PLAIN };

    fn open(config: SpectralConfig, recipe: &MelConfig, operands: Operands, packing: Packing) -> PitchedSpeaker {
        let plan = Plan::whole(config, recipe);
        let pool = Pool::default();
        let packed = PitchedWeights::new(&plan, recipe, &weights(&plan.layout, 0), operands, packing, &pool);
        PitchedSpeaker::new(packed.into(), pool, 3)
    }

    fn speaker(config: SpectralConfig, recipe: &MelConfig, isa: Isa) -> PitchedSpeaker {
        open(config, recipe, Operands { isa, precision: Precision::F32 }, Packing::Forward)
    }

    /// On the instruction set that is meant for them, if this processor has it.
    fn with_integers(config: SpectralConfig, recipe: &MelConfig) -> PitchedSpeaker {
        let isa = Isa::available().into_iter().find(|&isa| integers_are_fastest(isa)).unwrap_or_else(Isa::best);
        open(config, recipe, Operands { isa, precision: Precision::F32 }, Packing::Integers)
    }

    fn whole(speaker: &mut PitchedSpeaker, frames: Frames) -> Vec<f32> {
        let mut clips = vec![Vec::new()];
        speaker.speak(&[frames], &mut clips).unwrap();
        clips.remove(0)
    }

    fn odd_recipes() -> [MelConfig; 4] {
        [
            recipe(256, 64),
            MelConfig { pad: 0, win: 300, ..recipe(400, 100) },
            MelConfig { pad: 208, power: 2, ..recipe(208, 37) },
            recipe(128, 64),
        ]
    }

    #[test]
    fn a_stream_has_the_bits_of_the_whole_clip_however_it_is_cut() -> Result<()> {
        let bf16 = Operands { isa: Isa::best(), precision: Precision::Bf16 };
        for (case, recipe) in odd_recipes().iter().cycle().take(6).enumerate() {
            let config = [PLAIN, FURTHER][case % 2];
            let mut speaker = match case % 3 {
                0 => speaker(config, recipe, Isa::best()),
                1 => open(config, recipe, bf16, Packing::Forward),
                _ => with_integers(config, recipe),
            };
            for frames in [1, 3, 90] {
                let mel = voiced_mel(recipe, frames, 1);
                let expected = whole(&mut speaker, mel[..].into());
                assert!(expected.len() == frames * recipe.hop && expected.iter().any(|&sample| sample != 0.0));
                for longest in [1, 3, 40] {
                    let mut random = Random::new("pieces", &[]);
                    let mut samples = Vec::new();
                    let mut pushed = 0;
                    while pushed < frames {
                        let end = frames.min(pushed + random.below(longest + 1));
                        samples.extend(speaker.push(mel[pushed * recipe.mels..end * recipe.mels].into(), false)?);
                        pushed = end;
                        assert_eq!(samples.len() / recipe.hop, pushed.saturating_sub(speaker.lookahead()));
                    }
                    samples.extend(speaker.push(Frames::default(), true)?);
                    assert!(samples == expected, "{frames} frames of {} in pieces up to {longest}", recipe.n_fft);
                }
            }
        }
        assert_eq!(lookahead(&PLAIN, &recipe(256, 64)), PLAIN.stages + 4);
        Ok(())
    }

    #[test]
    fn instruction_sets_and_integer_products_agree_on_a_given_pitch() {
        for (recipe, config) in odd_recipes().into_iter().zip([FURTHER, PLAIN].into_iter().cycle()) {
            let mel = voiced_mel(&recipe, 20, 2);
            let frames = Frames { mel: &mel, pitch: Some(&[210.0; 20]) };
            let expected = whole(&mut speaker(config, &recipe, Isa::best()), frames);
            for isa in Isa::available() {
                assert!(relative_error(&whole(&mut speaker(config, &recipe, isa), frames), &expected) < 1e-3);
            }
            let error = relative_error(&whole(&mut with_integers(config, &recipe), frames), &expected);
            assert!(error < 1e-3, "{error}");
        }
    }

    fn vowel_mel(recipe: &MelConfig, hertz: f32, harmonics: u8, size: fn(f32) -> f32) -> Vec<f32> {
        let sample = |at: usize| -> f32 {
            let angle = std::f32::consts::TAU * hertz * at as f32 / recipe.rate as f32;
            (1..=harmonics).map(f32::from).map(|harmonic| size(harmonic) * (angle * harmonic).sin()).sum()
        };
        unpadded_mel(recipe, &Vec::from_iter((0..4096).map(sample)))
    }

    #[test]
    fn the_pitch_of_a_vowel_is_found_unless_one_is_given() -> Result<()> {
        let recipe = MelConfig::default();
        // The sieve alone is far off on the last, which is a lone partial.
        for (config, hertz, harmonics) in
            [(PLAIN, 110.0, 15), (FURTHER, 187.0, 15), (PLAIN, 440.0, 15), (FURTHER, 90.0, 1)]
        {
            let mut speaker = speaker(config, &recipe, Isa::best());
            let mel = vowel_mel(&recipe, hertz, harmonics, |harmonic| 0.1 / harmonic);
            for (given, expected) in [(0.0, hertz), (95.0, 95.0)] {
                speaker.push(Frames { mel: &mel, pitch: Some(&vec![given; mel.len() / recipe.mels]) }, false)?;
                let sequence = &speaker.stream.sequence;
                let cents = 1200.0 * (sequence.pitch(sequence.received() - 2).hertz / expected).log2();
                assert!(cents.abs() < 15.0, "{hertz} Hz is {cents} cents off");
                speaker.push(Frames::default(), true)?;
            }
        }
        Ok(())
    }

    #[test]
    fn with_fundamental_a_formant_is_not_taken_for_the_pitch() -> Result<()> {
        let recipe = MelConfig::named("whisper").unwrap();
        // The fourth harmonic stands out.
        let mel = vowel_mel(&recipe, 125.0, 15, |harmonic| if harmonic == 4.0 { 0.36 } else { 0.03 } / harmonic.sqrt());
        for (fundamental, expected) in [(false, 500.0), (true, 125.0)] {
            let mut speaker =
                speaker(SpectralConfig { short_windows: true, fundamental, ..PLAIN }, &recipe, Isa::best());
            speaker.push(mel[..].into(), false)?;
            let sequence = &speaker.stream.sequence;
            let hertz = sequence.pitch(sequence.received() - 2).hertz;
            assert!((hertz / expected - 1.0).abs() < 0.01, "{hertz} Hz, not {expected}");
        }
        Ok(())
    }

    /// A vowel's frames come again and again. A drift of the turn, or of anything that is kept, would move its harmonics.
    #[test]
    #[ignore = "slow"]
    fn a_stream_of_an_hour_holds_its_pitch_and_its_memory() -> Result<()> {
        const PERIOD: usize = 32;
        let recipe = MelConfig { rate: 8000, fmax: 4000.0, mels: 64, ..recipe(256, 128) };
        let mut speaker = speaker(PLAIN, &recipe, Isa::best());
        let angle = |at: usize| std::f32::consts::TAU * (at % PERIOD) as f32 / PERIOD as f32;
        let vowel =
            |at: usize| (1..9).map(|harmonic| 0.1 * (angle(at) * harmonic as f32).sin() / harmonic as f32).sum();
        let second = unpadded_mel(&recipe, &Vec::from_iter((0..8192 + 128).map(vowel)));
        // Near 40 periods, the lag at which the samples are most like themselves.
        let lag_of = |samples: &[f32]| {
            let likeness = |lag: &usize| samples.iter().zip(&samples[*lag..]).map(|(a, b)| a * b).sum::<f32>();
            (39 * PERIOD + PERIOD / 2..40 * PERIOD + PERIOD / 2).max_by(|a, b| likeness(a).total_cmp(&likeness(b)))
        };
        let mut seen = Vec::new();
        for piece in 0..3600 {
            let samples = speaker.push(second[..].into(), false)?;
            if [10, 3599].contains(&piece) {
                let sequence = &speaker.stream.sequence;
                seen.push((sequence.capacity(), sequence.pitch(sequence.received() - 2).hertz, lag_of(&samples)));
            }
        }
        assert_eq!(seen[0], seen[1]);
        assert!((seen[1].1 / 250.0 - 1.0).abs() < 0.02, "{seen:?}");
        Ok(())
    }
}
