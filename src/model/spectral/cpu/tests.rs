use anyhow::Result;
use melwave_core::spectral::{Plan, SpectralConfig};
use melwave_kernels::Isa;
use melwave_kernels::Precision::{self, Bf16, F32};
use melwave_kernels::random::Random;

use crate::config::MelConfig;
use crate::device::Device;
use crate::model::spectral::reference;
use crate::model::spectral::testing::{Check, check_added_recipe, check_threads, on_cpu, recipe};

fn check(shape: [usize; 4], mel: &MelConfig, precision: Precision) -> Result<Check> {
    Ok(Check::new(shape, mel, &Device::cpu(1)?, precision))
}

#[test]
fn training_matches_the_reference_on_every_instruction_set() -> Result<()> {
    for (isa, precision) in Isa::available().into_iter().flat_map(|isa| [(isa, F32), (isa, Bf16)]) {
        let check = check([2, 2, 1, 9], &recipe(256, 64), precision)?;
        let check = if precision == F32 { check.with_further_keys() } else { check };
        check.batches(&[(2, 18)]).cuts(&[1]).run(on_cpu(isa, 2, precision))?;
    }
    Ok(())
}

#[test]
fn a_whole_model_of_several_stages_and_blocks_matches_the_reference() -> Result<()> {
    check([1, 3, 2, 16], &recipe(512, 128), F32)?.batches(&[(2, 25), (1, 10)]).run(on_cpu(Isa::best(), 3, F32))
}

#[test]
fn built_in_widths_match_the_reference() -> Result<()> {
    for (width, precision) in [(48, F32), (96, Bf16)] {
        let check = check([1, 1, 1, width], &MelConfig::default(), precision)?;
        check.batches(&[(1, 10)]).run(on_cpu(Isa::best(), 2, precision))?;
    }
    Ok(())
}

/// Bands past the spectrum's end, radices 3, 5 and 11, and hops that do not divide `n_fft`.
#[test]
fn other_recipes_match_the_reference() -> Result<()> {
    for (n_fft, hop, power) in [(400, 160, 2), (800, 200, 1), (264, 100, 1)] {
        let mel = MelConfig { power, ..recipe(n_fft, hop) };
        check([1, 2, 1, 5], &mel, F32)?.with_further_keys().batches(&[(1, 12)]).run(on_cpu(Isa::best(), 2, F32))?;
    }
    Ok(())
}

#[test]
fn speech_matches_the_reference_on_random_shapes() -> Result<()> {
    for (case, isa) in (0..8).zip(Isa::available().into_iter().cycle()) {
        let mut random = Random::new("shape", &[case]);
        let mut up_to = |most: usize| 1 + random.below(most);
        let n_fft = if case == 7 { 2048 } else { 126 + 2 * up_to(200) };
        let mel = MelConfig { power: 1 + (case % 2) as u32, ..recipe(n_fft, n_fft / 20 + up_to(n_fft * 2 / 5)) };
        let pieces = [(up_to(3), up_to(12)), (1, 1), (1, 8 + up_to(24))];
        check([up_to(3) - 1, up_to(2), up_to(2), up_to(40)], &mel, F32)?.speak(&pieces, on_cpu(isa, up_to(4), F32))?;
    }
    Ok(())
}

#[test]
fn the_count_of_threads_changes_no_bit() -> Result<()> {
    check_threads(&Plan::whole(SpectralConfig::new(2, 2, 1, 12), &recipe(256, 64)))
}

#[test]
fn an_added_recipe_computes_as_the_plans_own() -> Result<()> {
    check_added_recipe(SpectralConfig::new(1, 1, 1, 8), &Device::cpu(1)?, reference)?;
    check_added_recipe(SpectralConfig::new(1, 1, 1, 8), &Device::cpu(1)?, on_cpu(Isa::best(), 2, F32))
}
