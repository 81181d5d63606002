use std::collections::HashMap;

use anyhow::Result;
use candle_core::{DType, Tensor};

use crate::architecture::SpectralConfig;
use crate::config::MelConfig;
use crate::device::Device;
use crate::model::spectral::plan::Plan;
use crate::model::spectral::testing::{Check, Example, Group, recipe, reference};
use crate::model::testing::relative_error;
use melwave_kernels::Precision;

fn floats(tensors: &HashMap<String, Tensor>, name: &str) -> Vec<f32> {
    tensors[name].flatten_all().and_then(|tensor| tensor.to_vec1()).unwrap()
}

/// `scripts/make_spectral_fixtures.py` wrote the files.
#[test]
fn samples_losses_and_gradients_are_those_of_pytorch() -> Result<()> {
    let whisper = MelConfig { mels: 20, ..MelConfig::named("whisper").unwrap() };
    let plain = SpectralConfig::from([2, 2, 2, 5]);
    let further = SpectralConfig { rumble_gain: 0.6, pulse_weight: 2.0, pulse_coupling: 3.0, ..plain };
    for (name, mel, shape) in [("spectral", recipe(256, 64), plain), ("spectral-whisper", whisper, further)] {
        let load = |end: &str| {
            let file = format!("tests/fixtures/models/{name}{end}.safetensors");
            candle_core::safetensors::load(file, &candle_core::Device::Cpu)
        };
        let (model, pytorch, cpu) = (load("")?, load("-pytorch")?, Device::cpu(1)?);
        let plan = Plan::new(shape, &mel, 0..2);
        let mut group = Group::new(reference(&plan, &cpu)?, &plan, &cpu);
        group.load_weights(
            &plan.layout.parameters.iter().flat_map(|own| floats(&model, &own.name)).collect::<Vec<_>>(),
        )?;
        let (keys, frames) = (pytorch["keys"].to_dtype(DType::U32)?.to_vec1()?, pytorch["mel"].dim(1)?);
        let example = Example {
            keys,
            frames,
            mel: floats(&pytorch, "mel"),
            real: floats(&pytorch, "real"),
            input: None,
            recipe: 0,
        };
        let error = relative_error(&group.speak(&example)?, &floats(&pytorch, "made"));
        assert!(error < 1e-4, "{name}: {error:e}");

        let trained = group.train(&[&example])?;
        let scored = plan.loss.scored(plan.transform.samples(frames)).len() as f32;
        let losses: Vec<f32> = trained.outputs[0].iter().map(|sum| sum / scored).collect();
        assert!(relative_error(&losses, &floats(&pytorch, "losses")) < 1e-5, "{name}: {losses:?}");
        let to_mean = (2.0 * scored * example.loss_scale()).recip();
        for tensor in &plan.layout.parameters {
            let own: Vec<f32> = trained.gradient[tensor.range()].iter().map(|value| value * to_mean).collect();
            let error = relative_error(&own, &floats(&pytorch, &tensor.name));
            assert!(error < 2e-3, "{name}, {}: {error:e}", tensor.name);
        }
    }
    Ok(())
}

#[test]
fn lanes_add_up_in_every_group_and_wild_frames_stay_finite() -> Result<()> {
    let (mel, cpu) = (recipe(256, 100), Device::cpu(1)?);
    let check = || Check::new([1, 2, 1, 3], &mel, &cpu, Precision::F32);
    check().batches(&[(1, 0)]).cuts(&[1]).run(reference)?;
    check().speak(&[(1, 1), (2, 7)], reference)
}
