//! Every kernel of the WaveNet, through the shapes that select it, against the reference.

use anyhow::Result;

use crate::model::testing::{check_on_gpu as check, wavenet};
use melwave_cuda::device::Gpu;
use melwave_cuda::kernels::GemmContext;
use melwave_cuda::kernels::wavenet::LayerKernels;
use melwave_kernels::Precision::{Bf16, F32};
use melwave_kernels::random::Random;

const RAGGED: &[&[usize]] = &[&[3, 1, 11, 2, 8], &[2, 5, 1, 7]];

/// Small enough for the emulator.
#[test]
fn tiny_shapes_match_the_reference() -> Result<()> {
    check(wavenet(2, 2, 20, 24, 12).with_bits(6), F32, &[], &[&[3, 1, 4]])?;
    check(wavenet(3, 3, 24, 40, 16).with_hop(64), Bf16, &[1], RAGGED)
}

#[test]
fn odd_shapes_match_the_reference() -> Result<()> {
    for precision in [F32, Bf16] {
        check(wavenet(4, 3, 20, 44, 12).with_bits(6), precision, &[], RAGGED)?;
        check(
            wavenet(3, 3, 96, 130, 70).with_hop(37).with_mels(7).with_bits(9),
            precision,
            &[1, 2],
            &[&[9, 1, 20], &[4, 13]],
        )?;
        check(wavenet(1, 1, 32, 32, 32), precision, &[], RAGGED)?;
    }
    Ok(())
}

#[test]
fn dilations_longer_than_an_item_see_only_zeros() -> Result<()> {
    check(wavenet(10, 10, 8, 16, 8).with_bits(6), F32, &[], RAGGED)?;
    for residual in [32, 64, 128] {
        check(wavenet(12, 12, residual, 128, 64).with_hop(64), Bf16, &[], RAGGED)?;
    }
    Ok(())
}

#[test]
fn whole_layer_kernels_match_the_reference() -> Result<()> {
    check(wavenet(4, 4, 64, 256, 32).with_hop(192), Bf16, &[3], &[&[3, 1, 5], &[1, 4]])?;
    check(wavenet(9, 8, 110, 180, 20).with_hop(192), Bf16, &[], &[&[3, 1, 5], &[2, 1, 4]])?;
    check(wavenet(3, 2, 128, 64, 32).with_hop(64), Bf16, &[2], RAGGED)
}

#[test]
fn random_shapes_match_the_reference() -> Result<()> {
    for case in 0..4 {
        let mut random = Random::new("shape", &[case]);
        let mut size = |most: usize| 1 + random.below(most);
        let spec =
            wavenet(1 + size(3), size(4), 8 + size(70), 8 + size(90), size(40)).with_hop(size(90)).with_mels(size(20));
        check(spec.with_bits(5 + size(3) as u32), F32, &[1], &[&[size(9), size(9), size(9)], &[size(9), size(9)]])?;
    }
    Ok(())
}

/// Enough rows that every block of a large card goes round its loop several times.
#[test]
fn the_built_in_widths_match_the_reference_on_a_full_card() -> Result<()> {
    let frames = Gpu::open(0)?.multiprocessors();
    for (residual, skip, cond) in [(32, 128, 64), (64, 256, 128), (128, 256, 256)] {
        let spec = wavenet(3, 3, residual, skip, cond).with_hop(256).with_mels(80);
        check(spec, Bf16, &[], &[&[frames, 1, frames / 2]])?;
    }
    // A `TileScheduler` looks up 32 tiles at once, and here each block has more than that.
    check(wavenet(2, 2, 32, 32, 16).with_hop(192).with_bits(6), Bf16, &[], &[&[6 * frames, 1, 8 * frames]])?;
    check(wavenet(2, 2, 64, 64, 32).with_hop(256), F32, &[], &[&[frames, 1, frames / 2]])
}

/// As the manual promises. An emulated card has the least shared memory with `EMULATOR_ARCH=86`.
#[test]
fn tiny_layers_have_a_fused_kernel_on_every_card() -> Result<()> {
    assert!(LayerKernels::find(&GemmContext::new(&Gpu::open(0)?, Bf16), 32, 64)?.is_some());
    // More tiles than blocks on the emulator, so that each prefetches, and dilations that cross tiles.
    check(wavenet(8, 8, 32, 32, 8).with_hop(64).with_bits(6), Bf16, &[], &[&[13, 1, 7]])
}
