//! The spectral model, through every command.

use std::fs;
use std::path::Path;

use serde_json::Value;

use crate::scene::Scene;
use crate::support::{Melwave, in_checkout, number, python, read_wav, write_tone};

/// Few rounds, since each magnifies the rounding in which kernels differ.
const SMALL: &str = "--config=spectral-small --set=model.rounds=1 --set=model.width=8 --set=mel.n_fft=256 \
                     --set=mel.hop=128 --set=mel.pad=128 --set=mel.mels=20 --set=train.segment_frames=10 \
                     --set=train.batch_size=3 --set=train.warmup_steps=2 --set=train.log_every=1 --precision=f32 \
                     --set=model.source=none --set=model.stages=3";
const UNPITCHED: &str = "--set=model.source=none --set=model.rounds=16 --set=model.stages=3";
const NO_AUGMENTATION: &str = "--set=train.gain_db=0 --set=train.gain_offset_db=0 --set=train.speed_percent=0";

fn train(scene: &Scene, input: &str, out: &str, flags: &str) -> Melwave {
    let devices = (!flags.contains("--device-ids")).then_some("--device-ids=cpu");
    scene.melwave(&format!("train {input} --out {out}")).line(SMALL).args(devices).line(flags)
}

pub fn assert_losses_agree(scene: &Scene, runs: [&str; 2], tolerance: f64) {
    let [got, expected] = runs.map(|run| scene.losses(run));
    assert!(!got.is_empty() && got.len() == expected.len());
    assert!(got.iter().zip(&expected).all(|(a, b)| (a - b).abs() < tolerance), "{got:?}, {expected:?}");
}

/// How far the difference between two files lies under the second, in decibels.
pub fn agreement(got: impl AsRef<Path>, expected: impl AsRef<Path>) -> f64 {
    let got = read_wav(got);
    let expected = read_wav(expected);
    assert_eq!((got.0.len(), got.1), (expected.0.len(), expected.1));
    let pairs = || got.0.iter().zip(&expected.0).map(|(&got, &expected)| (f64::from(got), f64::from(expected)));
    10.0 * (pairs().map(|(_, b)| b * b).sum::<f64>() / pairs().map(|(a, b)| (a - b).powi(2)).sum::<f64>()).log10()
}

#[test]
fn a_run_learns_and_its_model_serves_every_command() {
    let scene = Scene::new();
    write_tone(scene.path("valid.wav"), 0.5);
    let result = train(&scene, "audio", "run", "--steps=20 --valid valid.wav --set=train.valid_every=2").json();
    let scores: Vec<f64> = scene.metrics("run").iter().filter_map(|metric| metric["valid_loss"].as_f64()).collect();
    assert!(scores[9] < scores[0] && result["valid_loss"] == scores[9], "{scores:?}");
    assert_eq!((result.get("valid_nll"), &result["devices"][0]["buffer_uploads"]), (None, &1.into()));
    assert!(read_wav(scene.path(result["sample"].as_str().unwrap())).0.iter().any(|&sample| sample != 0));
    assert!(!String::from_utf8(scene.read("run/config.toml")).unwrap().contains("temperature"));

    let figures = scene.melwave("eval run valid.wav --device-ids cpu --precision f32").json();
    assert!((number(&figures["loss"]) - scores[9]).abs() < 1e-5 && number(&figures["mel_l1"]) < 0.5, "{figures}");
    assert_eq!((&figures["samples"], figures.get("nll")), (&(86 * 128).into(), None));
    for file in [scene.path("run"), scene.checkpoints("run").remove(0)] {
        let described = scene.melwave("inspect --plot model.png").arg(file).json();
        assert_eq!((&described["model"]["kind"], described.get("audio")), (&"spectral".into(), None));
    }
    let timing = scene.melwave("bench train --device-ids cpu").line(SMALL).json();
    assert!(number(&timing["samples_per_second"]) > 0.0);
}

#[test]
fn devices_splits_and_kernels_agree_and_the_primary_changes_no_bit() {
    let scene = Scene::new();
    let three = "--device-ids=cpu:0,cpu:1,cpu:2";
    for (run, flags) in [
        ("one", String::new()),
        ("replicas", three.into()),
        ("stages", format!("{three} --split=layers")),
        ("primary", format!("{three} --primary=cpu:2")),
    ] {
        train(&scene, "audio", run, &format!("--steps=4 --valid audio/6.wav {flags}")).ok();
        scene.assert_agree(run, "one");
    }
    scene.assert_identical("primary", "replicas");
    // Other kernels round otherwise, which tips signs in the loss: the gradients' norms agree only to a percent.
    train(&scene, "audio", "reference", "--steps=4 --valid audio/6.wav --kernels=reference").ok();
    assert_losses_agree(&scene, ["reference", "one"], 1e-4);
}

