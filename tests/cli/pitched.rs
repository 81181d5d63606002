//! The spectral model with the pitch source, through every command.

use std::fs;

use crate::mels::write_npy;
use crate::ranks::{TORCHRUN, launch};
use crate::scene::{PITCHED, Scene};
use crate::spectral::{agreement, assert_losses_agree};
use crate::support::{Melwave, in_checkout, number, python, read_wav, write_tone};

const FIXTURE: &str = "tests/fixtures/models/pitched.safetensors";
const THREE: &str = "--device-ids=cpu:0,cpu:1,cpu:2";
/// Three FFT sizes, hops and rates.
const MIXED: &str = r#"--set=train.recipes=["nv-wavenet","chatterbox","bigvgan-44k"] --set=train.segment_frames=13"#;

fn train(scene: &Scene, out: &str, flags: &str) -> Melwave {
    scene.train(out, &format!("{PITCHED} {flags}"))
}

/// Half a second of a sawtooth at 44,100 Hz, which fills its whole band.
fn write_wide(scene: &Scene, name: &str) {
    let sample_format = hound::SampleFormat::Int;
    let format = hound::WavSpec { channels: 1, sample_rate: 44100, bits_per_sample: 16, sample_format };
    let mut writer = hound::WavWriter::create(scene.path(name), format).unwrap();
    (0..22050).for_each(|time: i16| writer.write_sample(40 * (time % 301 - 150)).unwrap());
    writer.finalize().unwrap();
}

#[test]
fn a_run_learns_and_its_model_serves_every_command_under_other_geometries() {
    let scene = Scene::new();
    write_tone(scene.path("tone.wav"), 0.4);
    train(&scene, "run", "--steps=12 --valid tone.wav --set=train.valid_every=2").ok();
    let scores: Vec<f64> = scene.metrics("run").iter().filter_map(|metric| metric["valid_loss"].as_f64()).collect();
    assert!(scores[5] < scores[0], "{scores:?}");
    let figures = scene.melwave("eval run tone.wav --device-ids cpu --precision f32").json();
    assert!((number(&figures["loss"]) - scores[5]).abs() < 1e-5, "{figures}");
    assert_eq!(scene.melwave("inspect run").json()["model"]["source"], "pitch");
    let timing = scene.melwave("bench train --device-ids cpu").line(PITCHED).json();
    assert!(number(&timing["samples_per_second"]) > 0.0);

    for (recipe, rate, samples) in [
        ("--recipe chatterbox", 24000, 20 * 480),
        ("--recipe diffsinger", 44100, 34 * 512),
        ("--recipe parallel-wavegan-24k", 24000, 33 * 300),
        ("--set mel.n_fft=256 --set mel.hop=32", 22050, 276 * 32),
    ] {
        scene.melwave("synth run tone.wav --out copy.wav --device-ids cpu").line(recipe).ok();
        let (copy, copy_rate) = read_wav(scene.path("copy.wav"));
        assert_eq!((copy.len(), copy_rate), (samples, rate), "{recipe}");
    }
    let figures = scene.melwave("eval run tone.wav --device-ids cpu --set mel.recipe=nv-wavenet").json();
    assert!(figures["samples"] == 6400 && number(&figures["mel_l1"]) < 0.5, "{figures}");
    assert_eq!(scene.melwave("export run --recipe audioldm --out a.onnx").json()["rate"], 16000);
    scene.melwave("train tone.wav --out tuned --init run --recipe cosyvoice2 --steps 1 --device-ids cpu").ok();
    assert_eq!(scene.melwave("inspect tuned").json()["mel"]["n_fft"], 1920);
    for (flags, expected) in [
        ("--set mel.n_fft=4096 --set mel.hop=1024", "at most 2048"),
        ("--set model.source=none", "model.source is \"pitch\""),
    ] {
        assert!(scene.melwave("synth run tone.wav --out x.wav").line(flags).fails(2).contains(expected), "{flags}");
    }
}

