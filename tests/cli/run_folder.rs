//! `train` writes only into a folder that is its own.

use std::fs;

use crate::scene::{ENDLESS, Scene};
use crate::support::write_tone;

#[test]
fn a_folder_that_cannot_be_written_is_refused_before_any_step() {
    assert!(Scene::new().train("audio/0.wav/run", "").fails(1).contains("cannot write audio/0.wav/run"));
}

#[test]
fn any_foreign_file_in_a_runs_way_is_left_alone() {
    let scene = Scene::new();
    let names = "model.safetensors best.safetensors config.toml metrics.jsonl loss.png samples/original.wav \
                 checkpoints/last.ckpt checkpoints/step-00000001.safetensors";
    for (index, name) in names.split(' ').enumerate() {
        let out = format!("theirs-{index}");
        let file = format!("theirs-{index}/{name}");
        fs::create_dir_all(scene.path(&file).parent().unwrap()).unwrap();
        fs::write(scene.path(&file), "precious").unwrap();
        let stderr = scene.train(&out, "--steps=1").fails(if name.contains("step-") { 1 } else { 2 });
        assert!(stderr.contains(&out), "{stderr}");
        assert_eq!((scene.read(&file), scene.path(&out).read_dir().unwrap().count()), (b"precious".into(), 1));
    }
}

#[test]
fn a_run_lives_beside_other_files_and_replaces_no_recording() {
    let scene = Scene::new();
    fs::create_dir(scene.path("run")).unwrap();
    fs::write(scene.path("run/notes.txt"), "mine").unwrap();
    scene.train("run", "--steps=1").ok();
    write_tone(scene.path("run/samples/original.wav"), 0.1);
    let recording = scene.read("run/samples/original.wav");
    assert!(scene.train("run", "--steps=2 --valid run/samples").fails(2).contains("holds the data"));
    scene.train("run", "--steps=2").ok();
    assert!(scene.read("run/samples/original.wav") == recording && scene.read("run/notes.txt") == b"mine");
}

/// Windows does not let it be moved.
#[cfg(unix)]
#[test]
fn a_run_whose_folder_is_moved_away_writes_nothing_in_its_place() {
    let scene = Scene::new();
    let running = scene.under_way("run", scene.train("run", ENDLESS));
    fs::rename(scene.path("run"), scene.path("moved")).unwrap();
    assert!(running.ends_with(1).1.contains("deleted or moved"));
    assert!(!scene.path("run").exists());
}

#[test]
fn a_second_writer_is_turned_away_until_the_first_is_killed_and_what_that_left_is_cleared() {
    let scene = Scene::new();
    let first = scene.under_way("run", scene.train("run", ENDLESS));
    assert!(scene.train("run", ENDLESS).fails(1).contains("already training in run"));
    drop(first);
    let unfinished = ["run", "run/checkpoints"].map(|folder| scene.path(folder).join(".melwave-a1B2c3.tmp"));
    unfinished.iter().for_each(|file| fs::write(file, "half").unwrap());
    scene.train("run", ENDLESS).arg("--minutes=0.001").ok();
    assert!(!unfinished.iter().any(|file| file.exists()));
}

#[test]
fn a_run_cannot_end_before_the_steps_it_has_done() {
    let scene = Scene::new();
    scene.train("run", "--steps=3").ok();
    let config = scene.read("run/config.toml");
    assert!(scene.train("run", "--set=train.steps=2").fails(2).contains("already done 3 steps"));
    assert_eq!(scene.read("run/config.toml"), config);
}
