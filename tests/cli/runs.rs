//! A run survives kills, signals, damage and full disks.

use std::fs;
use std::time::{Duration, Instant};

#[cfg(unix)]
use rustix::process::Signal;

#[cfg(unix)]
use crate::scene::ENDLESS;
use crate::scene::{LSTM, PITCHED, Running, SPECTRAL, Scene, WAVENET, step_of, wait_until};
use crate::support::{Melwave, copy_fixture, write_tone};

/// The same command, after a shell has run `first`.
#[cfg(unix)]
fn in_shell(first: &str, Melwave(command): Melwave) -> Melwave {
    let mut shell = std::process::Command::new("sh");
    shell.current_dir(command.get_current_dir().unwrap()).args(["-c", &format!("{first}; exec \"$@\""), "sh"]);
    shell.arg(command.get_program()).args(command.get_args());
    Melwave(shell)
}

/// Kills a run `kills` times, and returns how many of them hit a save.
fn assert_kills_change_nothing(model: &str, kills: u32) -> u32 {
    let scene = Scene::new();
    if model.contains("--init=base") {
        scene.train("base", &format!("{} --steps=2", model.replace("--init=base", ""))).ok();
    }
    let flags = format!("{model} --steps=24 --set=train.checkpoint_every=3 --set=train.valid_every=5");
    let began = Instant::now();
    scene.train("unbroken", &flags).ok();
    let whole = began.elapsed();
    let mut killed = 0;
    let mut during_save = 0;
    // A file that is being written has no name yet, or outside Linux a hidden one.
    let is_saving = |running: &Running, run: &str| {
        if !cfg!(target_os = "linux") {
            let mut files = fs::read_dir(scene.path(run).join("checkpoints")).into_iter().flatten().flatten();
            return files.any(|file| file.path().extension() == Some("tmp".as_ref()));
        }
        let open = fs::read_dir(format!("/proc/{}/fd", running.0.id())).into_iter().flatten().flatten();
        let mut files = open.flat_map(|entry| fs::read_link(entry.path()));
        files.any(|file| file.starts_with(scene.path(run)) && file.to_string_lossy().ends_with("(deleted)"))
    };
    let mut moments = (1..).map(|index| (f64::from(index) * 0.618_033_988_7).fract());
    for run in (0..).map(|round| format!("killed-{round}")) {
        while killed < kills {
            let mut running = Running::start(scene.train(&run, &flags));
            let began = Instant::now();
            let delay = whole.mul_f64(0.6 * moments.next().unwrap());
            let aims_at_save = killed % 3 == 2;
            while !running.has_ended() && (began.elapsed() < delay || aims_at_save && !is_saving(&running, &run)) {
                std::thread::sleep(Duration::from_micros(100));
            }
            if running.has_ended() {
                running.ends_with(0);
                break;
            }
            #[cfg(unix)]
            running.signal(Signal::STOP);
            (killed, during_save) = (killed + 1, during_save + u32::from(is_saving(&running, &run)));
        }
        assert!(!scene.train(&run, &flags).ok().stderr.contains("warning"));
        scene.assert_identical(&run, "unbroken");
        if killed == kills {
            break;
        }
    }
    during_save
}

#[test]
fn a_killed_run_ends_with_the_bits_of_an_unbroken_one() {
    assert_kills_change_nothing(WAVENET, 3);
    assert_kills_change_nothing(LSTM, 3);
    assert_kills_change_nothing(&format!("{SPECTRAL} --init=base"), 4);
    assert_kills_change_nothing(PITCHED, 3);
}

#[test]
#[ignore = "slow"]
fn fifty_kills_of_each_model_change_nothing() {
    for model in [WAVENET, LSTM, SPECTRAL, PITCHED] {
        let during_save = assert_kills_change_nothing(model, 50);
        println!("{during_save} of 50 kills came while a file was half written");
        assert!(during_save > 0);
    }
}

#[test]
fn a_damaged_checkpoint_is_named_and_the_one_before_resumes_on_any_devices() {
    let scene = Scene::new();
    let flags = format!("{LSTM} --steps=8 --set=train.checkpoint_every=4");
    scene.train("unbroken", &flags).ok();
    for (run, first, second) in [
        ("same", "", ""),
        ("gathered", "--device-ids=cpu:0,cpu:1 --split=layers", "--device-ids=cpu:0,cpu:1,cpu:2"),
        ("scattered", "--device-ids=cpu:0,cpu:1", "--device-ids=cpu:0,cpu:1,cpu:2 --split=layers"),
    ] {
        scene.train(run, &format!("{flags} {first}")).ok();
        let name = format!("{run}/checkpoints/step-00000008.safetensors");
        let mut bytes = scene.read(&name);
        bytes[20_000] ^= 1;
        fs::write(scene.path(&name), bytes).unwrap();
        let stderr = scene.train(run, &format!("{flags} {second}")).ok().stderr;
        assert!(stderr.contains(&format!("{name} is damaged")) && stderr.contains("after step 4"), "{stderr}");
        scene.assert_agree(run, "unbroken");
    }
    scene.assert_identical("same", "unbroken");

    scene.checkpoints("same").iter().for_each(|file| fs::write(file, "").unwrap());
    assert!(scene.train("same", &flags).fails(1).contains("every checkpoint"));
    assert!(scene.read("same/model.safetensors") == scene.read("unbroken/model.safetensors"));
}

