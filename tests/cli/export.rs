//! `melwave export`, and its files in the programs that load them.

use std::path::Path;

use serde_json::{Value, json};

use crate::scene::Scene;
use crate::support::{in_checkout, number, python};

const TINY_SPECTRAL: &str = "--config=spectral-small --steps=1 --batch-size=1 --set=model.rounds=2 --set=model.source=none \
                             --set=model.source=none --set=model.stages=2 --set=model.width=8 \
                             --set=train.segment_frames=16";

fn with_tiny_spectral_model(flags: &str) -> Scene {
    let scene = Scene::new();
    scene.melwave(&format!("train audio --out run --device-ids=cpu {TINY_SPECTRAL} {flags}")).ok();
    scene
}

#[test]
fn an_export_repeats_and_replaces_no_input() {
    let scene = with_tiny_spectral_model("");
    let result = scene.melwave("export run --recipe bigvgan --out new/a.onnx").json();
    assert_eq!((&result["rate"], &result["mels"]), (&24000.into(), &100.into()));
    scene.melwave("export run/model.safetensors --recipe bigvgan --out b.onnx").ok();
    assert!(scene.read("new/a.onnx") == scene.read("b.onnx") && result["bytes"] == scene.read("b.onnx").len());

    let model = scene.read("run/model.safetensors");
    crate::support::symlink("run/model.safetensors", scene.path("link.onnx"));
    assert!(scene.melwave("export run --out link.onnx").fails(2).contains("overwrite the input"));
    assert!(scene.melwave("export run --out audio/0.wav").fails(2).contains(".onnx"));
    assert!(scene.melwave("export run --recipe whisper --out c.onnx").fails(2).contains("n_fft"));
    assert!(scene.melwave("export run --stream --out c.onnx").fails(2).contains("pitch source"));
    assert!(scene.read("run/model.safetensors") == model && !scene.path("c.onnx").exists());
}

#[test]
fn other_kinds_are_refused_with_the_reason() {
    let scene = Scene::new();
    scene.train("run", "--steps=1").ok();
    assert!(scene.melwave("export run --out a.onnx").fails(2).contains("one sample at a time"));
    assert!(scene.melwave("export griffin-lim --out a.onnx").fails(2).contains("not a model"));
    assert!(!scene.path("a.onnx").exists());
}

/// Cuts mels of so many `frames` out of real speech, and holds the exported model to `synth` on them.
fn check(scene: &Scene, program: &str, model: &Path, recipe: &str, frames: &str) -> Value {
    let script = |step: &str, more: &str| python("tests/cli/check_onnx.py", [step.into(), scene.path(""), more.into()]);
    let speech = in_checkout("../shared/speech/ljspeech/test");
    scene.melwave(&format!("preprocess --out dataset --npy --device-ids=cpu --recipe {recipe}")).arg(speech).ok();
    script("cut", frames);
    scene.melwave(&format!("export --out model.onnx --recipe {recipe}")).arg(model).ok();
    let synth = scene.melwave(&format!("synth --device-ids=cpu --precision=f32 --trust-mels --recipe {recipe}"));
    synth.arg(model).line("mels --out speech").ok();
    let result: Value = serde_json::from_str(&script(program, "")).unwrap();
    let decibels = result["decibels"].as_array().unwrap();
    assert!(decibels.len() == frames.split(' ').count() && decibels.iter().all(|each| number(each) > 50.0), "{result}");
    result
}

#[test]
#[ignore = "reads ../shared and needs onnxruntime"]
fn onnxruntime_speaks_as_synth_from_one_frame_to_a_minute() {
    let model = in_checkout("../shared/models/spectral-small.safetensors");
    let result = check(&Scene::new(), "runtime", &model, "tacotron2", "1 2 7 60 60 60 5168");
    assert!(number(&result["pesq_against_synth"]) > 4.6, "{result}");
    let metadata = &result["metadata"];
    assert_eq!((&metadata["model_type"], &metadata["sample_rate"]), (&"hifigan".into(), &"22050".into()));
    let header: Value = serde_json::from_str(metadata["melwave"].as_str().unwrap()).unwrap();
    assert_eq!((&header["format"], &header["model"]["stages"]), (&2.into(), &3.into()));
}

#[test]
#[ignore = "reads ../shared and needs onnxruntime"]
fn other_recipes_and_odd_shapes_are_inside_the_file() {
    for recipe in ["coqui", "nemo"] {
        check(&Scene::new(), "runtime", &in_checkout("../shared/models/spectral-small.safetensors"), recipe, "40 40");
    }
    let scene = with_tiny_spectral_model("--set=mel.recipe=whisper");
    check(&scene, "runtime", &scene.path("run"), "whisper", "3 40 40");
}

#[test]
#[ignore = "reads ../shared and needs onnxruntime"]
fn the_pitch_source_is_the_peers_in_onnxruntime_whole_and_as_a_stream() {
    let scene = Scene::new();
    let clip = in_checkout("../shared/speech/ljspeech/test/LJ002-0020.flac");
    for (name, stages, [rate, n_fft, win, hop, pad]) in [
        ("models/universal-small", 4, [22_050, 1024, 1024, 256, 384]),
        ("../shared/models/pitched-small", 4, [22_050, 1024, 1024, 256, 512]),
        ("../shared/models/pitched-base", 8, [44_100, 2048, 2048, 512, 768]),
        ("../shared/models/pitched-small", 4, [24_000, 1920, 1920, 480, 720]),
        ("../shared/models/pitched-small", 4, [24_000, 2048, 1200, 300, 1024]),
        ("../shared/models/pitched-small", 4, [16_000, 1024, 1024, 160, 0]),
    ] {
        let model = in_checkout(&format!("{name}.safetensors"));
        let keys = json!({"recipe": "tacotron2", "rate": rate, "n_fft": n_fft, "win": win, "hop": hop, "pad": pad});
        let flags = keys.as_object().unwrap().iter().map(|(key, value)| format!("--set=mel.{key}={value}"));
        for line in ["export --out whole.onnx", "export --stream --out stream.onnx"] {
            scene.melwave(line).arg(&model).args(flags.clone()).ok();
        }
        let arguments = [scene.path(""), model, clip.clone(), keys.to_string().into()];
        let result: Value = serde_json::from_str(&python("tests/cli/check_pitched_onnx.py", arguments)).unwrap();
        assert!(number(&result["against_peer"]) > 45.0 && number(&result["same_pitch"]) >= 0.99, "{keys}: {result}");
        assert!(result["streams"].as_array().unwrap().iter().all(|each| number(each) > 45.0), "{keys}: {result}");
        assert_eq!(result["delay"], (stages + 2) * hop + pad);
    }
}

#[test]
#[ignore = "reads ../shared and needs sherpa-onnx"]
fn sherpa_onnx_speaks_a_matcha_model_through_it() {
    assert_eq!(check(&Scene::new(), "sherpa", Path::new("universal"), "hifigan", "150")["rate"], 22050);
}
