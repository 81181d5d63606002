use std::collections::HashMap;
use std::path::Path;

use anyhow::Result;
use candle_core::{DType, Tensor};
use melwave_core::Frames;
use melwave_core::spectral::Plan;
use melwave_core::spectral::constants::MARGIN;
use melwave_core::spectral::pitched::{GivenPitch, first_turn};
use melwave_core::testing::voiced_mel;
use melwave_kernels::Precision;

use super::testing::{Check, Example, Group, recipe};
use super::{fused_with_loss, reference, reference_with_loss};
use crate::config::{Architecture, Config, Overlay};
use crate::device::{Device, test_devices};
use crate::model::testing::relative_error;
use crate::model::{Compute, Kernels, Model, Sampling, open_speaker};

/// `scripts/make_spectral_fixtures.py` wrote them. The models are also the fixtures of formats 2 and 3.
const FIXTURES: [&str; 4] = ["spectral", "spectral-whisper", "pitched", "pitched-further"];

/// A model, and what PyTorch computes with it.
struct Fixture {
    model: Model,
    pytorch: HashMap<String, Tensor>,
}

impl Fixture {
    fn load(name: &str) -> Result<Self> {
        let folder = Path::new("tests/fixtures/models");
        let pytorch = folder.join(format!("{name}-pytorch.safetensors"));
        Ok(Self {
            model: Model::load(&folder.join(format!("{name}.safetensors")))?,
            pytorch: candle_core::safetensors::load(pytorch, &candle_core::Device::Cpu)?,
        })
    }

    fn floats(&self, name: &str) -> Vec<f32> {
        self.pytorch[name].flatten_all().and_then(|tensor| tensor.to_vec1()).unwrap()
    }

    fn speak(&self, device: &Device, kernels: Kernels, clip: Frames) -> Result<Vec<f32>> {
        let compute = Compute { kernels, precision: Some(Precision::F32) };
        let sampling = Sampling { seed: 7, streams: None };
        let mut clips = vec![Vec::new()];
        open_speaker(&self.model, device, compute, sampling, &Default::default())?.value.speak(&[clip], &mut clips)?;
        Ok(clips.remove(0))
    }

    fn example(&self) -> Result<Example> {
        let keys: Vec<u32> = self.pytorch["keys"].to_dtype(DType::U32)?.to_vec1()?;
        let turns = keys.iter().map(|&key| first_turn(key)).collect();
        Ok(Example {
            keys,
            frames: self.pytorch["mel"].dim(1)?,
            mel: self.floats("mel"),
            real: self.floats("real"),
            pitch: self.pytorch.contains_key("pitch").then(|| GivenPitch {
                hertz: self.floats("pitch"),
                found: Vec::new(),
                turns,
            }),
            input: None,
            recipe: 0,
        })
    }
}

fn forms() -> Result<Vec<(Device, Kernels)>> {
    let fused = test_devices().into_iter().map(|device| (device, Kernels::Fused));
    Ok([(Device::cpu(1)?, Kernels::Reference)].into_iter().chain(fused).collect())
}

#[test]
fn a_file_from_pytorch_speaks_as_it_does_there_and_is_saved_unchanged() -> Result<()> {
    let scratch = tempfile::tempdir()?;
    for name in FIXTURES {
        let fixture = Fixture::load(name)?;
        let Example { mel, frames, pitch, .. } = fixture.example()?;
        let clip = Frames { mel: &mel[..mel.len() / 2], pitch: pitch.as_ref().map(|pitch| &pitch.hertz[..frames]) };
        for (device, kernels) in forms()? {
            let samples = fixture.speak(&device, kernels, clip)?;
            assert!(relative_error(&samples, &fixture.floats("spoken")) < 1e-4, "{name}, {kernels:?}");
        }
        fixture.model.save(&scratch.path().join(name))?;
        assert_eq!(Model::load(&scratch.path().join(name))?, fixture.model);
    }
    Ok(())
}

#[test]
fn a_refined_pitch_and_noise_in_the_place_of_pulses_are_those_of_pytorch() -> Result<()> {
    let fixture = Fixture::load("pitched-further")?;
    for (device, kernels) in forms()? {
        let samples = fixture.speak(&device, kernels, fixture.floats("found_mel")[..].into())?;
        // 45 dB, since each form finds the pitch itself.
        assert!(relative_error(&samples, &fixture.floats("found_spoken")) < 5.6e-3, "{kernels:?}");
    }
    Ok(())
}

