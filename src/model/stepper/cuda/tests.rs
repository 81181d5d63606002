use anyhow::{Context, Result};

use super::stepper;
use crate::device::cuda::Gpu;
use crate::kernels::Precision::{self, Bf16, F32};
use crate::model::testing::{check_stepper, lstm, wavenet};
use crate::model::{Model, Spec};

fn check(spec: Spec, precisions: &[Precision], streams: &[usize]) -> Result<()> {
    let (gpu, model) = (Gpu::open(0)?, Model::initial(spec, 3));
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
fn a_wide_wavenet_matches_the_full_pass() -> Result<()> {
    check(wavenet(2, 2, 160, 96, 8).with_hop(2), &[F32], &[3])
}

/// These need a card of at least 8 multiprocessors to run as a pipeline.
#[test]
fn wavenets_of_several_blocks_match_the_full_pass() -> Result<()> {
    check(wavenet(9, 3, 64, 256, 8).with_hop(3), &[Bf16], &[1, 19])?;
    check(wavenet(13, 4, 30, 160, 8).with_hop(4).with_bits(7), &[Bf16], &[2])?;
    check(wavenet(3, 3, 96, 64, 8).with_hop(2).with_bits(9), &[Bf16], &[3])?;
    check(wavenet(2, 2, 128, 512, 8).with_hop(2).with_bits(6), &[Bf16], &[9])
}

#[test]
fn many_streams_match_the_full_pass() -> Result<()> {
    check(wavenet(7, 2, 32, 32, 8).with_hop(1).with_bits(6), &[Bf16], &[5 * Gpu::open(0)?.multiprocessors()])
}

#[test]
fn odd_lstms_match_the_full_pass() -> Result<()> {
    check(lstm(12, 20, 1, 0.0, 24, 7).with_hop(7).with_bits(6), &[F32, Bf16], &[1, 11])?;
    check(lstm(33, 75, 3, 0.5, 40, 16).with_hop(3), &[F32, Bf16], &[5])
}
