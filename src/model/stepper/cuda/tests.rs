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

#[test]
fn odd_lstms_match_the_full_pass() -> Result<()> {
    check(lstm(12, 20, 1, 0.0, 24, 7).with_hop(7).with_bits(6), &[F32, Bf16], &[1, 11])?;
    check(lstm(33, 75, 3, 0.5, 40, 16).with_hop(3), &[F32, Bf16], &[5])
}