#[test]
fn the_last_three_checkpoints_and_the_best_are_kept() {
    let scene = Scene::new();
    // Learning quiet tones makes a full-scale one ever less likely, so the best step is an early one.
    let format = hound::WavSpec {
        channels: 1,
        sample_rate: 22050,
        bits_per_sample: 16,
        sample_format: hound::SampleFormat::Int,
    };
    let mut loud = hound::WavWriter::create(scene.path("loud.wav"), format).unwrap();
    (0..600).for_each(|index| loud.write_sample([i16::MIN, i16::MAX][index % 2]).unwrap());
    loud.finalize().unwrap();
    scene.train("run", "--steps=12 --valid loud.wav --set=train.checkpoint_every=2 --set=train.valid_every=2").ok();
    assert_eq!(scene.checkpoints("run").iter().map(|file| step_of(file)).collect::<Vec<_>>(), [2, 8, 10, 12]);
    assert!(scene.read("run/best.safetensors") != scene.read("run/model.safetensors"));
}

#[test]
fn a_resume_names_what_differs_and_changes_nothing() {
    let scene = Scene::new();
    scene.train("run", "--steps=2").ok();
    let files = || ["config.toml", "metrics.jsonl", "model.safetensors"].map(|name| scene.read(&format!("run/{name}")));
    let before = files();
    for (flags, cause) in [
        ("--seed=1", "train.seed was 0 and is now 1"),
        ("--set=model.skip=64", "model.skip"),
        ("--valid audio/0.wav", "data differs"),
    ] {
        assert!(scene.train("run", flags).fails(2).contains(cause), "{flags}");
    }
    write_tone(scene.path("audio/new.wav"), 0.05);
    assert!(scene.train("run", "").fails(2).contains("training data differs"));
    assert!(files() == before);

    fs::rename(scene.path("audio/new.wav"), scene.path("new.wav")).unwrap();
    fs::rename(scene.path("audio"), scene.path("moved")).unwrap();
    assert_eq!(scene.train_on("moved", "run", "--steps=3 --set=train.valid_every=7").json()["step"], 3);
}

#[test]
fn a_run_of_checkpoint_format_1_resumes() {
    let scene = Scene::new();
    copy_fixture("run-format-1", &scene.path("run"));
    let said = scene.melwave("train run/tone.wav --out run --config run/config.toml --steps 4 --device-ids cpu").ok();
    assert!(said.stderr.contains("after step 3") && said.stdout.contains("step 4 of 4"), "{}", said.stderr);
}

