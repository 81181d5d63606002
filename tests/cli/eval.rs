//! `melwave eval`.

use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::support::{in_checkout, melwave, number, python, with_tiny_model};

#[test]
fn the_score_is_the_same_on_any_devices_and_kernels_and_from_a_dataset() {
    let folder = with_tiny_model("");
    let eval = |flags: &str| melwave(&folder).line("eval run --precision f32").line(flags).json();
    let plain = eval("wavs");
    assert_eq!(plain["samples"], (103 + 25 + 4) * 256);
    assert_eq!(plain["clips"][2]["name"], "deep/c");
    melwave(&folder).line("preprocess wavs --out dataset").ok();
    let shared = eval("wavs --device-ids cpu:0,cpu:1 --primary cpu:1");
    assert!(shared["devices"].as_array().unwrap().iter().all(|device| number(&device["clips"]) > 0.0), "{shared}");
    for other in [shared, eval("dataset"), eval("wavs --kernels reference")] {
        assert_eq!(other["samples"], plain["samples"]);
        assert!((number(&other["nll"]) - number(&plain["nll"])).abs() < 1e-4, "{other} against {plain}");
    }
}

#[test]
fn free_generation_is_measured_for_each_clip_beside_griffin_lim() {
    let folder = with_tiny_model("");
    let result = melwave(&folder).line("eval run wavs --generate").json();
    let clips = result["clips"].as_array().unwrap();
    let mean = clips.iter().map(|clip| number(&clip["mel_l1"])).sum::<f64>() / 3.0;
    assert!((number(&result["mel_l1"]) - mean).abs() < 1e-9);
    assert!(number(&result["griffin_lim"]["mel_l1"]) < mean / 2.0, "two steps of training make only noise: {result}");
    assert!(clips[2]["stoi"].is_null() && number(&result["stoi"]) < number(&result["griffin_lim"]["stoi"]));
    let table = melwave(&folder).line("eval run wavs/deep --generate").ok().stdout;
    assert!(table.contains("Griffin-Lim") && table.contains("-  c\n"), "{table}");
}

#[test]
fn a_model_or_dataset_of_another_recipe_is_refused_with_the_difference() {
    let folder = with_tiny_model("");
    melwave(&folder).line("preprocess wavs --out dataset --recipe hifigan").ok();
    assert!(melwave(&folder).line("eval run dataset").fails(2).contains("mel.pad is 384, not 512"));
    assert!(melwave(&folder).line("eval run wavs --set mel.hop=200").fails(2).contains("mel.hop is 256, not 200"));
}

fn test_clips() -> Vec<PathBuf> {
    let entries = in_checkout("../shared/speech/ljspeech/test").read_dir().unwrap();
    let mut clips: Vec<PathBuf> = entries.map(|entry| entry.unwrap().path()).collect();
    clips.sort();
    clips.truncate(3);
    clips
}

fn assert_agrees_with_pytorch(model: &Path) {
    let clips = test_clips();
    let arguments = [model].into_iter().chain(clips.iter().map(PathBuf::as_path));
    let expected: Value = serde_json::from_str(&python("peer/score.py", arguments.clone())).unwrap();
    for (precision, tolerance) in [("f32", 1e-3), ("bf16", 1e-2)] {
        let flags = ["--kernels", "fused", "--precision", precision];
        let result = melwave(".").arg("eval").args(arguments.clone()).args(flags).json();
        assert_eq!(result["samples"], expected["samples"]);
        assert!(
            (number(&result["nll"]) - number(&expected["nll"])).abs() < tolerance,
            "{precision}: {result} against {expected}"
        );
    }
}

#[test]
#[ignore = "reads ../shared and needs PyTorch"]
fn models_that_pytorch_trained_score_as_in_pytorch() {
    for name in ["wavenet-base", "lstm-small"] {
        assert_agrees_with_pytorch(&in_checkout(&format!("../shared/models/{name}.safetensors")));
    }
}

#[test]
#[ignore = "reads ../shared and needs PyTorch"]
fn models_that_melwave_trained_score_as_in_pytorch() {
    let lstm = "--config lstm-small --set model.layers=3 --set model.hidden=64 --set model.dropout=0.1 --batch-size 8";
    for flags in ["--config demo --set audio.bits=9 --set mel.recipe=hifigan", lstm] {
        let run = tempfile::tempdir().unwrap();
        let schedule = "--steps 40 --set train.warmup_steps=5";
        melwave(".").line("train data/demo --out").arg(run.path()).line(schedule).line(flags).ok();
        assert_agrees_with_pytorch(&run.path().join("model.safetensors"));
    }
}

#[test]
#[ignore = "reads ../shared and needs PyTorch"]
fn the_example_loads_a_model_into_pytorch() {
    let folder = with_tiny_model("");
    let arguments = [folder.path().join("run/model.safetensors"), test_clips().remove(0)];
    let loaded: Value = serde_json::from_str(&python("examples/load_in_pytorch.py", &arguments)).unwrap();
    let own = melwave(".").line("eval --precision f32").args(&arguments).json();
    assert!((number(&own["nll"]) - number(&loaded["nll"])).abs() < 1e-3, "{own} against {loaded}");
}
