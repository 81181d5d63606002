//! The readable forward pass as an ONNX graph, with what a speaker does around it.

use std::f32::consts::TAU;

use melwave_core::spectral::constants::{MARGIN, PHASE_MULTIPLIER, PHASE_STEPS, PHASE_STRIDE};
use melwave_core::spectral::{Plan, SpectralConfig, Treble};

use super::forward::{Forward, Spectra};
use crate::config::MelConfig;
use crate::model::tensor::{Complex, Tensor};
use crate::onnx::Attribute::Ints;
use crate::onnx::Value;

/// From a recipe's mel, `[batch, 1, mels, frames]`, to its samples, `[batch, 1, frames, hop]`, as with seed 0.
pub fn speak_in_onnx<'a>(config: SpectralConfig, recipe: &MelConfig, weights: &[f32], mel: Value<'a>) -> Value<'a> {
    let plan = &Plan::whole(config, recipe);
    let mel = Tensor(mel.pad(3, [MARGIN; 2], "edge"));
    let spectra = &Spectra::new(&mel, plan.transform.clone());
    let weight = &|offset: usize, shape: &[usize]| mel.constant(shape, &weights[offset..][..shape.iter().product()]);
    let forward = Forward { plan, spectra, given: &spectra.condition(&mel), weight };
    let start = forward.start(&first_phases(plan.transform.bins.len(), mel.0));
    let end = plan.stages.iter().fold(start, |input, stage| forward.stage(stage, &input));

    let mut samples = spectra.analysis.framing.to_samples(&end.signal).0.reshape(&[0, 1, -1]);
    if let Some(Treble(taps)) = Treble::new(config.treble_db, recipe) {
        let filter = samples.constant(&[1, 1, taps.len()], &taps);
        samples = samples.apply("Conv", &[filter], &[Ints("pads", &[Treble::REACH as i64; 2])]);
    }
    let MelConfig { n_fft, hop, pad, .. } = *recipe;
    samples.trim(2, [MARGIN * hop + pad, (MARGIN - 1) * hop + n_fft - pad]).reshape(&[0, 1, -1, hop as i64])
}

/// `first_phase` in integer arithmetic: unit vectors `[bins, frames]` for the key 0, with the frames of `like`.
fn first_phases(bins: usize, like: Value) -> Complex<Value> {
    let int = |value: u32| like.scalar(i64::from(value));
    let frames = like.unary("Shape").binary("Gather", int(3));
    let frame = int(0).apply("Range", &[frames, int(1)], &[]);
    let mut word = frame * int(PHASE_STRIDE) + like.column(0..bins as i64);
    for _ in 0..2 {
        let [high, low] = mixed(word);
        word = (high * int(1 << 16) + low) * int(PHASE_MULTIPLIER);
    }
    let angle = mixed(word)[1].cast::<f32>() * (TAU / PHASE_STEPS as f32);
    Complex { re: Tensor(angle.unary("Cos")), im: Tensor(angle.unary("Sin")) }
}

/// The two halves of `x ^ (x >> 16)`, where `x` is the low 32 bits of `word`. Opset 17 has no exclusive or, so that
/// comes from a table.
fn mixed(word: Value) -> [Value; 2] {
    let radix = word.scalar(256i64);
    let bytes = [0, 8, 16, 24].map(|shift| (word / word.scalar(1i64 << shift)).binary("Mod", radix));
    let table: Vec<u8> = (0..=u16::MAX).map(|pair| (pair ^ (pair >> 8)) as u8).collect();
    let table = word.constant(&[table.len()], &table);
    let xor = |low: usize| table.binary("Gather", bytes[low + 2] * radix + bytes[low]).cast::<i64>();
    [bytes[3] * radix + bytes[2], xor(1) * radix + xor(0)]
}