#[cfg(unix)]
#[test]
fn signals_and_the_time_limit_save_the_step_they_stop_at() {
    let scene = Scene::new();
    let assert_saved = |stdout: &str| {
        let result: serde_json::Value = serde_json::from_str(stdout).unwrap();
        assert!(result["finished"] == false && result["step"] == scene.losses("run").len(), "{result}");
        assert_eq!(result["step"], step_of(scene.checkpoints("run").last().unwrap()));
    };
    // Under `nohup` the child would inherit an ignored SIGHUP, and never stop. Only GNU's `env` can undo that.
    let first = if cfg!(target_os = "linux") { r#"set -- env --default-signal=HUP "$@""# } else { ":" };
    let command = || in_shell(first, scene.train("run", ENDLESS).arg("--json"));
    for (signal, status) in [(Signal::INT, 130), (Signal::TERM, 143), (Signal::HUP, 129)] {
        let running = scene.under_way("run", command());
        let before = scene.checkpoints("run").pop();
        running.signal(Signal::USR1);
        wait_until(|| scene.checkpoints("run").pop() != before);
        let steps = scene.losses("run").len();
        wait_until(|| scene.losses("run").len() > steps);
        running.signal(signal);
        assert_saved(&running.ends_with(status).0);
    }
    assert_saved(&command().arg("--minutes=0.001").ok().stdout);
}

#[cfg(unix)]
#[test]
fn a_run_under_nohup_outlives_its_terminal() {
    let scene = Scene::new();
    let running = scene.under_way("run", in_shell("trap '' HUP", scene.train("run", ENDLESS)));
    running.signal(Signal::HUP);
    let steps = scene.losses("run").len();
    wait_until(|| scene.losses("run").len() > steps + 20);
    assert!(scene.checkpoints("run").is_empty());
}

#[test]
fn a_step_is_saved_before_it_is_validated() {
    let scene = Scene::new();
    write_tone(scene.path("long.wav"), 60.0);
    let flags = "--steps=2 --valid long.wav --kernels=reference";
    let running = Running::start(scene.train("run", flags));
    wait_until(|| !scene.checkpoints("run").is_empty());
    drop(running);
    let run = scene.melwave("inspect run").json();
    assert!(run["saved_step"] == 2 && run["best"].is_null() && run["valid_nll"].is_null(), "{run}");
}

#[cfg(unix)]
#[test]
fn a_second_ctrl_c_does_not_wait_for_the_save() {
    let scene = Scene::new();
    let mut running = scene.under_way("run", scene.train("run", ENDLESS));
    // A pipe that nobody reads stands in for a disk that hangs.
    assert!(std::process::Command::new("mkfifo").arg(scene.path("run/model.safetensors")).status().unwrap().success());
    running.signal(Signal::INT);
    wait_until(|| !scene.checkpoints("run").is_empty());
    std::thread::sleep(Duration::from_millis(100));
    assert!(!running.has_ended());
    running.signal(Signal::INT);
    running.ends_with(130);
}

#[cfg(unix)]
#[test]
fn a_second_writer_is_turned_away() {
    let scene = Scene::new();
    let mut first = scene.under_way("run", scene.train("run", ENDLESS));
    first.signal(Signal::STOP);
    assert!(scene.train("run", ENDLESS).fails(1).contains("already training in run"));
    first.signal(Signal::CONT);
    assert!(!first.has_ended());
    first.signal(Signal::TERM);
    first.ends_with(143);
}

#[cfg(unix)]
#[test]
fn a_file_that_cannot_grow_stops_the_run_and_harms_nothing_saved() {
    let scene = Scene::new();
    scene.train("run", "--steps=2").ok();
    let checkpoint = scene.read("run/checkpoints/step-00000002.safetensors");
    let model = scene.read("run/model.safetensors");
    let endless = scene.train("run", &format!("{ENDLESS} --set=train.checkpoint_every=3"));
    let stderr = in_shell("ulimit -f 100", endless).fails(1);
    assert!(stderr.contains("step-00000003.safetensors: File too large"), "{stderr}");
    assert!(
        checkpoint == scene.read("run/checkpoints/step-00000002.safetensors")
            && model == scene.read("run/model.safetensors")
    );
    scene.train("run", "--steps=4").ok();
    assert_eq!(scene.losses("run").len(), 4);
}

#[test]
fn closed_output_pipes_do_not_stop_a_run() {
    let scene = Scene::new();
    let (Melwave(mut command), (reader, writer)) = (scene.train("run", "--steps=3"), std::io::pipe().unwrap());
    drop(reader);
    assert!(command.stdout(writer.try_clone().unwrap()).stderr(writer).status().unwrap().success());
    assert_eq!(step_of(&scene.checkpoints("run")[0]), 3);
}

#[test]
fn a_diverging_run_stops_with_finite_weights_saved() {
    let scene = Scene::new();
    let flags = "--steps=100 --set=train.learning_rate=1e30 --set=train.checkpoint_every=1 --device-ids=cpu:0,cpu:1";
    let stderr = scene.train("run", flags).fails(1);
    assert!(stderr.contains("step 2 was skipped") && stderr.contains("the checkpoint of step 1 is intact"), "{stderr}");
    let bytes = fs::read(scene.checkpoints("run").pop().unwrap()).unwrap();
    let weights: Vec<f32> = bytemuck::pod_collect_to_vec(
        safetensors::SafeTensors::deserialize(&bytes).unwrap().tensor("weights").unwrap().data(),
    );
    assert!(weights.iter().all(|weight| weight.is_finite()));
    assert_eq!(scene.losses("run").len(), 1);
}

#[test]
fn a_run_far_worse_than_guessing_fails_and_leaves_no_model() {
    let scene = Scene::new();
    scene.train("good", &format!("{LSTM} --steps=2")).ok();
    let wild = format!("{LSTM} --set=train.learning_rate=30");
    for (run, flags) in [("ends", "--steps=8"), ("tuned", "--steps=1 --init good")] {
        let stderr = scene.train(run, &format!("{wild} {flags}")).fails(1);
        assert!(stderr.contains("has diverged") && stderr.contains("far worse than the 5.5 of guessing"), "{stderr}");
        assert!(!scene.path(run).join("model.safetensors").exists());
    }
}
