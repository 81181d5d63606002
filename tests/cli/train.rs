//! What `train` computes, and what it leaves.

use std::fs;

use serde_json::Value;

use crate::scene::{LSTM, Scene, WAVENET};
use crate::support::{TINY, in_checkout, number, python, read_wav, write_tone};

#[test]
fn a_run_learns_and_names_a_sample_to_play() {
    let scene = Scene::new();
    let result = scene.train("run", "--steps=30 --set=train.valid_every=20").json();
    assert_eq!((&result["step"], &result["finished"], &result["primary"]), (&30.into(), &true.into(), &"cpu".into()));
    assert!(result["samples_per_second"].as_f64().unwrap() > 0.0);

    let losses = scene.losses("run");
    let metrics = scene.metrics("run");
    assert!(losses[29] < losses[0] - 0.3 && result["loss"] == losses[29], "{losses:?}");
    let validations: Vec<_> = metrics.iter().filter(|metric| metric["valid_nll"].is_f64()).collect();
    assert_eq!(validations.iter().map(|metric| &metric["step"]).collect::<Vec<_>>(), [20, 30]);
    assert_eq!(result["valid_nll"], validations[1]["valid_nll"]);

    let (sample, rate) = read_wav(scene.path(result["sample"].as_str().unwrap()));
    assert_eq!((sample.len(), rate), (read_wav(scene.path("run/samples/original.wav")).0.len(), 22050));
    assert!(sample.iter().any(|&value| value != 0));
    for picture in ["run/loss.png", "run/samples/step-00000030.png"] {
        assert!(scene.read(picture).starts_with(b"\x89PNG"));
    }
    assert_eq!(fs::read_dir(scene.path("run/tensorboard")).unwrap().count(), 1);
}

#[test]
fn the_runs_own_config_repeats_it_and_another_seed_does_not() {
    let scene = Scene::new();
    scene.train("first", "--steps=4 --seed=7 --set=train.gain_db=3").ok();
    scene.melwave("train audio --out again --config first/config.toml --device-ids cpu --precision f32").ok();
    scene.assert_identical("again", "first");
    scene.train("other", "--steps=4 --seed=8 --set=train.gain_db=3").ok();
    assert_ne!(scene.losses("other"), scene.losses("first"));
}

#[test]
fn audio_a_dataset_and_given_mels_train_alike() {
    let scene = Scene::new();
    scene.melwave("preprocess audio --out dataset --npy --device-ids cpu").ok();
    scene.train("from-audio", "--steps=6").ok();
    scene.train_on("dataset", "from-dataset", "--steps=6").ok();
    scene.assert_agree("from-dataset", "from-audio");

    let tuned = "--steps=6 --init from-audio --set=train.gain_db=0 --set=train.speed_percent=0";
    scene.train("own", tuned).ok();
    scene.train("given", &format!("{tuned} --mels dataset/mel")).ok();
    scene.assert_agree("given", "own");
    fs::copy(scene.path("dataset/mel/5.npy"), scene.path("dataset/mel/4.npy")).unwrap();
    scene.train("swapped", &format!("{tuned} --mels dataset/mel")).ok();
    assert_ne!(scene.losses("swapped"), scene.losses("given"));
    fs::copy(scene.path("dataset/mel/6.npy"), scene.path("dataset/mel/0.npy")).unwrap();
    assert!(scene.train("too-long", "--mels dataset/mel").fails(1).contains("0.npy"));
}

#[test]
fn fused_and_reference_kernels_train_alike() {
    for model in [WAVENET, LSTM] {
        let scene = Scene::new();
        for kernels in ["fused", "reference"] {
            let result = scene.train(kernels, &format!("{model} --steps=3 --kernels={kernels}")).json();
            assert_eq!(result["kernels"], kernels);
        }
        scene.assert_agree("fused", "reference");
    }
}

#[test]
fn validation_scores_the_exported_average_and_leaves_training_alone() {
    let scene = Scene::new();
    write_tone(scene.path("valid.wav"), 0.1);
    let result = scene.train("often", "--steps=6 --valid valid.wav --set=train.valid_every=1").json();
    let score = scene.melwave("eval often valid.wav --device-ids cpu --precision f32").json();
    assert!((result["valid_nll"].as_f64().unwrap() - score["nll"].as_f64().unwrap()).abs() < 1e-5);

    let plain = scene.train("plain", "--steps=6 --valid valid.wav --set=train.ema_decay=0").json();
    assert_eq!(scene.losses("plain"), scene.losses("often"));
    assert_ne!(plain["valid_nll"], result["valid_nll"]);
}

#[test]
fn init_takes_the_weights_shape_and_statistics_of_a_model() {
    let scene = Scene::new();
    scene.train("first", "--steps=5").ok();
    write_tone(scene.path("other.wav"), 0.1);
    let frozen = "--steps=1 --set=train.learning_rate=0 --set=train.ema_decay=0 --device-ids=cpu";
    scene.melwave("train other.wav --out tuned --init first").line(frozen).ok();
    assert!(scene.read("tuned/model.safetensors") == scene.read("first/model.safetensors"));
    assert!(scene.train("wider", "--init first --set=model.skip=64").fails(2).contains("model.skip"));
}

