//! What only Windows does: it holds files for other programs, has console events for signals, and expands no `*`.

use std::fs::{self, File};
use std::os::windows::fs::OpenOptionsExt;
use std::os::windows::process::CommandExt;

use windows_sys::Win32::System::Console::{CTRL_BREAK_EVENT, GenerateConsoleCtrlEvent};
use windows_sys::Win32::System::Threading::CREATE_NEW_PROCESS_GROUP;

use crate::scene::{ENDLESS, Scene, step_of};

/// Opens a file as C's `fopen` and Python do, which let others read and write it, but not replace it.
fn hold(scene: &Scene, name: &str) -> File {
    const SHARE_READ_AND_WRITE: u32 = 3;
    File::options().read(true).share_mode(SHARE_READ_AND_WRITE).open(scene.path(name)).unwrap()
}

#[test]
fn a_run_goes_on_past_a_held_sample_and_loses_no_step_to_a_held_model() {
    let scene = Scene::new();
    let train = |steps: u32| scene.train("run", &format!("--steps={steps} --set=train.checkpoint_every=1"));
    train(3).ok();
    let _viewed =
        ["run/samples/original.wav", "run/checkpoints/step-00000001.safetensors"].map(|name| hold(&scene, name));
    train(5).ok();

    let model = scene.read("run/model.safetensors");
    let held = hold(&scene, "run/model.safetensors");
    let stderr = train(6).fails(1);
    assert!(
        stderr.contains("run/model.safetensors, which is in use") && stderr.contains("close the program"),
        "{stderr}"
    );
    assert!(scene.read("run/model.safetensors") == model && step_of(scene.checkpoints("run").last().unwrap()) == 6);
    drop(held);
    train(6).ok();
    assert!(scene.read("run/model.safetensors") != model);
}

#[test]
fn a_held_dataset_stays_whole() {
    let scene = Scene::new();
    scene.melwave("preprocess audio --out set --npy").ok();
    let files = || ["set/dataset.melwave", "set/mel/6.npy"].map(|name| scene.read(name));
    let before = files();
    let _held = hold(&scene, "set/dataset.melwave");
    assert!(scene.melwave("preprocess audio --out set --npy --recipe bigvgan").fails(1).contains("is in use"));
    assert!(files() == before && fs::read_dir(scene.path("set")).unwrap().count() == 3);
}

#[test]
fn ctrl_break_saves_the_step_that_it_stops_at() {
    let scene = Scene::new();
    let mut command = scene.train("run", ENDLESS);
    command.0.creation_flags(CREATE_NEW_PROCESS_GROUP);
    let running = scene.under_way("run", command);
    // SAFETY: it takes no pointer, and the group holds that process alone.
    assert_ne!(unsafe { GenerateConsoleCtrlEvent(CTRL_BREAK_EVENT, running.0.id()) }, 0);
    running.ends_with(143);
    assert_eq!(step_of(scene.checkpoints("run").last().unwrap()), scene.losses("run").len() as u64);
}

#[test]
fn a_pattern_names_its_files() {
    assert_eq!(Scene::new().melwave("preprocess audio/*.wav --out set").json()["clips"], 7);
}

#[test]
fn an_input_is_known_in_another_case_and_as_stdin() {
    let scene = Scene::new();
    let recording = scene.read("audio/6.wav");
    let mut piped = scene.melwave("synth griffin-lim - --out audio/6.wav");
    piped.0.stdin(File::open(scene.path("audio/6.wav")).unwrap());
    for command in [piped, scene.melwave("synth griffin-lim audio/6.wav --out AUDIO/6.WAV")] {
        assert!(command.fails(2).contains("overwrite the input"));
    }
    assert!(scene.read("audio/6.wav") == recording);
}