#[test]
fn a_resumed_run_has_the_bits_of_an_unbroken_one() {
    let scene = Scene::new();
    let flags = "--steps=6 --valid audio/6.wav --set=train.checkpoint_every=3";
    for run in ["whole", "broken"] {
        train(&scene, "audio", run, flags).ok();
    }
    fs::remove_file(scene.checkpoints("broken").pop().unwrap()).unwrap();
    assert!(train(&scene, "audio", "broken", flags).ok().stderr.contains("after step 3"));
    scene.assert_identical("broken", "whole");
}

#[test]
fn audio_a_dataset_and_given_mels_train_alike() {
    let scene = Scene::new();
    let flags = format!("--steps=2 {NO_AUGMENTATION}");
    write_tone(scene.path("long/tone.wav"), 2.0);
    train(&scene, "long", "audio-run", &flags).ok();
    scene.melwave("preprocess long --out dataset --npy --config audio-run/config.toml --device-ids cpu").ok();
    train(&scene, "dataset", "dataset-run", &flags).ok();
    scene.assert_agree("dataset-run", "audio-run");
    train(&scene, "long", "given", &format!("{flags} --mels dataset/mel")).ok();
    assert_losses_agree(&scene, ["given", "audio-run"], 1e-3);
    let notes = train(&scene, "long", "augmented", "--steps=1 --mels dataset/mel").ok().stderr;
    assert!(notes.contains("train.speed_percent is off"), "{notes}");
}

