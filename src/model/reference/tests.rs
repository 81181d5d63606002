use anyhow::Result;

use crate::device::{Device, test_devices};
use crate::kernels::Precision;
use crate::model::testing::{self, Check, features, reference};
use crate::model::{Kernels, Layout, Model, Pass, Spec, Training, open_stepper};

/// Each row's NLL, and the gradient of their mean.
fn train(model: &Model, frames: &[usize]) -> Result<(Vec<f32>, Vec<f32>)> {
    let (cpu, layout) = (Device::cpu(1)?, Layout::whole(&model.spec));
    let (mut stage, features) = (reference(&model.spec, &layout, &cpu)?, features(&model.spec, frames, 0, &cpu)?);
    let training = Training { loss_scale: 1.0 / features.rows() as f32, seed: 1, step: 1 };
    let pass = Pass { features: &features, lane: 0, training: Some(training) };
    let (mut nll, mut gradient) = (cpu.zeros(0)?, cpu.zeros(layout.len())?);
    stage.load_weights(&cpu.upload(&model.weights)?)?;
    stage.forward(pass, None, None, &mut nll)?;
    stage.backward(pass, None, None, &mut gradient)?;
    Ok((nll.to_vec()?, gradient.to_vec()?))
}

fn small_models() -> [Spec; 2] {
    [testing::wavenet(4, 3, 5, 7, 6), testing::lstm(5, 6, 3, 0.3, 7, 4)].map(|spec| spec.with_hop(5).with_bits(6))
}

#[test]
fn a_chain_of_stages_on_any_device_is_the_whole_model() -> Result<()> {
    for device in test_devices() {
        for spec in small_models() {
            Check::new(spec, &device, Precision::F32).cuts(&[1, 2]).run(reference)?;
        }
    }
    Ok(())
}

#[test]
fn gradients_match_finite_differences() -> Result<()> {
    for spec in small_models() {
        let (model, frames) = (Model::initial(spec, 2), [2, 1, 3]);
        let gradient = train(&model, &frames)?.1;
        for tensor in Layout::whole(&model.spec).parameters {
            let norm = gradient[tensor.range()].iter().map(|slope| slope * slope).sum::<f32>().sqrt();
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
fn an_lstm_survives_16384_steps() -> Result<()> {
    let model = Model::initial(testing::lstm(2, 2, 1, 0.0, 4, 2).with_hop(256).with_bits(6), 0);
    let (nll, gradient) = train(&model, &[64])?;
    assert_eq!(nll.len(), 16_384);
    let recurrent = &gradient[Layout::whole(&model.spec).get("lstm.weight_hh_l0").range()];
    assert!(recurrent.iter().all(|slope| slope.is_normal()));
    Ok(())
}

#[test]
fn the_stepper_follows_the_full_pass() -> Result<()> {
    for device in test_devices() {
        for model in small_models().map(|spec| Model::initial(spec, 0)) {
            let mut stepper = open_stepper(&model, &device, Kernels::Reference, None)?.stage;
            testing::check_stepper(&model, &mut *stepper, Precision::F32, &[3, 1])?;
        }
    }
    Ok(())
}