#[test]
fn devices_splits_and_ranks_agree_on_mixed_recipes_and_the_primary_changes_no_bit() {
    let scene = Scene::new();
    write_wide(&scene, "audio/wide.wav");
    // With the pitch source, each large step magnifies the sums' rounding.
    let common = format!("--steps=5 --valid audio/6.wav --set=train.learning_rate=5e-4 {MIXED}");
    for (run, flags) in [
        ("one", String::new()),
        ("replicas", THREE.into()),
        ("stages", format!("{THREE} --split=layers")),
        ("primary", format!("{THREE} --primary=cpu:2")),
    ] {
        let result = train(&scene, run, &format!("{common} {flags}")).json();
        assert_eq!(result["devices"][0]["buffer_uploads"], 1);
        scene.assert_agree(run, "one");
    }
    scene.assert_identical("primary", "replicas");
    for rank in launch(TORCHRUN, 3, |_| train(&scene, "ranks", &format!("{common} {THREE}"))) {
        rank.ends_with(0);
    }
    scene.assert_identical("ranks", "replicas");
}

/// The usual learning rate magnifies any difference in a weight's last bit a thousandfold within ten steps. Only the
/// order in which items are summed may make one, and that of a clipped gradient's squares.
#[test]
fn a_layer_split_changes_no_bit_of_the_losses() {
    let scene = Scene::new();
    write_wide(&scene, "audio/wide.wav");
    let common = format!("--steps=10 --set=train.tones=0.3 --set=train.clip_norm=1000 {MIXED}");
    for (items, unsplit) in [(1, "--device-ids=cpu"), (3, THREE)] {
        let losses = |run: &str, flags: &str| {
            let run = format!("{run}-{items}");
            train(&scene, &run, &format!("{common} --batch-size={items} {flags}")).ok();
            scene.losses(&run)
        };
        let split = losses("split", &format!("{THREE} --split=layers"));
        assert_eq!((split.len(), split), (10, losses("unsplit", unsplit)));
    }
}