#[test]
#[ignore = "slow"]
fn starting_from_the_shipped_model_beats_starting_afresh() {
    let mut files = fs::read_dir(in_checkout("models")).unwrap().map(|entry| entry.unwrap().path());
    let shipped = files.find(|file| file.extension().is_some_and(|last| last == "safetensors")).unwrap();
    let scene = Scene::new();
    let train = |out: &str| scene.melwave("train --device-ids cpu --out").arg(out).arg(in_checkout("data/demo"));
    let tuned = train("tuned").line("--steps=30 --batch-size=2 --set=train.segment_frames=4 --init").arg(shipped);
    let tuned = tuned.line("--set=train.learning_rate=5e-5 --set=train.warmup_steps=10").json();
    let fresh = train("fresh").line("--config tuned/config.toml --set=train.learning_rate=3e-3").json();
    let [tuned, fresh] = [tuned, fresh].map(|result| number(&result["valid_nll"]));
    println!("validation NLL after 30 steps: {tuned:.3} from the shipped model, {fresh:.3} afresh");
    assert!(tuned < fresh - 0.3);
}

#[test]
fn mistakes_get_a_cause_and_a_remedy_and_leave_no_folder() {
    let scene = Scene::new();
    fs::create_dir(scene.path("empty")).unwrap();
    for (input, flags, status, cause) in [
        ("missing", "", 2, "missing"),
        ("empty", "", 2, "empty"),
        ("audio", "--set=train.step=3", 2, "train.steps"),
        ("audio", "--device-ids=99", 2, "99"),
        ("audio", "--device-ids=cpu:0,cpu:1 --primary=cpu:2", 2, "--primary cpu:2"),
        ("audio", "--device-ids=cpu:0,cpu:1,cpu:2,cpu:3 --split=layers", 2, "3 layers among 4 devices"),
        ("audio", "--minutes=0", 2, "minutes"),
        ("audio", "--batch-size=65536 --set=model.layers=40 --set=model.residual=128", 1, "GiB of host memory"),
    ] {
        let stderr = scene.train_on(input, "run", flags).fails(status);
        assert!(stderr.contains(cause) && !scene.path("run").exists(), "{stderr}");
    }
    assert!(scene.train("audio", "").fails(2).contains("holds the data"));
}

#[test]
fn a_log_gets_plain_lines_and_quiet_none() {
    let scene = Scene::new();
    let said = scene.train("run", "--steps=2").ok();
    assert!(said.stderr.contains("primary") && !said.stderr.contains(['\x1b', '\r']), "{}", said.stderr);
    assert!(said.stdout.trim_end().ends_with("run/samples/step-00000002.wav"), "{}", said.stdout);
    assert_eq!(scene.train("silent", "--steps=2 --quiet").ok().stderr, "");
}

#[test]
fn the_benchmark_reports_the_batch_that_it_times() {
    let result = Scene::new().melwave("bench train --device-ids cpu:0,cpu:1 --precision f32").args(TINY).json();
    let samples = result["samples_per_second"].as_f64().unwrap() * result["step_ms"].as_f64().unwrap() / 1e3;
    assert!((samples - 3.0 * 2.0 * 256.0).abs() < 1.0, "{result}");
    assert!(result["peak_mib"].as_u64() > Some(0) && result["kernels"] == "fused" && result["precision"] == "f32");
}

#[test]
#[ignore = "needs TensorBoard"]
fn tensorboard_reads_a_resumed_run_and_shows_each_step_once() {
    let scene = Scene::new();
    let train = || scene.train("run", "--steps=6 --set=train.checkpoint_every=3 --set=train.valid_every=3").json();
    train();
    fs::remove_file(scene.checkpoints("run").pop().unwrap()).unwrap();
    let result = train();

    let events: Value =
        serde_json::from_str(&python("tests/cli/read_events.py", [scene.path("run/tensorboard")])).unwrap();
    let formats = serde_json::json!({ "audio": [[22050.0, "RIFF"], [22050.0, "RIFF"]], "images": ["PNG"] });
    assert_eq!(events["formats"], formats);
    let series = |tag: &str| serde_json::from_value::<Vec<(u64, f32)>>(events[tag].clone()).expect(tag);
    let lines = fs::read_to_string(scene.path("run/metrics.jsonl")).unwrap();
    let logged = |key: &str| -> Vec<(u64, f32)> {
        let point = |metric: Value| Some((metric["step"].as_u64()?, metric[key].as_f64()? as f32));
        lines.lines().map(|line| serde_json::from_str(line).unwrap()).filter_map(point).collect()
    };
    for (tag, key) in [
        ("train/loss", "loss"),
        ("train/learning_rate", "lr"),
        ("train/grad_norm", "grad_norm"),
        ("train/samples_per_second", "samples_per_second"),
        ("valid/nll", "valid_nll"),
    ] {
        assert_eq!(series(tag), logged(key));
    }
    assert_eq!(series("train/samples_per_second").len(), 6);
    let samples = read_wav(scene.path(result["sample"].as_str().unwrap())).0.len() as f32;
    assert_eq!([series("audio/original"), series("audio/generated")], [[(6, samples)]; 2]);
    assert_eq!(series("mel"), [(6, scene.read("run/samples/step-00000006.png").len() as f32)]);
}
