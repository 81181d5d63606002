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
    Ok(Check::new(shape, mel, &Device::cpu(1)?, precision).pitched())
}

#[test]
fn training_matches_the_reference_on_every_instruction_set() -> Result<()> {
    for (isa, precision) in Isa::available().into_iter().flat_map(|isa| [(isa, F32), (isa, Bf16)]) {
        check([2, 2, 1, 9], &recipe(256, 64), precision)?
            .batches(&[(2, 7)])
            .cuts(&[1])
            .run(on_cpu(isa, 2, precision))?;
        let further = check([0, 2, 1, 9], &recipe(208, 52), precision)?.with_further_keys();
        further.batches(&[(1, 4)]).cuts(&[1]).run(on_cpu(isa, 2, precision))?;
    }
    Ok(())
}

#[test]
fn a_whole_model_of_several_stages_and_blocks_matches_the_reference() -> Result<()> {
    check([0, 3, 2, 16], &recipe(512, 128), F32)?.batches(&[(2, 9), (1, 2)]).run(on_cpu(Isa::best(), 3, F32))
}

#[test]
fn built_in_widths_match_the_reference() -> Result<()> {
    for (width, precision) in [(48, F32), (96, Bf16)] {
        check([1, 1, 1, width], &MelConfig::default(), precision)?.batches(&[(1, 3)]).run(on_cpu(
            Isa::best(),
            2,
            precision,
        ))?;
    }
    Ok(())
}

/// Bands past the spectrum's end, all five octaves, short windows, and hops that do not divide `n_fft`.
#[test]
fn other_recipes_match_the_reference() -> Result<()> {
    for (n_fft, win, hop, power) in [(400, 400, 160, 2), (1104, 600, 150, 1), (208, 208, 26, 1)] {
        let mel = MelConfig { win, power, ..recipe(n_fft, hop) };
        for check in [check([1, 2, 1, 5], &mel, F32)?, check([0, 2, 1, 5], &mel, F32)?.with_further_keys()] {
            check.batches(&[(1, 5)]).run(on_cpu(Isa::best(), 2, F32))?;
        }
    }
    Ok(())
}

#[test]
fn speech_matches_the_reference_on_random_shapes() -> Result<()> {
    for (case, isa) in (0..6).zip(Isa::available().into_iter().cycle()) {
        let mut random = Random::new("shape", &[case]);
        let mut up_to = |most: usize| 1 + random.below(most);
        let n_fft = if case == 5 { 2048 } else { 112 + 16 * up_to(30) };
        let mel = MelConfig { power: 1 + (case % 2) as u32, ..recipe(n_fft, n_fft / 8 + up_to(n_fft * 3 / 8)) };
        let pieces = [(up_to(3), up_to(12)), (1, 1)];
        let check = check([up_to(3) - 1, up_to(2), up_to(2), up_to(80)], &mel, F32)?;
        let check = if case < 3 { check } else { check.with_further_keys() };
        check.speak(&pieces, on_cpu(isa, up_to(4), F32))?;
    }
    Ok(())
}

#[test]
fn the_pitch_that_is_found_matches_the_references() -> Result<()> {
    let finding = |mel: &MelConfig| check([1, 1, 1, 4], mel, F32).map(Check::finding_pitch);
    finding(&MelConfig::default())?.speak(&[(3, 12)], on_cpu(Isa::best(), 2, F32))?;
    for (isa, name) in Isa::available().into_iter().zip(["tacotron2", "whisper"].into_iter().cycle()) {
        finding(&MelConfig::named(name).unwrap())?.with_further_keys().speak(&[(2, 12)], on_cpu(isa, 2, F32))?;
    }
    Ok(())
}

#[test]
fn the_count_of_threads_changes_no_bit() -> Result<()> {
    check_threads(&Plan::whole(SpectralConfig::pitched(2, 2, 1, 12), &recipe(256, 64)))
}

#[test]
fn an_added_recipe_of_another_geometry_computes_as_the_plans_own() -> Result<()> {
    let config = SpectralConfig::pitched(1, 1, 1, 8);
    check_added_recipe(config, &Device::cpu(1)?, reference)?;
    check_added_recipe(config, &Device::cpu(1)?, on_cpu(Isa::best(), 2, F32))
}