#[test]
fn each_network_with_its_loss_has_the_losses_and_gradients_of_pytorch() -> Result<()> {
    for name in FIXTURES {
        let fixture = Fixture::load(name)?;
        let Model { spec, weights } = &fixture.model;
        let Architecture::Spectral(config) = spec.model else { unreachable!("the fixtures are spectral") };
        let plan = Plan::whole(config, &spec.mel);
        let example = fixture.example()?;
        let scored = ((example.frames - 2 * MARGIN) * spec.mel.hop) as f32;
        let cpu = Device::cpu(1)?;
        let mut groups = vec![Group::new(reference_with_loss(&plan, &cpu)?, &plan, &cpu)];
        for device in test_devices() {
            let network = fused_with_loss(&plan, &device, Precision::F32)?.expect("the FFTs fit");
            groups.push(Group::new(network, &plan, &device));
        }
        for (form, mut group) in groups.into_iter().enumerate() {
            group.load_weights(weights)?;
            let trained = group.train(&[&example])?;
            let losses: Vec<f32> = trained.outputs[0].iter().map(|sum| sum / scored).collect();
            assert!(relative_error(&losses, &fixture.floats("losses")) < 1e-5, "{name}, form {form}: {losses:?}");
            let to_mean = (2.0 * scored * example.loss_scale()).recip();
            for tensor in &plan.layout.parameters {
                let own: Vec<f32> = trained.gradient[tensor.range()].iter().map(|value| value * to_mean).collect();
                // PyTorch gives none for the octaves that the recipe lacks.
                if !fixture.pytorch.contains_key(&tensor.name) {
                    assert!(own.iter().all(|&value| value == 0.0), "{name}, form {form}, {}", tensor.name);
                    continue;
                }
                let error = relative_error(&own, &fixture.floats(&tensor.name));
                assert!(error < 2e-3, "{name}, form {form}, {}: {error:e}", tensor.name);
            }
        }
    }
    Ok(())
}

#[test]
fn the_references_lanes_add_up_in_every_group_and_wild_frames_stay_finite() -> Result<()> {
    let cpu = Device::cpu(1)?;
    let check = || Check::new([1, 2, 1, 3], &recipe(256, 100), &cpu, Precision::F32);
    check().batches(&[(1, 3)]).cuts(&[1]).run(reference)?;
    check().speak(&[(1, 1), (2, 7)], reference)
}

#[test]
fn with_the_pitch_source_the_references_stream_is_the_fused_kernels_whole_clip() -> Result<()> {
    let model = Fixture::load("pitched")?.model;
    let mels = model.spec.mel.mels;
    let mel = voiced_mel(&model.spec.mel, 70, 0);
    let open = |kernels| {
        let compute = Compute { kernels, precision: Some(Precision::F32) };
        open_speaker(&model, &Device::cpu(1)?, compute, Sampling::default(), &Default::default())
    };
    let whole = open(Kernels::Fused)?.value.push(mel[..].into(), true)?;
    let mut speaker = open(Kernels::Reference)?.value;
    let mut samples = Vec::new();
    for piece in [0..1, 1..9, 9..60, 60..61, 61..70] {
        samples.extend(speaker.push(mel[piece.start * mels..piece.end * mels].into(), false)?);
        assert_eq!(samples.len() / model.spec.mel.hop, piece.end.saturating_sub(speaker.lookahead()));
    }
    samples.extend(speaker.push(Frames::default(), true)?);
    assert!(relative_error(&samples, &whole) < 1e-4);
    Ok(())
}

#[test]
fn initial_weights_have_the_spread_of_the_peers() -> Result<()> {
    let model = Model::without_statistics(&Config::resolve(&[Overlay::open(Path::new("spectral-base"))?])?);
    let layout = model.spec.layout();
    let uniform = |fan: f32| (3.0 * fan).sqrt().recip();
    for (name, expected) in [
        ("band", 0.3),
        ("stages.0.read.3.weight", uniform(256.0)),
        ("stages.7.blocks.1.conv.weight", (1.0 / 15.0 + uniform(15.0).powi(2) / 4.0).sqrt()),
        ("stages.7.blocks.1.up.bias", uniform(96.0)),
        ("stages.3.write.0.weight", 0.05 * uniform(96.0)),
        ("stages.3.write.0.bias", 0.0),
    ] {
        let values = &model.weights[layout.get(name).range()];
        let size = (values.iter().map(|value| value * value).sum::<f32>() / values.len() as f32).sqrt();
        assert!((size - expected).abs() <= 0.06 * expected, "{name}: {size}");
    }
    Ok(())
}