#[test]
fn steps_take_their_bands_from_the_listed_recipes() {
    let scene = Scene::new();
    let run = |out: &str, recipes: &str, flags: &str| {
        let flags = format!("--steps=8 --set=train.learning_rate=0 --set=mel.mels=80 {flags}");
        train(&scene, "audio", out, &flags).arg(format!("--set=train.recipes={recipes}"))
    };
    run("own", "[]", "").ok();
    run("vocos", r#"["vocos"]"#, "").ok();
    run("both", r#"["tacotron2", "vocos"]"#, "").ok();
    let [own, vocos, both] = ["own", "vocos", "both"].map(|run| scene.losses(run));
    let steps_like = |one: &[f64]| both.iter().zip(one).filter(|(a, b)| (*a - *b).abs() < 1e-6).count();
    assert!(steps_like(&own) + steps_like(&vocos) == 8 && (1..8).contains(&steps_like(&own)), "{both:?}");
    run("stages", r#"["tacotron2", "vocos"]"#, "--device-ids=cpu:0,cpu:1 --split=layers").ok();
    assert_losses_agree(&scene, ["stages", "both"], 1e-5);

    assert!(run("wrong", r#"["vokos"]"#, "").fails(2).contains("did you mean vocos"));
    assert!(run("wrong", "vocos", "").fails(2).contains("a list of names"));
    assert!(scene.train("wrong", r#"--set=train.recipes=["vocos"]"#).fails(2).contains("only a spectral model"));
}

#[test]
fn recipes_of_other_sizes_and_scales_train_and_come_back() {
    let scene = Scene::new();
    write_tone(scene.path("tone.wav"), 0.3);
    for recipe in ["whisper", "nv-wavenet", "bigvgan-44k", "nemo"] {
        let command = format!("train tone.wav --out {recipe} --config spectral-small --set mel.recipe={recipe}");
        let sizes = "--steps 1 --batch-size 1 --set model.width=4 --set model.stages=1 --set train.segment_frames=10";
        scene.melwave(&command).line(UNPITCHED).line(sizes).arg("--device-ids=cpu").ok();
        let figures = scene.melwave(&format!("eval {recipe} tone.wav --device-ids cpu")).json();
        assert!(number(&figures["mel_l1"]) < 0.35, "{recipe}: {figures}");
    }
}

#[test]
fn one_model_takes_any_recipe_with_its_fft_and_hop_and_no_sampling() {
    let scene = Scene::new();
    write_tone(scene.path("tone.wav"), 0.2);
    let first = "train tone.wav --out run --config spectral-small --steps 1 --set model.width=4 --set mel.fmax=7000";
    scene.melwave(first).line(UNPITCHED).line("--batch-size 1 --set train.segment_frames=10 --device-ids cpu").ok();
    scene.melwave("synth run tone.wav --out vocos.wav --recipe vocos --device-ids cpu").ok();
    let (samples, rate) = read_wav(scene.path("vocos.wav"));
    assert_eq!((samples.len(), rate), ((1 + 4800 / 256) * 256, 24000));
    let tuned = "train tone.wav --out tuned --init run --steps 1 --batch-size 1 --set mel.recipe=hifigan";
    scene.melwave(tuned).line("--set train.segment_frames=10 --device-ids cpu").ok();
    let mel = &scene.melwave("inspect tuned").json()["mel"];
    assert_eq!((&mel["pad"], &mel["fmax"]), (&384.into(), &8000.0.into()));
    for (line, expected) in [
        ("synth run tone.wav --out x.wav --recipe whisper", "mel.n_fft is 1024, not 400"),
        ("synth run tone.wav --out x.wav --temperature 1", "--temperature"),
        ("synth run tone.wav --out x.wav --streams 2", "--streams"),
        ("eval run tone.wav --set synth.tail_cut=0.1", "synth.tail_cut"),
        ("train tone.wav --config spectral-small --set audio.bits=9", "audio.bits"),
        ("train tone.wav --config spectral-small --set mel.hop=600", "mel.hop is 600"),
        ("train tone.wav --config spectral-small --set train.segment_frames=9", "from 10 to"),
    ] {
        assert!(scene.melwave(line).fails(2).contains(expected), "{line}");
    }
}

#[test]
fn what_names_no_source_has_none_and_goes_on_with_the_config_that_made_it() {
    let scene = Scene::new();
    let model = |path: &str| scene.melwave("inspect").arg(path).json()["model"].clone();
    fs::write(scene.path("mine.toml"), "[model]\nkind = 'spectral'").unwrap();
    let mine = model("mine.toml");
    assert_eq!((mine.get("source"), &mine["rounds"], &mine["stages"]), (None, &16.into(), &8.into()));

    let train = |flags: &str| {
        let command = "train audio --config spectral-small --set model.width=4 --batch-size 1 --device-ids cpu";
        scene.melwave(command).line("--set train.segment_frames=10").line(flags).ok()
    };
    train("--out new --steps 1");
    train(&format!("--out old --steps 1 {UNPITCHED}"));
    let config = String::from_utf8(scene.read("old/config.toml")).unwrap();
    fs::write(scene.path("old/config.toml"), config.replace("source = \"none\"\n", "")).unwrap();
    assert!(train("--out old --steps 2").stderr.contains("after step 1"));
    train("--out tuned --steps 1 --init old");
    assert_eq!((&model("new")["source"], model("old").get("source")), (&"pitch".into(), None));
    assert_eq!(model("tuned"), model("old"));
}

#[test]
fn projections_bring_another_model_nearer_to_its_mel() {
    let scene = Scene::new();
    write_tone(scene.path("tone.wav"), 0.5);
    scene.train("run", "--steps=1").ok();
    let distance = |flags: &str| {
        number(&scene.melwave("eval run tone.wav --generate --device-ids cpu").line(flags).json()["mel_l1"])
    };
    let plain = distance("");
    for streams in [1, 3] {
        assert!(distance(&format!("--set synth.projections=2 --streams {streams}")) < 0.5 * plain);
    }
}

#[test]
#[ignore = "needs Python and ../shared"]
fn melwave_and_the_peer_speak_each_others_models_alike() {
    let scene = Scene::new();
    fs::create_dir(scene.path("clips")).unwrap();
    fs::copy(in_checkout("../shared/speech/ljspeech/test/LJ002-0020.flac"), scene.path("clips/a.flac")).unwrap();
    train(&scene, "audio", "run", "--steps=5").ok();
    let shared = |size: &str| in_checkout(&format!("../shared/models/spectral-{size}.safetensors"));
    for model in [shared("small"), shared("base"), scene.path("run/model.safetensors")] {
        python("peer/spectral_synth.py", [&model, &scene.path("clips"), &scene.path("peer")]);
        for kernels in ["fused", "reference"] {
            let flags = format!("clips --out own.wav --precision f32 --device-ids cpu --kernels {kernels}");
            scene.melwave("synth").arg(&model).line(&flags).ok();
            let decibels = agreement(scene.path("own.wav"), scene.path("peer/a.wav"));
            println!("{}, {kernels}: {decibels:.1} dB", model.display());
            assert!(decibels > 60.0);
        }
    }
}

#[test]
#[ignore = "needs Python and ../shared"]
fn the_small_model_learns_clear_speech_in_330_steps() {
    let scene = Scene::new();
    let speech = in_checkout("../shared/speech");
    let command = scene.melwave("train --out run --config spectral-small --steps 330 --device-ids cpu");
    command.line(UNPITCHED).arg(speech.join("voices/train")).ok();
    for (clips, least) in [("ljspeech", 3.75), ("voices", 3.5)] {
        let originals = speech.join(clips).join("test");
        scene.melwave("synth run --device-ids cpu --out").arg(clips).arg(&originals).ok();
        let scores: Value = serde_json::from_str(&python("peer/quality.py", [originals, scene.path(clips)])).unwrap();
        println!("{clips}: {scores}");
        assert!(number(&scores["pesq"]) >= least);
    }
}
