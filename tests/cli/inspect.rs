//! `melwave inspect`, and the pictures of a run.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use crate::support::{binary, in_checkout, melwave, number, python, with_tiny_model};

/// The JSON and the text about `path`, after checking that a picture is drawn.
fn inspect(folder: impl AsRef<Path>, path: &str) -> (Value, String) {
    let plot = folder.as_ref().join("plots/new.png");
    let text = melwave(&folder).args(["inspect", path, "--plot"]).arg(&plot).ok().stdout;
    let bytes = fs::read(&plot).unwrap();
    assert!(bytes.starts_with(b"\x89PNG") && bytes.len() > 2_000);
    fs::remove_file(plot).unwrap();
    (melwave(&folder).args(["inspect", path]).json(), text)
}

fn has(json: &Value, expected: Value) {
    for (key, value) in expected.as_object().unwrap() {
        assert_eq!(&json[key], value, "{key} of {json}");
    }
}

#[test]
fn audio_folders_datasets_and_mels_are_explained() {
    let folder = tempfile::tempdir().unwrap();
    fs::create_dir(folder.path().join("in")).unwrap();
    for (from, to) in [("lossless/stereo.wav", "a.wav"), ("lossless/16.flac", "b.flac"), ("lossy/pages.opus", "c.opus")]
    {
        fs::copy(in_checkout("tests/fixtures/audio").join(from), folder.path().join("in").join(to)).unwrap();
    }
    fs::write(folder.path().join("in/empty.wav"), "").unwrap();
    fs::write(folder.path().join("list.txt"), "in/a.wav|text\nin/gone.wav\n").unwrap();
    melwave(&folder).line("preprocess in --out set --npy --recipe hifigan --set mel.fmax=7600").ok();

    let (audio, text) = inspect(&folder, "in/a.wav");
    has(&audio, json!({ "kind": "audio", "format": "WAV, 16-bit", "rate": 22050, "channels": 2, "samples": 3001 }));
    assert!(text.contains("22050 Hz, 2 channels") && text.contains("0.136 s"), "{text}");

    let (all, text) = inspect(&folder, "in");
    has(
        &all,
        json!({ "kind": "folder", "clips": 3, "rates": { "22050": 2, "48000": 1 }, "channels": { "1": 1, "2": 2 } }),
    );
    assert!((number(&all["seconds"]) - 3.0 * 3001.0 / 22050.0).abs() < 1e-3);
    assert!(text.contains("cannot use in/empty.wav: the file is empty"), "{text}");
    assert!(inspect(&folder, "list.txt").1.contains("line 2 of list.txt"));

    let (dataset, text) = inspect(&folder, "set");
    has(&dataset, json!({ "kind": "dataset", "clips": 3 }));
    assert!(text.contains("set/b, like set/a") && !text.contains("checksum"), "{text}");
    assert!(text.contains("hifigan") && text.contains("changed: mel.fmax is 7600"), "{text}");
    has(&inspect(&folder, "set/mel/a.npy").0, json!({ "kind": "mel", "mels": 80, "frames": 11, "type": "float32" }));
    has(&inspect(&folder, "set/mel").0, json!({ "clips": 0, "mel_files": { "80": 3 } }));

    let file = folder.path().join("set/dataset.melwave");
    let mut bytes = fs::read(&file).unwrap();
    bytes[1_000] ^= 1;
    fs::write(file, bytes).unwrap();
    assert!(inspect(&folder, "set/dataset.melwave").1.contains("fails its checksum"));
}

