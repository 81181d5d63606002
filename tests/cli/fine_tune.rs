//! A run keeps to its `--init`, and is held to being no worse than it.

use std::fs;
use std::path::PathBuf;

use crate::scene::{ENDLESS, LSTM, SPECTRAL, Scene, WAVENET};
use crate::support::{in_checkout, number};

/// This decay wipes out what a model has learned, and does not make it diverge.
const FORGETS: &str = "--steps=2 --set=train.learning_rate=0.1 --set=train.weight_decay=10 --set=train.warmup_steps=0 \
                       --set=train.ema_decay=0 --set=train.checkpoint_every=1";

#[test]
fn a_fine_tune_that_ends_worse_fails_and_its_start_stays_the_best() {
    for (model, devices) in
        [(WAVENET, "cpu:0,cpu:1 --split=layers"), (LSTM, "cpu:0,cpu:1 --primary=cpu:1"), (SPECTRAL, "cpu")]
    {
        let scene = Scene::new();
        scene.train("base", &format!("{model} --steps=60 --set=train.learning_rate=1e-2")).ok();
        let flags = format!("{model} --init base {FORGETS} --device-ids={devices}");
        let assert_fails = || {
            let stderr = scene.train("run", &flags).fails(1);
            assert!(stderr.contains("worse than its --init") && stderr.contains("run/best.safetensors"), "{stderr}");
            assert!(scene.read("run/best.safetensors") == scene.read("base/model.safetensors"));
            assert!(scene.read("run/model.safetensors") != scene.read("base/model.safetensors"));
            let validations = scene.metrics("run").into_iter().filter(|metric| metric["loss"].is_null());
            assert_eq!(validations.map(|metric| number(&metric["step"])).collect::<Vec<_>>(), [0.0, 2.0]);
        };
        assert_fails();
        // Resumed when finished, and then as after a kill in its last step.
        assert_fails();
        fs::remove_file(scene.checkpoints("run").pop().unwrap()).unwrap();
        assert_fails();
        assert_eq!(scene.melwave("inspect run").json()["best"]["checkpoint"], "run/best.safetensors");
    }
}

#[test]
fn the_shipped_wavenet_is_no_worse_for_a_fine_tune_with_its_defaults() {
    let scene = Scene::new();
    let train = scene.melwave("train --out run --steps=25 --batch-size=1 --device-ids=cpu --init");
    train.args([in_checkout("models/ljspeech.safetensors"), in_checkout("data/demo/synthetic-02.flac")]).ok();
    assert_eq!(scene.melwave("inspect run").json()["best"]["step"], 25);
}

#[test]
fn a_fine_tune_begins_with_its_kinds_defaults_and_resumes_with_its_own() {
    for (model, defaults) in [(WAVENET, "fine-tune-wavenet"), (LSTM, "fine-tune-lstm")] {
        let scene = Scene::new();
        scene.train("base", &format!("{model} --steps=1")).ok();
        let train = |flags: &str| scene.melwave("train audio --init base --batch-size=1 --device-ids=cpu").line(flags);
        let rate = |file: PathBuf| {
            let config: toml::Table = fs::read_to_string(file).unwrap().parse().unwrap();
            config["train"]["learning_rate"].as_float().unwrap()
        };
        train("--out new --steps=1").ok();
        assert_eq!(rate(scene.path("new/config.toml")), rate(in_checkout(&format!("configs/{defaults}.toml"))));
        train("--out old --steps=1 --set=train.learning_rate=3e-3 --set=train.speed_percent=0").ok();
        train("--out old --steps=2").ok();
        assert_eq!(rate(scene.path("old/config.toml")), 3e-3);
    }
}

#[test]
fn a_step_that_beats_the_start_becomes_the_best() {
    let scene = Scene::new();
    scene.train("base", "--steps=1").ok();
    scene.train("run", "--steps=10 --init base").ok();
    assert!(scene.read("run/best.safetensors") == scene.read("run/model.safetensors"));
    assert_eq!(scene.melwave("inspect run").json()["best"]["step"], 10);
}

