use std::path::Path;

use anyhow::Result;
use candle_core::DType;

use crate::device::{Buffer, Device, test_devices};
use crate::features::Item;
use crate::model::open::open_stepper;
use crate::model::testing::{self, Check, PASSES, features, reference, relative_error};
use crate::model::{Compute, Features, Kernels, Model, Pass, Spec, Training};
use melwave_kernels::Precision;

/// Each row's NLL, and the gradient of their mean.
fn train(model: &Model, frames: &[usize]) -> Result<(Vec<f32>, Vec<f32>)> {
    train_on(model, &features(&model.spec, frames, 0, &Device::cpu(1)?)?)
}

fn train_on(model: &Model, features: &Features) -> Result<(Vec<f32>, Vec<f32>)> {
    let cpu = Device::cpu(1)?;
    let layout = model.spec.layout();
    let mut network = reference(&model.spec, &layout, &cpu)?;
    let training = Training { loss_scale: 1.0 / features.rows() as f32, seed: 1, step: 1 };
    let pass = Pass { features, lane: 0, training: Some(training) };
    let mut nll = cpu.zeros(0)?;
    let mut gradient = cpu.zeros(layout.len())?;
    network.load_weights(&cpu.upload(&model.weights)?)?;
    network.forward(pass, None, None, &mut nll)?;
    network.backward(pass, None, None, &mut gradient)?;
    Ok((nll.to_vec()?, gradient.to_vec()?))
}

fn small_models() -> [Spec; 2] {
    [testing::wavenet(4, 3, 5, 7, 6), testing::lstm(5, 6, 3, 0.3, 7, 4)].map(|spec| spec.with_hop(5).with_bits(6))
}

/// `scripts/make_model_fixtures.py` wrote the files. The models are also the fixtures of format 1.
#[test]
fn losses_and_gradients_are_those_of_pytorch() -> Result<()> {
    for kind in ["wavenet", "lstm"] {
        let folder = Path::new("tests/fixtures/models");
        let model = Model::load(&folder.join(format!("{kind}.safetensors")))?;
        let file = folder.join(format!("{kind}-pytorch.safetensors"));
        let pytorch = candle_core::safetensors::load(file, &candle_core::Device::Cpu)?;
        let floats = |name: &str| pytorch[name].flatten_all()?.to_vec1::<f32>();
        let counts = |name: &str| pytorch[name].to_dtype(DType::U32)?.to_vec1::<u32>();
        let item = |(slot, frames)| Item { slot, frames: frames as usize };
        let features = Features {
            items: counts("frames")?.into_iter().enumerate().map(item).collect(),
            previous: Buffer::Host(counts("previous")?),
            targets: Buffer::Host(counts("targets")?),
            mel: Buffer::Host(floats("mel")?),
            ..Features::empty(&Device::cpu(1)?)?
        };
        let (nll, gradient) = train_on(&model, &features)?;
        assert!(relative_error(&nll, &floats("nll")?) < 1e-6, "{kind}");
        for tensor in model.spec.layout().parameters {
            let error = relative_error(&gradient[tensor.range()], &floats(&tensor.name)?);
            assert!(error < 1e-5, "{kind}, {}: {error}", tensor.name);
        }
    }
    Ok(())
}

#[test]
fn a_chain_of_groups_on_any_device_is_the_whole_model() -> Result<()> {
    for device in test_devices() {
        for spec in small_models() {
            let check =
                Check { spec, device: device.clone(), precision: Precision::F32, cuts: &[1, 2], passes: PASSES };
            check.run(reference)?;
        }
    }
    Ok(())
}

#[test]
fn gradients_match_finite_differences() -> Result<()> {
    for spec in small_models() {
        let model = Model::initial(spec, 2);
        let frames = [2, 1, 3];
        let gradient = train(&model, &frames)?.1;
        for tensor in model.spec.layout().parameters {
            let norm = gradient[tensor.range()].iter().map(|grad| grad * grad).sum::<f32>().sqrt();
            let loss_after = |distance: f32| {
                let mut moved = model.clone();
                tensor.range().for_each(|index| moved.weights[index] += distance * gradient[index] / norm);
                let nll = train(&moved, &frames)?.0;
                anyhow::Ok(nll.iter().copied().map(f64::from).sum::<f64>() / nll.len() as f64)
            };
            let slope = (loss_after(0.004)? - loss_after(-0.004)?) / 0.008;
            assert!((slope as f32 - norm).abs() < 0.03 * norm + 3e-5, "{}: {slope} against {norm}", tensor.name);
        }
    }
    Ok(())
}

#[test]
fn a_gradient_keeps_its_digits_over_many_rows() -> Result<()> {
    let model = Model::initial(testing::wavenet(1, 1, 2, 4, 2).with_bits(6), 0);
    let cpu = Device::cpu(1)?;
    let once = features(&model.spec, &[2], 0, &cpu)?;
    let often = Features {
        items: once.items.repeat(500),
        previous: Buffer::Host(once.previous.host().repeat(500)),
        targets: Buffer::Host(once.targets.host().repeat(500)),
        mel: Buffer::Host(once.mel.host().repeat(500)),
        ..Features::empty(&cpu)?
    };
    let got = train_on(&model, &often)?.1;
    let expected = train_on(&model, &once)?.1;
    for tensor in model.spec.layout().parameters {
        let error = relative_error(&got[tensor.range()], &expected[tensor.range()]);
        assert!(error < 2e-5, "{}: {error:e}", tensor.name);
    }
    Ok(())
}

#[test]
fn an_lstm_survives_16384_steps() -> Result<()> {
    let model = Model::initial(testing::lstm(2, 2, 1, 0.0, 4, 2).with_hop(256).with_bits(6), 0);
    let (nll, gradient) = train(&model, &[64])?;
    assert_eq!(nll.len(), 16_384);
    let recurrent = &gradient[model.spec.layout().get("lstm.weight_hh_l0").range()];
    assert!(recurrent.iter().all(|grad| grad.is_normal()));
    Ok(())
}

#[test]
fn the_stepper_follows_the_full_pass() -> Result<()> {
    for device in test_devices() {
        for model in small_models().map(|spec| Model::initial(spec, 0)) {
            let compute = Compute { kernels: Kernels::Reference, precision: None };
            let mut stepper = open_stepper(&model, &device, compute)?.value;
            testing::check_stepper(&model, &mut *stepper, Precision::F32, &[3, 1])?;
        }
    }
    Ok(())
}
