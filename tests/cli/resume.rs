//! A run resumes from its own folder alone.

use std::fs;

use crate::scene::{ENDLESS, LSTM, Scene};
use crate::support::{copy_fixture, melwave, number, write_tone};

const AS_BEFORE: &str = "--device-ids=cpu --precision=f32";

#[test]
fn the_folder_gives_inputs_mels_and_config_in_any_working_directory() {
    let scene = Scene::new();
    scene.melwave("preprocess audio --out dataset --npy --device-ids cpu").ok();
    scene.train("base", &format!("{LSTM} --steps=1")).ok();
    let flags =
        format!("{LSTM} --steps=4 --set=train.checkpoint_every=2 --init base --mels dataset/mel --valid audio/5.wav");
    for run in ["unbroken", "run"] {
        scene.train(run, &flags).ok();
    }
    fs::remove_file(scene.checkpoints("run").pop().unwrap()).unwrap();
    fs::remove_dir_all(scene.path("base")).unwrap();
    let stderr = melwave(scene.path("run")).line("train --out .").line(AS_BEFORE).ok().stderr;
    assert!(stderr.contains("after step 2") && stderr.contains("what --valid has of 1 clip"), "{stderr}");
    scene.assert_identical("run", "unbroken");
}

#[test]
fn a_config_file_changes_a_run_only_where_it_was_edited() {
    let scene = Scene::new();
    let resume = |text: &str| {
        fs::write(scene.path("voice.toml"), format!("[train]\n{text}")).unwrap();
        scene.melwave("train --out run --config voice.toml")
    };
    fs::write(scene.path("voice.toml"), "[train]\nsteps = 5\nbatch_size = 9").unwrap();
    scene.train("run", "--config voice.toml --steps=2").ok();
    assert_eq!(resume("steps = 5\nbatch_size = 9").json()["step"], 2);
    assert_eq!(resume("steps = 3\nbatch_size = 9").json()["step"], 3);
    assert!(resume("batch_size = 8").fails(2).contains("train.batch_size was 3 and is now 8"));
}

#[test]
fn before_the_first_checkpoint_the_folder_restarts_the_run_and_a_whole_command_replaces_it() {
    let scene = Scene::new();
    scene.train("base", "--steps=1").ok();
    let flags = "--init base --seed=5 --set=train.checkpoint_every=1000 --set=train.valid_every=1000";
    scene.train("tuned", &format!("--steps=2 {flags}")).ok();
    for run in ["restarted", "replaced"] {
        drop(scene.under_way(run, scene.train(run, &format!("{ENDLESS} {flags}"))));
    }
    scene.melwave("train --out restarted --steps=2").line(AS_BEFORE).ok();
    scene.assert_identical("restarted", "tuned");
    scene.train("replaced", "--steps=1").ok();
    scene.assert_identical("replaced", "base");
}

#[test]
fn the_best_model_of_an_earlier_release_is_scored_again() {
    let scene = Scene::new();
    copy_fixture("run-format-1", &scene.path("run"));
    let best_loss = || number(&scene.melwave("inspect run").json()["best"]["valid_nll"]);
    let stored = best_loss();
    // Another model in its place stands for another way of scoring.
    scene.melwave("train run/tone.wav --out other --config run/config.toml --seed=9").line(AS_BEFORE).ok();
    fs::copy(scene.path("other/model.safetensors"), scene.path("run/best.safetensors")).unwrap();
    scene.melwave("train run/tone.wav --out run").line(AS_BEFORE).ok();
    assert!((best_loss() - stored).abs() > 1e-3);
}

#[test]
fn inputs_that_are_unknown_or_gone_are_asked_for() {
    let scene = Scene::new();
    assert!(scene.melwave("train --out run").fails(2).contains("no INPUT") && !scene.path("run").exists());
    write_tone(scene.path("one/a.wav"), 0.1);
    scene.train_on("one", "run", "--steps=1").ok();
    fs::rename(scene.path("one"), scene.path("two")).unwrap();
    assert!(scene.melwave("train --out run --steps=2").fails(2).contains("one does not exist"));
    scene.melwave("train two --out run --steps=2").ok();
    assert_eq!(scene.melwave("train --out run --steps=3").json()["step"], 3);
}

#[test]
fn a_built_in_config_that_a_release_changed_is_no_difference_and_another_one_is() {
    let scene = Scene::new();
    let flags = "--steps=1 --batch-size=1 --set=train.segment_frames=2 --set=model.layers=2";
    scene.melwave("train audio --out run --config wavenet-small").line(flags).line(AS_BEFORE).ok();
    // As if the config had had two layers when the run began.
    let mut record: serde_json::Value = serde_json::from_slice(&scene.read("run/command.json")).unwrap();
    record["config_file"]["model.layers"] = 2.into();
    fs::write(scene.path("run/command.json"), record.to_string()).unwrap();
    for flags in ["--steps=2", "--steps=3 --config wavenet-small"] {
        scene.melwave("train --out run").line(flags).line(AS_BEFORE).ok();
    }
    assert!(scene.melwave("train --out run --config wavenet-base").fails(2).contains("model.layers was 2"));
}