#[test]
fn models_and_runs_are_explained() {
    let folder = with_tiny_model("--set train.log_every=1 --set train.checkpoint_every=1");
    let (model, text) = inspect(&folder, "run/model.safetensors");
    let bytes = fs::read(folder.path().join("run/model.safetensors")).unwrap();
    let tensors = safetensors::SafeTensors::deserialize(&bytes).unwrap();
    let values: usize = tensors.iter().map(|(_, tensor)| tensor.data().len() / 4).sum();
    has(&model, json!({ "kind": "model", "parameters": values - 2 * 80, "receptive_field": 8 }));
    assert!(text.contains("tacotron2: 22050 Hz"), "{text}");

    has(&inspect(&folder, "run/config.toml").0, json!({ "kind": "config", "parameters": model["parameters"] }));

    let (run, text) = inspect(&folder, "run");
    has(&run, json!({ "kind": "run", "step": 2, "steps": 2, "finished": true, "parameters": model["parameters"] }));
    assert!(text.contains("step 2 of 2 (100%), finished"), "{text}");
    assert_eq!(inspect(&folder, "run/metrics.jsonl").0, run);
    let best = run["best"]["checkpoint"].as_str().unwrap();
    has(&inspect(&folder, best).0, json!({ "kind": "checkpoint", "step": run["best"]["step"] }));

    fs::write(folder.path().join("run/checkpoints/step-00000002.safetensors"), "cut").unwrap();
    let (run, text) = inspect(&folder, "run");
    has(&run, json!({ "step": 2, "saved_step": 1, "finished": false }));
    assert!(text.contains("step-00000002.safetensors is damaged"), "{text}");
}

#[test]
fn a_plot_never_replaces_what_the_command_reads() {
    let folder = tempfile::tempdir().unwrap();
    fs::create_dir(folder.path().join("in")).unwrap();
    let clip = fs::read(in_checkout("data/demo/synthetic-02.flac")).unwrap();
    fs::write(folder.path().join("in/a.flac"), &clip).unwrap();
    fs::write(folder.path().join("config.png"), "[mel]").unwrap();
    crate::support::symlink("in/a.flac", folder.path().join("link.png"));
    melwave(&folder).line("preprocess in --out set --npy").ok();
    for line in [
        "in --plot link.png",
        "set/mel/a.npy --audio in/a.flac --plot link.png",
        "set --config config.png --plot config.png",
    ] {
        assert!(
            melwave(&folder).line(&format!("inspect {line}")).fails(2).contains("would overwrite the input"),
            "{line}"
        );
    }
    assert!(fs::read(folder.path().join("in/a.flac")).unwrap() == clip);
}

/// Windows allows no line break in a name.
#[cfg(unix)]
#[test]
fn what_is_printed_about_a_mel_and_its_clip_is_a_config_that_makes_that_mel() {
    let folder = tempfile::tempdir().unwrap();
    for (number, name) in [(2, "a\n[x.flac"), (3, "b.flac")] {
        fs::copy(in_checkout(&format!("data/demo/synthetic-0{number}.flac")), folder.path().join(name)).unwrap();
    }
    let keys = "--set mel.mels=32 --set mel.fmin=60 --set mel.hop=200 --set mel.log=log10";
    melwave(&folder).line(&format!("preprocess . --out set --npy {keys}")).ok();
    let about = ["inspect", "set/mel/a\n[x.npy", "--audio"];
    let text = melwave(&folder).args(about).args(["a\n[x.flac", "--plot", "a\n.png"]).ok().stdout;
    assert!(text.contains("the same mel"), "{text}");
    fs::write(folder.path().join("MEL.TOML"), text).unwrap();
    assert_eq!(
        melwave(&folder).line("inspect MEL.TOML").json()["mel"],
        melwave(&folder).line("inspect set").json()["mel"]
    );
    assert!(melwave(&folder).args(about).arg("b.flac").fails(1).contains("nothing fits"));
}

#[test]
#[ignore = "needs PyTorch and ../shared"]
fn drawn_settings_are_recovered() {
    python("peer/check_inspect.py", [binary(), in_checkout("../shared/speech/voices/test")]);
}

#[test]
fn mistakes_get_a_cause_and_a_remedy() {
    let folder = tempfile::tempdir().unwrap();
    for name in ["a.wav", "a.npy", "a.safetensors"] {
        fs::write(folder.path().join(name), "nothing of the kind").unwrap();
        assert!(melwave(&folder).args(["inspect", name]).fails(1).contains(name));
    }
    fs::create_dir_all(folder.path().join("models/voice/checkpoints")).unwrap();
    fs::write(folder.path().join("models/voice/config.toml"), "").unwrap();
    assert!(melwave(&folder).line("inspect models").fails(2).contains("such as models/voice"));
    assert!(melwave(&folder).line("inspect gone").fails(2).contains("gone does not exist"));
    assert!(melwave(&folder).line("inspect a.wav --plot a.wav").fails(2).contains("does not end in .png"));
}
