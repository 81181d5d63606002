//! Every kernel of the spectral network, through the shapes that select it, against the reference.

use anyhow::Result;
use melwave_core::spectral::{Plan, SpectralConfig};
use melwave_kernels::Precision::{self, Bf16, F32};

use crate::config::MelConfig;
use crate::device::Device;
use crate::model::Network;
use crate::model::spectral::testing::{Check, Example, Group, check_added_recipe, recipe, weights};
use crate::model::spectral::{fused, fused_with_loss};
use melwave_cuda::device::Gpu;

fn open(precision: Precision) -> impl FnMut(&Plan, &Device) -> Result<Box<dyn Network>> {
    move |plan, device| Ok(fused(plan, device, precision)?.expect("the FFTs fit"))
}

fn check(shape: [usize; 4], mel: &MelConfig, precision: Precision) -> Result<Check> {
    Ok(Check::new(shape, mel, &Device::Gpu(Gpu::open(0)?), precision))
}

fn named(recipe: &str) -> MelConfig {
    MelConfig::named(recipe).unwrap()
}

/// Small enough for the emulator.
#[test]
fn tiny_shapes_match_the_reference() -> Result<()> {
    let mel = recipe(256, 128);
    check([2, 2, 1, 12], &mel, F32)?.with_further_keys().batches(&[(1, 9)]).run(open(F32))?;
    check([0, 1, 1, 44], &mel, Bf16)?.batches(&[(1, 9)]).run(open(Bf16))?;
    check([0, 2, 1, 96], &mel, Bf16)?.batches(&[(1, 9)]).cuts(&[1]).run(open(Bf16))
}

/// Small enough for the emulator. The FFTs have factors of 3, 5 and 7, and the second hop leaves frames unaligned.
#[test]
fn tiny_shapes_speak_as_the_reference() -> Result<()> {
    check([2, 2, 2, 20], &named("whisper"), F32)?.speak(&[(2, 3), (1, 1)], open(F32))?;
    check([1, 1, 1, 100], &recipe(336, 43), F32)?.speak(&[(1, 5)], open(F32))?;
    check([1, 1, 1, 40], &recipe(1024, 300), Bf16)?.speak(&[(1, 2)], open(Bf16))?;
    check([2, 2, 1, 90], &recipe(1024, 256), Bf16)?.speak(&[(1, 3)], open(Bf16))
}

fn check_odd(shape: [usize; 4], mel: &MelConfig, batches: &[(usize, usize)]) -> Result<()> {
    let run = |precision| check(shape, mel, precision)?.batches(batches).cuts(&[1, 2]).run(open(precision));
    [F32, Bf16].into_iter().try_for_each(run)
}

#[test]
fn odd_items_of_a_power_spectrum_match_the_reference() -> Result<()> {
    check_odd([1, 3, 2, 20], &named("whisper"), &[(3, 11), (1, 7)])
}

#[test]
fn odd_bins_match_the_reference() -> Result<()> {
    check_odd([1, 3, 1, 7], &recipe(208, 104), &[(1, 13), (2, 11)])?;
    check_odd([2, 3, 1, 110], &recipe(336, 99), &[(1, 9)])
}

#[test]
fn odd_widths_match_the_reference() -> Result<()> {
    check_odd([1, 3, 2, 90], &recipe(1024, 256), &[(3, 11), (1, 7)])
}

#[test]
fn each_built_in_fft_matches_the_reference() -> Result<()> {
    for mel in [named("nv-wavenet"), named("vocos"), recipe(2048, 512)] {
        check([2, 3, 1, 48], &mel, F32)?.with_further_keys().cuts(&[2]).run(open(F32))?;
        check([16, 3, 1, 48], &mel, F32)?.speak(&[(2, 19), (1, 40), (3, 2)], open(F32))?;
    }
    Ok(())
}

/// Enough frames that every block of a large card goes round its loop.
#[test]
fn the_built_in_widths_match_the_reference_on_a_full_card() -> Result<()> {
    let items = Gpu::open(0)?.multiprocessors().div_ceil(8);
    for (blocks, width, precision) in [(2, 96, Bf16), (1, 48, Bf16), (1, 96, F32)] {
        let check = check([1, 2, blocks, width], &named("tacotron2"), precision)?;
        check.batches(&[(items, 59), (1, 10)]).cuts(&[1]).run(open(precision))?;
    }
    Ok(())
}

/// Small enough for the emulator. The second recipe's last slice has one band, which reaches past the spectrum's end.
#[test]
fn tiny_pitched_shapes_match_the_reference() -> Result<()> {
    check([2, 2, 1, 12], &recipe(256, 64), F32)?.pitched().batches(&[(2, 1)]).run(open(F32))?;
    check([0, 2, 1, 9], &recipe(272, 99), F32)?.pitched().batches(&[(1, 1)]).cuts(&[1]).run(open(F32))?;
    check([0, 2, 1, 9], &recipe(272, 99), F32)?.pitched().with_further_keys().batches(&[(2, 1)]).run(open(F32))?;
    check([1, 2, 1, 96], &recipe(272, 68), Bf16)?.pitched().batches(&[(1, 1)]).cuts(&[1]).run(open(Bf16))
}

