//! The memory check's estimate, against the peak of live allocations that the run then has.

use serde_json::Value;

use crate::scene::Scene;
use crate::support::{number, write_tone};

const WAVENET: &str = "--config=wavenet-small --set=model.layers=4";
const LSTM: &str = "--config=lstm-small --set=model.layers=2 --set=model.embed=40 --set=model.hidden=64";
const SPECTRAL: &str = "--config=spectral-small --set=model.rounds=1 --set=model.stages=2 --set=model.source=none";
const PITCHED: &str = "--config=spectral-small --set=model.rounds=1 --set=model.stages=2 --set=model.source=pitch";

/// One step of `items` × 16 frames, its validation on a clip of `seconds`, its sample and its checkpoint.
fn train(flags: &str, items: usize, seconds: f64) -> Value {
    let scene = Scene::new();
    write_tone(scene.path("clip.wav"), 0.25);
    write_tone(scene.path("valid.wav"), seconds);
    let shape = format!("--steps=1 --batch-size={items} --set=train.segment_frames=16");
    scene.melwave(&format!("train clip.wav --valid=valid.wav --out=run {shape} {flags}")).json()
}

/// The estimate may be above the peak by so many `times`, beyond a fixed allowance.
fn assert_bounds(flags: &str, items: usize, seconds: f64, times: f64) {
    for device in train(flags, items, seconds)["devices"].as_array().unwrap() {
        let [peak, estimate] = ["peak_mib", "estimated_mib"].map(|key| number(&device[key]));
        assert!(peak > 0.0 && (peak..times * peak + 64.0).contains(&estimate), "{flags}: {device}");
    }
}

#[test]
fn the_estimate_bounds_the_peak_of_a_step() {
    for model in [WAVENET, LSTM, SPECTRAL, PITCHED] {
        assert_bounds(&format!("{model} --device-ids=cpu --precision=f32"), 12, 0.1, 1.25);
    }
}

#[test]
fn the_estimate_follows_the_largest_recipe() {
    let recipes = r#"--set=train.recipes=["cosyvoice2"]"#;
    assert_bounds(&format!("{PITCHED} {recipes} --device-ids=cpu --precision=f32"), 12, 0.1, 1.25);
}

#[test]
fn the_estimate_covers_validation_beside_a_pipeline() {
    assert_bounds(&format!("{WAVENET} --device-ids=cpu:0,cpu:1 --split=layers --precision=f32"), 1, 2.0, 1.25);
}

#[test]
#[ignore = "slow"]
fn the_estimate_bounds_the_other_kernels_and_splits() {
    for model in [WAVENET, LSTM, SPECTRAL, PITCHED] {
        assert_bounds(&format!("{model} --device-ids=cpu --precision=bf16"), 24, 0.1, 1.25);
        assert_bounds(&format!("{model} --device-ids=cpu:0,cpu:1 --split=layers"), 24, 0.1, 1.5);
        assert_bounds(&format!("{model} --device-ids=cpu --kernels=reference"), 4, 0.1, 1.6);
    }
}

#[cfg(feature = "cuda")]
#[test]
fn the_estimate_bounds_the_peak_on_a_gpu() {
    for model in [WAVENET, LSTM] {
        assert_bounds(&format!("{model} --device-ids=0"), 4, 0.02, 1.1);
    }
    assert_bounds(&format!("{WAVENET} --device-ids=0,0 --split=layers --precision=f32"), 1, 0.3, 1.1);
}
