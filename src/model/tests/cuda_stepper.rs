//! In bf16 a model runs as a pipeline if the card has the multiprocessors, of which these need up to 12.

use anyhow::{Context, Result};

use crate::architecture::CONTEXT;
use crate::model::autoregressive::cuda_stepper::stepper;
use crate::model::testing::{check_stepper, lstm, wavenet};
use crate::model::{Chunk, Model, Spec};
use melwave_cuda::device::Gpu;
use melwave_kernels::Precision::{self, Bf16, F32};
use melwave_kernels::random::Random;

fn check(spec: Spec, precisions: &[Precision], streams: &[usize]) -> Result<()> {
    let gpu = Gpu::open(0)?;
    let model = Model::initial(spec, 3);
    for &precision in precisions {
        let mut stepper = stepper(&model, &gpu, precision)?.context("the shape is not supported")?;
        check_stepper(&model, &mut *stepper, precision, streams)?;
    }
    Ok(())
}

#[test]
fn odd_wavenets_match_the_full_pass() -> Result<()> {
    check(wavenet(5, 3, 20, 40, 7).with_hop(7).with_bits(6), &[F32, Bf16], &[1, 11])?;
    check(wavenet(1, 1, 32, 32, 130).with_hop(3).with_bits(10), &[F32, Bf16], &[8])
}

#[test]
fn models_too_wide_for_a_pipeline_match_the_full_pass() -> Result<()> {
    check(wavenet(2, 2, 160, 96, 8).with_hop(2), &[F32, Bf16], &[3])?;
    check(lstm(8, 32, 2, 0.0, 650, 8).with_hop(2).with_bits(6), &[Bf16], &[3])
}

#[test]
fn wavenets_of_several_blocks_match_the_full_pass() -> Result<()> {
    check(wavenet(9, 3, 64, 256, 8).with_hop(3), &[Bf16], &[1, 19])?;
    check(wavenet(13, 4, 30, 160, 8).with_hop(4).with_bits(7), &[Bf16], &[2])?;
    check(wavenet(3, 3, 96, 64, 8).with_hop(2).with_bits(9), &[Bf16], &[3])?;
    check(wavenet(2, 2, 128, 512, 8).with_hop(2).with_bits(6), &[Bf16], &[9])
}

#[test]
fn many_streams_match_the_full_pass() -> Result<()> {
    let streams = [5 * Gpu::open(0)?.multiprocessors()];
    check(wavenet(7, 2, 32, 32, 8).with_hop(1).with_bits(6), &[Bf16], &streams)?;
    check(lstm(8, 32, 2, 0.0, 32, 8).with_hop(1).with_bits(6), &[Bf16], &streams)
}

#[test]
fn odd_lstms_match_the_full_pass() -> Result<()> {
    check(lstm(12, 20, 1, 0.0, 24, 7).with_hop(7).with_bits(6), &[F32, Bf16], &[1, 11])?;
    check(lstm(33, 45, 3, 0.5, 40, 16).with_hop(3).with_bits(7), &[F32, Bf16], &[5])?;
    check(lstm(8, 160, 1, 0.0, 140, 8).with_hop(2), &[Bf16], &[2])
}

#[test]
#[ignore = "needs a real GPU"]
fn full_sized_models_match_the_full_pass() -> Result<()> {
    check(wavenet(16, 8, 64, 256, 128).with_hop(100), &[F32, Bf16], &[1, 9])?;
    check(wavenet(30, 10, 128, 256, 128).with_hop(20).with_bits(10), &[Bf16], &[1, 33])?;
    check(lstm(128, 256, 1, 0.0, 256, 128).with_hop(20), &[F32, Bf16], &[1, 100])?;
    check(lstm(300, 600, 3, 0.5, 256, 128).with_hop(5), &[F32, Bf16], &[1, 17])
}

/// An output layer with no weights gives every sample the same odds, those of its biases.
#[test]
fn frequencies_match_probabilities() -> Result<()> {
    let streams = 16;
    let hop = 500;
    let temperature = 0.8;
    let tail_cut = 0.05;
    let mut model = Model::initial(lstm(8, 32, 1, 0.0, 32, 8).with_hop(hop).with_bits(6), 3);
    let layout = model.spec.layout();
    let mut random = Random::new("frequencies", &[]);
    model.weights[layout.get("head.out.weight").range()].fill(0.0);
    let logits = &mut model.weights[layout.get("head.out.bias").range()];
    logits.fill_with(|| random.within(1.5));
    let largest = logits.iter().copied().fold(f32::MIN, f32::max);
    let odds = logits.iter().map(|logit| ((logit - largest) / temperature).exp());
    let odds: Vec<f32> = odds.map(|odds| if odds < tail_cut { 0.0 } else { odds }).collect();

    let mel = vec![0.0; streams * (2 + 2 * CONTEXT) * model.spec.mel.mels];
    let draws: Vec<f32> = (0..streams * hop).map(|_| random.unit()).collect();
    let mut stepper = stepper(&model, &Gpu::open(0)?, Bf16)?.context("the shape is not supported")?;
    stepper.reset(streams)?;
    let chunk = Chunk { frames: 1, mel: &mel, draws: &draws, temperature, tail_cut, forced: None };
    let sampled = stepper.generate(chunk, None)?;
    for (class, own) in odds.iter().enumerate() {
        let expected = draws.len() as f32 * own / odds.iter().sum::<f32>();
        let count = sampled.iter().filter(|&&drawn| drawn as usize == class).count();
        assert!((count as f32 - expected).abs() <= 4.0 * expected.sqrt(), "class {class}: {count}, not {expected}");
    }
    Ok(())
}