#[test]
fn the_start_is_the_best_before_any_checkpoint_and_no_new_start_replaces_its_own_init() {
    let scene = Scene::new();
    scene.train("base", "--steps=1").ok();
    let flags = format!("{ENDLESS} --init base --set=train.checkpoint_every=1000 --set=train.valid_every=1000");
    drop(scene.under_way("run", scene.train("run", &flags)));
    assert!(scene.train("run", "--init run/best.safetensors").fails(2).contains("holds the --init model"));
    assert!(scene.read("run/best.safetensors") == scene.read("base/model.safetensors"));

    // A best model that was trained for is not given up with the checkpoints.
    scene.train("run", "--steps=3 --init base").ok();
    scene.checkpoints("run").iter().for_each(|file| fs::remove_file(file).unwrap());
    fs::remove_file(scene.path("run/model.safetensors")).unwrap();
    assert!(scene.train("run", "--steps=3 --init base").fails(2).contains("overwrite its best.safetensors"));
}

#[test]
fn a_resume_takes_no_other_init_than_the_first() {
    let scene = Scene::new();
    scene.train("base", "--steps=1").ok();
    assert!(scene.train("base", "--steps=2 --init universal").fails(2).contains("has no --init on record"));
    scene.train("run", "--steps=1 --init base").ok();
    let record = scene.read("run/command.json");
    fs::copy(scene.path("base/model.safetensors"), scene.path("copy.safetensors")).unwrap();
    for other in ["copy.safetensors", "universal", "missing", "run"] {
        let stderr = scene.train("run", &format!("--steps=2 --init {other}")).fails(2);
        assert!(stderr.contains(&format!("with --init {other}: the run began with --init ")), "{stderr}");
        assert!(stderr.contains("/base"), "{stderr}");
    }
    for same in ["./base/", "audio/../base", "base/model.safetensors"] {
        scene.train("run", &format!("--steps=2 --init {same}")).ok();
    }
    assert_eq!(scene.read("run/command.json"), record);

    let moved = Scene::new();
    for name in ["base", "run"] {
        fs::rename(scene.path(name), moved.path(name)).unwrap();
    }
    moved.train("run", "--steps=3 --init base").ok();
}

#[test]
fn a_recipe_holds_for_init_given_mels_and_a_resume() {
    let scene = Scene::new();
    scene.melwave("preprocess audio --out dataset --npy --recipe hifigan --device-ids cpu").ok();
    let train = |flags: &str| scene.melwave("train audio --out run --batch-size=1 --device-ids=cpu").line(flags);
    for flags in
        ["--steps=1 --init universal --mels dataset/mel --recipe hifigan", "--steps=2 --recipe hifigan", "--steps=3"]
    {
        train(flags).ok();
        assert_eq!(scene.melwave("inspect run").json()["mel"], scene.melwave("inspect dataset").json()["mel"]);
    }
    assert!(train("--recipe tacotron2").fails(2).contains("mel.pad was 384 and is now 512"));
}

#[test]
fn a_short_hold_out_has_the_loss_of_a_long_one() {
    let scene = Scene::new();
    fs::copy(in_checkout("data/demo/synthetic-02.flac"), scene.path("a.flac")).unwrap();
    let loss_in_pieces_of = |seconds: f64| {
        let row = |piece: u32| format!("a.flac,{},{}\n", seconds * f64::from(piece), seconds * f64::from(piece + 1));
        let rows: String = (0..(1.2 / seconds).round() as u32).map(row).collect();
        fs::write(scene.path("pieces.csv"), format!("path,start,end\n{rows}")).unwrap();
        number(&scene.melwave("eval universal pieces.csv --device-ids cpu").json()["loss"])
    };
    let whole = loss_in_pieces_of(1.2);
    for seconds in [0.3, 0.15, 0.05] {
        let ratio = loss_in_pieces_of(seconds) / whole;
        assert!((0.67..1.5).contains(&ratio), "{seconds} s: {ratio}");
    }
}
