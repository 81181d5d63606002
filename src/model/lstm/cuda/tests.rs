//! Every form of the time loop, through the shapes that select it, against the reference. To reach them all, an
//! emulated card needs 18 multiprocessors.

use anyhow::Result;

use crate::model::testing::{check_on_gpu as check, lstm};
use melwave_cuda::device::Gpu;
use melwave_kernels::Precision::{Bf16, F32};
use melwave_kernels::random::Random;

/// A second group of items in the first pass.
const RAGGED: &[&[usize]] = &[&[3, 1, 6, 2, 2, 5, 1, 4, 3, 2], &[2, 5, 1, 7]];

#[test]
fn odd_shapes_match_the_reference() -> Result<()> {
    for precision in [F32, Bf16] {
        check(lstm(12, 21, 1, 0.0, 24, 7).with_hop(5).with_bits(6), precision, &[], RAGGED)?;
        check(lstm(40, 45, 3, 0.3, 40, 16).with_hop(2).with_bits(6), precision, &[2], &[&[2, 1, 3], &[1, 2]])?;
    }
    Ok(())
}

#[test]
fn random_shapes_match_the_reference() -> Result<()> {
    for case in 0..3 {
        let mut random = Random::new("shape", &[case]);
        let mut size = |most: usize| 1 + random.below(most);
        let spec = lstm(size(70), size(90), 2, 0.1 * case as f64, 8 + size(50), size(40)).with_hop(size(2));
        check(spec.with_bits(6), F32, &[1], &[&[size(4), size(4), size(4)], &[size(4), 1]])?;
    }
    Ok(())
}

#[test]
fn a_cluster_takes_one_group_after_another() -> Result<()> {
    let frames: Vec<usize> = (0..4 * Gpu::open(0)?.multiprocessors() + 11).map(|item| 1 + item % 3).collect();
    check(lstm(8, 64, 1, 0.2, 32, 8).with_hop(1).with_bits(6), F32, &[], &[&frames, &frames[1..]])
}

/// So wide that a warp needs several rounds for its slices, and a block for the partial gradients that it receives.
#[test]
fn a_wide_layer_matches_the_reference() -> Result<()> {
    let widest = 40 * Gpu::open(0)?.multiprocessors() / 32 * 32;
    check(lstm(16, widest.min(700), 1, 0.0, 32, 8).with_hop(1).with_bits(6), Bf16, &[], &[&[3, 1, 2], &[2, 2]])
}

#[test]
#[ignore = "needs a real GPU"]
fn full_sized_models_match_the_reference() -> Result<()> {
    for precision in [F32, Bf16] {
        check(lstm(128, 256, 1, 0.0, 256, 128).with_hop(64), precision, &[], RAGGED)?;
        check(lstm(300, 600, 3, 0.5, 256, 128).with_hop(8), precision, &[1], RAGGED)?;
        check(lstm(16, 1100, 1, 0.0, 32, 8).with_hop(4), precision, &[], RAGGED)?;
    }
    Ok(())
}

#[test]
#[ignore = "needs a real GPU"]
fn a_long_item_matches_the_reference() -> Result<()> {
    check(lstm(8, 32, 1, 0.1, 32, 8).with_hop(256).with_bits(6), F32, &[], &[&[1], &[64, 3]])
}
