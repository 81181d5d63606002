//! The readable forward pass as an ONNX graph, with what a speaker does around it.

use std::f32::consts::TAU;

use melwave_core::mel::silence::{ROUNDING, fade};
use melwave_core::spectral::constants::{MARGIN, PHASE_MULTIPLIER, PHASE_STEPS, PHASE_STRIDE, TURN_STEPS};
use melwave_core::spectral::pitched::steps_per_hertz;
use melwave_core::spectral::{Plan, Treble};

use super::forward::{Forward, Spectra, Track};
use crate::config::MelConfig;
use crate::model::tensor::{Backend, Complex, Fill, StreamGraph, Streamed, Tensor};
use crate::onnx::Attribute::{Ints, Text};
use crate::onnx::Value;

/// From a recipe's mel, `[batch, 1, mels, frames]`, to its samples, `[batch, frames × hop]`, as with seed 0.
pub fn speak_in_onnx<'a>(plan: &Plan, weights: &[f32], mel: Value<'a>) -> Value<'a> {
    let recipe = &plan.recipe;
    let own = tamed(recipe, &Tensor(mel));
    let mel = own.pad_with(3, [MARGIN; 2], Fill::Edge);
    let spectra = &Spectra::new(&mel, plan, recipe);
    let zero = mel.0.scalar(0i64);
    let times = zero.apply("Range", &[mel.0.length(3), zero.scalar(1i64)], &[]);
    let noise = Complex::polar(&Tensor(first_phases(recipe.n_fft / 2, times)));
    let track = |hertz: Tensor<Value<'a>>| {
        hertz.0.name("pitch");
        let steps = steps(recipe, hertz.previous_with(3, Fill::Edge).0, hertz.0);
        Track { turn: Tensor(turns(steps, zero) / TURN_STEPS as f32), hertz, is_given: None }
    };
    let end = run(plan, weights, spectra, &mel, noise, track);

    let mut samples = spectra.finish(&end).0.reshape(&[0, 1, -1]);
    if let Some(Treble(taps)) = Treble::new(plan.config.treble_db, recipe) {
        let filter = samples.constant(&[1, 1, taps.len()], &taps);
        samples = samples.apply("Conv", &[filter], &[Ints("pads", &[Treble::REACH as i64; 2])]);
    }
    let MelConfig { n_fft, hop, pad, .. } = *recipe;
    let samples = samples.trim(2, [MARGIN * hop + pad, (MARGIN - 1) * hop + n_fft - pad]).reshape(&[0, -1]);
    samples * gains(recipe, &own).permute(&[0, 1, 3, 2]).0.reshape(&[0, -1])
}

/// The same for the next frames of a stream, with the pitch source. Also returns by how many samples it runs behind.
pub fn stream_in_onnx<'a>(
    plan: &Plan,
    weights: &[f32],
    graph: &'a StreamGraph<'a>,
    piece: Value<'a>,
) -> (Value<'a>, usize) {
    let recipe = &plan.recipe;
    let MelConfig { n_fft, hop, pad, mels, .. } = *recipe;
    let mel = tamed(recipe, &graph.begin(piece, mels, MARGIN));
    let spectra = &Spectra::new(&mel, plan, recipe);
    let times = graph.times(&mel.0);
    let noise = Complex::polar(&graph.wrap(
        first_phases(n_fft / 2, times).reshape(&[1, 1, n_fft as i64 / 2, -1]),
        n_fft / 2,
        0,
    ));
    let zero = piece.scalar(0i64);
    let track = |hertz: Tensor<Streamed<'a>>| {
        let steps = steps(recipe, hertz.previous_with(3, Fill::Edge).0.value, hertz.0.value);
        let turns = graph.carry(1, |last| {
            let turns = turns(graph.begun(steps, graph.times(&hertz.0), zero), last.cast::<i64>());
            [turns, turns.slice(3, -1..i64::MAX)]
        });
        Track { turn: graph.wrap(turns / TURN_STEPS as f32, 1, hertz.0.lag.unwrap_or(0)), hertz, is_given: None }
    };
    let end = run(plan, weights, spectra, &mel, noise, track);

    let coverage = &spectra.source.as_ref().expect("only the pitch source streams").coverage;
    let hops = spectra.analysis.framing.sums_so_far(&end).swap_remove(0) * coverage;
    // The margin is silent, and a frame's samples begin `pad` samples into its window.
    let in_clip = times.binary("GreaterOrEqual", zero.scalar(MARGIN as i64)).cast::<f32>().reshape(&[1, 1, 1, -1]);
    let gains = (0..pad / hop).fold(gains(recipe, &mel) * graph.wrap(in_clip, 1, 0), |gains, _| gains.previous(3));
    let gains = Tensor::concat(&[gains.previous(3), gains], 2).trim(2, [hop - pad % hop, pad % hop]);
    let Streamed { value, lag, .. } = (hops * gains).permute(&[0, 1, 3, 2]).0;
    // The first call has also computed the margin.
    let first = (zero - piece.length(3)).reshape(&[1]);
    let own = value.apply("Slice", &[first, first.list(&[i64::MAX]), first.list(&[2])], &[]);
    (own.reshape(&[1, -1]), lag.unwrap_or(0) * hop + pad)
}