/// Small enough for the emulator. The first lifter is longer than half its frame.
#[test]
fn tiny_pitched_shapes_speak_as_the_reference() -> Result<()> {
    check([1, 1, 1, 5], &recipe(64, 32), F32)?.pitched().speak(&[(2, 3), (1, 260)], open(F32))?;
    check([1, 2, 1, 20], &named("whisper"), F32)?.pitched().speak(&[(1, 2)], open(F32))?;
    check([1, 1, 1, 90], &recipe(1104, 150), Bf16)?.pitched().speak(&[(1, 1)], open(Bf16))?;
    let finding = || anyhow::Ok(check([1, 1, 1, 4], &MelConfig::default(), F32)?.pitched().finding_pitch());
    finding()?.speak(&[(3, 5)], open(F32))?;
    finding()?.with_further_keys().speak(&[(2, 5)], open(F32))
}

/// Bands past the spectrum's end, all five octaves, short windows, and hops that do not divide `n_fft`.
#[test]
fn pitched_recipes_of_odd_sizes_match_the_reference() -> Result<()> {
    for (n_fft, win, hop, power) in [(64, 64, 32, 1), (400, 400, 160, 2), (1104, 600, 150, 1), (336, 336, 43, 1)] {
        let mel = MelConfig { win, power, ..recipe(n_fft, hop) };
        for (width, precision) in [(7, F32), (90, Bf16)] {
            let check = || anyhow::Ok(check([1, 3, 2, width], &mel, precision)?.pitched().batches(&[(3, 3), (1, 5)]));
            check()?.cuts(&[1, 2]).run(open(precision))?;
            check()?.with_further_keys().cuts(&[1, 2]).run(open(precision))?;
        }
    }
    Ok(())
}

#[test]
fn pitched_stages_of_the_usual_recipes_match_the_reference() -> Result<()> {
    check([2, 3, 1, 48], &MelConfig::default(), F32)?.pitched().batches(&[(2, 3)]).cuts(&[2]).run(open(F32))?;
    for mel in [MelConfig::default(), named("diffsinger")] {
        check([0, 2, 1, 44], &mel, F32)?.pitched().with_further_keys().batches(&[(2, 3)]).run(open(F32))?;
    }
    Ok(())
}

#[test]
fn the_built_in_pitched_widths_match_the_reference_on_a_full_card() -> Result<()> {
    let items = Gpu::open(0)?.multiprocessors().div_ceil(8);
    for (mel, blocks, width) in [(named("tacotron2"), 2, 96), (named("tacotron2"), 1, 48), (recipe(2048, 512), 1, 96)] {
        let check = check([2, 2, blocks, width], &mel, Bf16)?.pitched();
        let check = if blocks == 1 { check.with_further_keys() } else { check };
        check.batches(&[(items, 27), (1, 10)]).cuts(&[1]).run(open(Bf16))?;
    }
    Ok(())
}

/// One step on each of the `recipes`.
fn check_memory(config: SpectralConfig, recipes: &[MelConfig], frames: usize) -> Result<()> {
    let device = Device::Gpu(Gpu::open(0)?);
    let plan = Plan::whole(config, &recipes[0]);
    let mut network = fused_with_loss(&plan, &device, Bf16)?.expect("the FFTs fit");
    recipes[1..].iter().try_for_each(|mel| network.add_recipe(mel))?;
    let announced = network.bytes(2, frames, 1);
    let mut group = Group::new(network, &plan, &device);
    group.load_weights(&weights(&plan.layout, 0))?;
    let mut given = 0;
    for (recipe, mel) in recipes.iter().enumerate() {
        let example = Example { recipe, ..Example::new(mel, 2, frames, 0) };
        group.train(&[&example])?;
        given = given.max(4 * (example.mel.len() + example.real.len() + plan.layout.len() + 1001));
    }
    let held = device.peak_bytes() - given;
    assert!(held <= announced && announced < held + held / 4, "{held} bytes were held, and {announced} announced");
    Ok(())
}

#[test]
fn a_step_takes_no_more_memory_than_announced() -> Result<()> {
    check_memory(SpectralConfig::new(0, 1, 1, 8), &[recipe(256, 128)], 11)
}

#[test]
fn a_step_with_the_pitch_source_takes_no_more_memory_than_announced() -> Result<()> {
    let config =
        SpectralConfig { refine: 0.005, band_weight: 1.0, steady_weight: 1.0, ..SpectralConfig::pitched(0, 1, 1, 8) };
    check_memory(config, &[recipe(512, 256), recipe(640, 256)], 10)
}

#[test]
fn a_step_on_an_added_recipe_is_that_on_the_plans_own() -> Result<()> {
    let device = Device::Gpu(Gpu::open(0)?);
    check_added_recipe(SpectralConfig::new(1, 1, 1, 8), &device, open(Bf16))?;
    check_added_recipe(SpectralConfig::pitched(1, 1, 1, 8), &device, open(Bf16))
}
