use std::path::Path;

use anyhow::Result;

use crate::config::{Config, Layer};
use crate::device::test_devices;
use crate::model::testing::relative_error;
use crate::model::{Compute, Kernels, Model, Sampling, open_speaker};
use melwave_kernels::Precision;

/// `scripts/make_spectral_fixtures.py` wrote the files. The models are also the fixtures of format 2.
#[test]
fn a_file_from_pytorch_speaks_as_it_does_there_and_is_saved_unchanged() -> Result<()> {
    let (folder, scratch) = (Path::new("tests/fixtures/models"), tempfile::tempdir()?);
    for name in ["spectral", "spectral-whisper"] {
        let model = Model::load(&folder.join(format!("{name}.safetensors")))?;
        let file = folder.join(format!("{name}-pytorch.safetensors"));
        let pytorch = candle_core::safetensors::load(file, &candle_core::Device::Cpu)?;
        let (mel, expected) = (pytorch["mel"].get(0)?.flatten_all()?.to_vec1()?, pytorch["spoken"].to_vec1()?);
        for device in test_devices() {
            let compute = Compute { kernels: Kernels::Auto, precision: Some(Precision::F32) };
            let mut speaker = open_speaker(&model, &device, compute, Sampling { seed: 7, streams: None })?.stage;
            let mut clips = vec![Vec::new()];
            speaker.speak(&[&mel], &mut clips)?;
            assert!(relative_error(&clips[0], &expected) < 1e-4, "{name}");
        }
        model.save(&scratch.path().join(name))?;
        assert_eq!(Model::load(&scratch.path().join(name))?, model);
    }
    Ok(())
}

#[test]
fn initial_weights_have_the_spread_of_the_peers() -> Result<()> {
    let model = Model::without_statistics(&Config::resolve(&[Layer::open(Path::new("spectral-base"))?])?);
    let layout = model.spec.layout();
    let uniform = |fan: f32| (3.0 * fan).sqrt().recip();
    for (name, expected) in [
        ("band", 0.3),
        ("stages.0.read.3.weight", uniform(192.0)),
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