/// What the last stage synthesizes.
fn run<B: Backend>(
    plan: &Plan,
    weights: &[f32],
    spectra: &Spectra<B>,
    mel: &Tensor<B>,
    noise: Complex<B>,
    track: impl FnOnce(Tensor<B>) -> Track<B>,
) -> Tensor<B> {
    let weight = &|offset: usize, shape: &[usize]| mel.constant(shape, &weights[offset..][..shape.iter().product()]);
    let forward = Forward { plan, spectra, given: &spectra.condition(mel, noise, track), weight };
    plan.stages.iter().fold(forward.start(), |input, stage| forward.stage(stage, &input)).signal
}

/// As `Silence` does: frames of zeros become frames at the floor.
fn tamed<B: Backend>(recipe: &MelConfig, mel: &Tensor<B>) -> Tensor<B> {
    let floor = mel.column((0..recipe.mels).map(|band| recipe.floor_value(band)));
    mel - (mel.abs().max(2).is_positive() - 1.0) * floor
}

/// What `Silence` multiplies the samples by: `[batch, 1, hop, frames]`.
fn gains<B: Backend>(recipe: &MelConfig, mel: &Tensor<B>) -> Tensor<B> {
    let floors = || (0..recipe.mels).map(|band| recipe.floor_value(band));
    let beyond_rounding = (mel - mel.column(floors())).abs() - mel.column(floors().map(|floor| ROUNDING * floor.abs()));
    let sounds = beyond_rounding.max(2).is_positive();
    let [fade_out, fade_in] = [0, 1].map(|side| mel.column((0..recipe.hop).map(|time| fade(time, recipe.hop)[side])));
    (sounds.previous(3) * fade_out + sounds.next(3) * fade_in).maximum(&sounds)
}

/// The whole numbers that `next_turn` adds.
fn steps<'a>(recipe: &MelConfig, hertz_before: Value<'a>, hertz: Value<'a>) -> Value<'a> {
    let sum = hertz_before.cast::<f64>() + hertz.cast::<f64>();
    (sum * sum.scalar(steps_per_hertz(recipe.hop, recipe.rate))).unary("Round").cast::<i64>()
}

/// Each frame's turn, as a float, from the one `before` the first.
fn turns<'a>(steps: Value<'a>, before: Value<'a>) -> Value<'a> {
    let sums = steps.binary("CumSum", steps.scalar(3i64)) + before;
    sums.binary("Mod", steps.scalar(i64::from(TURN_STEPS))).cast::<f32>()
}

/// `first_phase` in integer arithmetic: the angles `[bins, frames]` of the frames at these `times`, for the key 0.
fn first_phases(bins: usize, times: Value) -> Value {
    let int = |value: u32| times.scalar(i64::from(value));
    let mut word = (times * int(PHASE_STRIDE) + times.column(0..bins as i64)).reshape(&[-1]);
    for _ in 0..2 {
        word = mixed(word) * int(PHASE_MULTIPLIER);
    }
    const { assert!(PHASE_STEPS == 1 << u16::BITS) };
    mixed(word).cast::<u16>().cast::<f32>().reshape(&[bins as i64, -1]) * (TAU / PHASE_STEPS as f32)
}

/// `x ^ (x >> 16)`, where `x` is the low 32 bits of `word`. Opset 17 has no exclusive or, so a table does that for the
/// even bytes, and again for the odd ones. A narrowing cast keeps the low bits, far faster than `Mod`.
fn mixed(word: Value) -> Value {
    let word = word.cast::<u32>();
    let shifted = |bits: u32| word.apply("BitShift", &[word.scalar(bits)], &[Text("direction", "RIGHT")]);
    let bytes = [word, shifted(8), shifted(16), shifted(24)].map(|word| word.cast::<u8>().cast::<i32>());
    let table: Vec<i32> = (0..1 << 16).map(|pair| ((pair >> 8) << 16) | ((pair ^ (pair >> 8)) & 0xff)).collect();
    let table = word.constant(&[table.len()], &table).cast::<i64>();
    let pair = |low: usize| table.binary("GatherElements", bytes[low + 2] * word.scalar(256i32) + bytes[low]);
    pair(0) + pair(1) * word.scalar(256i64)
}