#[test]
fn a_step_of_a_mixed_run_is_that_of_a_run_under_its_recipe() {
    let scene = Scene::new();
    write_wide(&scene, "wide.wav");
    let flags = "--steps=6 --batch-size=1 --valid audio/6.wav --set=train.learning_rate=0 --set=train.mel_blur=0.5";
    let model = "--config=spectral-small --set=model.source=pitch --set=model.stages=1 --set=model.width=8";
    let run = |out: &str, more: &str| {
        scene
            .train_on("wide.wav", out, &format!("{model} {flags} --set=train.segment_frames=16 {more}"))
            .arg("--set=train.tones=0.3")
            .ok();
        scene.losses(out)
    };
    // The clip is whole frames of the run's own recipe, whose low rate must cost the others nothing.
    let own = "--recipe=nv-wavenet";
    let mixed = run("mixed", &format!(r#"{own} --set=train.recipes=["whisper","bigvgan-44k"]"#));
    let steps_like = |recipe: &str| {
        let alone = run(recipe, &format!("--recipe={recipe}"));
        mixed.iter().zip(alone).filter(|(a, b)| (*a - b).abs() < 1e-6).count()
    };
    let [narrow, wide] = ["whisper", "bigvgan-44k"].map(steps_like);
    assert!(narrow > 0 && wide > 0 && narrow + wide == 6, "{narrow} and {wide} of {mixed:?}");
}

#[test]
fn a_mixed_run_resumes_with_the_bits_of_an_unbroken_one() {
    let scene = Scene::new();
    write_wide(&scene, "audio/wide.wav");
    let flags = format!("--steps=6 --set=train.checkpoint_every=3 --set=train.tones=0.3 {MIXED}");
    for run in ["whole", "broken"] {
        train(&scene, run, &flags).ok();
    }
    fs::remove_file(scene.checkpoints("broken").pop().unwrap()).unwrap();
    let resumed = scene.melwave("train --out broken --device-ids=cpu --precision=f32").ok();
    assert!(resumed.stderr.contains("after step 3"));
    scene.assert_identical("broken", "whole");
}

#[test]
fn a_recipe_needs_recordings_with_its_bands_and_items_that_are_long_enough() {
    let scene = Scene::new();
    let refusal = train(&scene, "run", MIXED).fails(2);
    assert!(refusal.contains("no recording can serve bigvgan-44k") && refusal.contains("11025 Hz"), "{refusal}");
    assert!(train(&scene, "run", &format!("{MIXED} --set=train.segment_frames=12")).fails(2).contains("from 13 to"));
    assert!(train(&scene, "run", "--set=train.segment_frames=9").fails(2).contains("from 10 to"));

    write_wide(&scene, "audio/wide.wav");
    let flags = format!("--steps=1 --valid audio/6.wav {MIXED}");
    let notes = train(&scene, "run", &flags).ok().stderr;
    assert!(notes.contains("bigvgan-44k draws on 0.5 s") && notes.contains("nv-wavenet draws on 0.6 s"), "{notes}");
    // A dataset is resampled, but has lost the top.
    scene.melwave("preprocess audio --out dataset --config run/config.toml --device-ids cpu").ok();
    let from_dataset = |flags: &str| scene.train_on("dataset", "stored", &format!("{PITCHED} {flags}"));
    assert!(from_dataset(&flags).fails(2).contains("no recording can serve bigvgan-44k"));
    let narrow = format!(r#"{flags} --set=train.recipes=["nv-wavenet"]"#);
    assert!(from_dataset(&narrow).ok().stderr.contains("nv-wavenet draws on 0.6 s"));
}

#[test]
fn audio_and_given_mels_train_alike() {
    let scene = Scene::new();
    let plain = "--set=train.gain_db=0 --set=train.gain_offset_db=0 --set=train.speed_percent=0";
    let flags = format!("{PITCHED} --steps=1 {plain}");
    write_tone(scene.path("long/tone.wav"), 2.0);
    scene.train_on("long", "own", &flags).ok();
    scene.melwave("preprocess long --out dataset --npy --config own/config.toml --device-ids cpu").ok();
    scene.train_on("long", "given", &format!("{flags} --mels dataset/mel")).ok();
    assert_losses_agree(&scene, ["given", "own"], 1e-3);
}

/// `a.npy` and `deep/b.npy` in `mels`, each of [`FRAMES`] frames of a tone, and `a.raw` with the first for a pipe.
fn with_mels() -> Scene {
    let scene = Scene::new();
    let mut options = melwave::Options::default();
    options.recipe = Some("hifigan".into());
    let vocoder = melwave::Vocoder::with_options(FIXTURE, &options).unwrap();
    let mel = vocoder.mel(&Vec::from_iter((0..FRAMES * 256).map(|time| (time % 150) as f32 / 600.0 - 0.125))).unwrap();
    for folder in ["mels/deep", "f0/deep"] {
        fs::create_dir_all(scene.path(folder)).unwrap();
    }
    write_npy(scene.path("mels/a.npy"), 80, &mel);
    write_npy(scene.path("mels/deep/b.npy"), 80, &mel);
    fs::write(scene.path("a.raw"), bytemuck::cast_slice(&mel)).unwrap();
    scene
}

const FRAMES: usize = 30;

fn synth(scene: &Scene, line: &str) -> Melwave {
    let mut command = scene.melwave("synth --recipe hifigan --device-ids cpu --precision f32");
    command.0.stdin(fs::File::open(scene.path("a.raw")).unwrap());
    command.arg(in_checkout(FIXTURE)).line(line)
}

#[test]
fn f0_replaces_the_pitch_from_a_file_a_folder_and_beside_a_pipe() {
    let scene = with_mels();
    write_npy(scene.path("f0/a.npy"), FRAMES, &Vec::from_iter((0..FRAMES).map(|frame| 200.0 + frame as f32)));
    write_npy(scene.path("f0/deep/b.npy"), 1, &[0.0; FRAMES]);
    synth(&scene, "mels/a.npy --out found.wav").ok();
    synth(&scene, "mels/a.npy --out given.wav --f0 f0/a.npy").ok();
    synth(&scene, "mels --out all --f0 f0").ok();
    synth(&scene, "- --out piped.wav --f0 f0/a.npy").ok();
    let samples = |name: &str| read_wav(scene.path(name)).0;
    assert!(agreement(scene.path("given.wav"), scene.path("found.wav")) < 10.0);
    assert!(samples("all/a.wav") == samples("given.wav") && samples("all/deep/b.wav") == samples("found.wav"));
    assert!(agreement(scene.path("piped.wav"), scene.path("given.wav")) > 80.0);
}

#[test]
fn a_wrong_f0_is_refused_and_nothing_is_written() {
    let scene = with_mels();
    for (values, columns, expected) in [
        (vec![200.0; FRAMES - 1], 1, "has 29 values, but the mel has 30 frames"),
        (vec![200.0; FRAMES + 1], 1, "has 31 values, but the mel has 30 frames"),
        (vec![5.3; FRAMES], 1, "is 5.3 at frame 0"),
        ([vec![0.0; FRAMES - 1], vec![f32::NAN]].concat(), 1, "is NaN at frame 29"),
        (vec![200.0; FRAMES], 2, "its shape is [15, 2]"),
    ] {
        write_npy(scene.path("f0/a.npy"), columns, &values);
        for input in ["mels/a.npy", "-"] {
            let refusal = synth(&scene, &format!("{input} --out out.wav --f0 f0/a.npy")).fails(1);
            assert!(refusal.contains(expected) && refusal.contains("f0/a.npy"), "{refusal}");
        }
    }
    assert!(synth(&scene, "mels --out out --f0 f0").fails(2).contains("no f0 file f0/deep/b.npy"));
    assert!(synth(&scene, "mels --out out --f0 f0/a.npy").fails(2).contains("the pitch of one clip"));
    let lstm = in_checkout("tests/fixtures/models/lstm.safetensors");
    for model in ["griffin-lim".into(), lstm] {
        let refusal = scene.melwave("synth").arg(model).line("mels --out out --f0 f0").fails(2);
        assert!(refusal.contains("--f0 was given, but the model has no pitch source"), "{refusal}");
    }
    assert!(!scene.path("out").exists() && !scene.path("out.wav").exists());
}

#[test]
#[ignore = "needs Python and ../shared"]
fn at_a_given_pitch_the_samples_are_the_peers_under_five_geometries() {
    let scene = Scene::new();
    let clip = in_checkout("../shared/speech/ljspeech/test/LJ002-0020.flac");
    for size in ["small", "base"] {
        let model = in_checkout(&format!("../shared/models/pitched-{size}.safetensors"));
        for (recipe, format) in [
            ("hifigan", "npy"),
            ("cosyvoice2", "npz"),
            ("bigvgan-44k", "pt"),
            ("audioldm", "safetensors"),
            ("parallel-wavegan-24k", "npy"),
        ] {
            python("tests/cli/speak_with_f0.py", [&model, &clip, &recipe.into(), &scene.path("")]);
            for kernels in ["fused", "reference"] {
                let flags = format!("--recipe {recipe} --f0 f0.{format} --kernels {kernels} --precision f32");
                scene.melwave("synth").arg(&model).line("mel.npy --out own.wav --device-ids cpu").line(&flags).ok();
                let decibels = agreement(scene.path("own.wav"), scene.path("peer.wav"));
                println!("{size}, {recipe}, {kernels}: {decibels:.1} dB");
                assert!(decibels > 45.0);
            }
        }
    }
}
