//! Mel settings, statistics, and the mels that `train --mels` is given.

use std::fs;
use std::path::Path;

use serde_json::json;
use tempfile::TempDir;

use crate::support::{Melwave, TINY, in_checkout, melwave, python};

const BANDS: usize = 32;
const RECIPE: &str = "--set mel.mels=32";

pub fn write_npy(path: impl AsRef<Path>, columns: usize, values: &[f32]) {
    let header =
        format!("{{'descr': '<f4', 'fortran_order': False, 'shape': ({}, {columns})}}", values.len() / columns);
    let header = format!("{header:117}\n");
    fs::write(path, [b"\x93NUMPY\x01\0\x76\0", header.as_bytes(), bytemuck::cast_slice(values)].concat()).unwrap();
}

/// Band after band.
fn read_mel(path: impl AsRef<Path>) -> Vec<f32> {
    npyz::NpyFile::new(fs::File::open(path).unwrap()).unwrap().into_vec().unwrap()
}

/// Three clips in `audio`, and their mels under `flags` in `set/mel`.
fn corpus(flags: &str) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    fs::create_dir(folder.path().join("audio")).unwrap();
    for name in ["2", "3", "4"] {
        let clip = in_checkout(&format!("data/demo/synthetic-0{name}.flac"));
        fs::copy(clip, folder.path().join(format!("audio/{name}.flac"))).unwrap();
    }
    melwave(&folder).line(&format!("preprocess audio --out set --npy {RECIPE} {flags}")).ok();
    folder
}

fn train(folder: &TempDir, flags: &str) -> Melwave {
    let tiny = "--steps=1 --batch-size=1 --set=train.segment_frames=2 --device-ids=cpu";
    melwave(folder).line(&format!("train {RECIPE} {tiny} {flags}")).args(TINY)
}

#[test]
fn mels_of_another_recipe_are_refused_with_flags_that_work() {
    for (made_with, cause) in [
        ("--set mel.scale=htk --set mel.log=log10 --set mel.factor=20", "decibels"),
        ("--set mel.hop=300 --set mel.win=900", "mel.hop is 300, not 256"),
    ] {
        let folder = corpus(made_with);
        let refusal = train(&folder, "audio --mels set/mel --out run").fails(1);
        assert!(refusal.contains(cause) && !folder.path().join("run/config.toml").exists(), "{refusal}");
        let flags = refusal.split_once("train with ").unwrap().1.split_once(", or").unwrap().0;
        train(&folder, &format!("set --mels set/mel --out run {flags}")).ok();
    }
}

#[test]
fn one_mel_that_strays_from_its_clip_is_named_unless_the_mels_are_trusted() {
    let folder = corpus("");
    let path = folder.path().join("set/mel/3.npy");
    let own = read_mel(folder.path().join("set/mel/3.npy"));
    let frames = own.len() / BANDS;
    let changed = |value: &dyn Fn(&[f32], usize) -> f32| {
        let mel: Vec<f32> =
            own.chunks(frames).flat_map(|band| (0..frames).map(move |frame| value(band, frame))).collect();
        write_npy(&path, frames, &mel);
        train(&folder, "audio --mels set/mel --out run")
    };
    let late = changed(&|band, frame| band[if frame < frames / 2 { frame } else { frame - 2 }]).fails(1);
    assert!(late.contains("3.npy runs 2 frames behind") && !late.contains("from 0.0 s"), "{late}");
    assert!(
        changed(&|band, frame| band[frame] + 2.3)
            .fails(1)
            .contains("3.npy is at another level than its clip, by +20 dB")
    );
    let backwards = |band: &[f32], frame: usize| band[frames - 1 - frame];
    assert!(changed(&backwards).fails(1).contains("3.npy does not follow its clip"));
    changed(&backwards).arg("--trust-mels").ok();
}

#[test]
fn statistics_standardise_the_mels_and_the_model_keeps_them() {
    let folder = corpus("");
    let stats: Vec<f32> =
        (0..2 * BANDS).map(|at| if at < BANDS { -0.25 * at as f32 } else { 0.1 * at as f32 }).collect();
    fs::create_dir(folder.path().join("voice")).unwrap();
    write_npy(folder.path().join("voice/stats.npy"), BANDS, &stats);
    fs::write(folder.path().join("voice/mel.toml"), "[mel]\nstats = 'stats.npy'").unwrap();
    melwave(&folder)
        .line(&format!("preprocess audio --out scaled --npy {RECIPE} --set mel.stats=voice/stats.npy"))
        .ok();
    let [plain, scaled] = ["set", "scaled"].map(|dataset| read_mel(folder.path().join(dataset).join("mel/2.npy")));
    for (at, (plain_value, scaled)) in plain.iter().zip(scaled).enumerate() {
        let band = at * BANDS / plain.len();
        assert!(((plain_value - stats[band]) / stats[BANDS + band] - scaled).abs() < 1e-5);
    }

    assert!(train(&folder, "set --config voice/mel.toml --out run").fails(2).contains("mel.stats is not set"));
    train(&folder, "scaled --mels scaled/mel --config voice/mel.toml --out run").ok();
    let wrong = melwave(&folder).line("inspect audio --config voice/mel.toml").fails(2);
    assert!(wrong.contains("mel.stats is 2 rows of 32"), "{wrong}");
    fs::remove_dir_all(folder.path().join("voice")).unwrap();
    let kept = melwave(&folder).line("inspect run/model.safetensors").json();
    assert_eq!([&kept["mel"]["stats"][0][3], &kept["mel"]["stats"][1][3]], [&json!(-0.75), &json!(3.5)]);
}

#[test]
fn the_pad_follows_the_fft_and_a_left_over_fmax_is_warned_of() {
    let folder = tempfile::tempdir().unwrap();
    fs::copy(in_checkout("data/demo/synthetic-02.flac"), folder.path().join("a.flac")).unwrap();
    fs::write(folder.path().join("resolved.toml"), "[mel]\nn_fft = 512\npad = 256\nfmax = 8000").unwrap();
    fs::write(folder.path().join("unpadded.toml"), "[mel]\npad = 0").unwrap();
    for (flags, pad, warns) in [
        ("--config resolved.toml --set mel.n_fft=2048 --set mel.rate=44100", 1024, true),
        ("--config resolved.toml --recipe hifigan --set mel.hop=128", 192, false),
        ("--config unpadded.toml --set mel.n_fft=2048 --set mel.rate=44100 --set mel.fmax=8000", 0, false),
    ] {
        let stderr = melwave(&folder).line(&format!("preprocess a.flac --out set {flags}")).ok().stderr;
        assert_eq!(stderr.contains("mel.fmax is still 8000"), warns, "{flags}: {stderr}");
        assert_eq!(melwave(&folder).line("inspect set").json()["mel"]["pad"], pad, "{flags}");
    }
}

#[test]
#[ignore = "needs PyTorch and ../shared"]
fn smooth_mels_of_real_speech_raise_no_alarm() {
    for clips in ["ljspeech/test", "voices/test"].map(|name| in_checkout("../shared/speech").join(name)) {
        let folder = tempfile::tempdir().unwrap();
        python("peer/smooth.py", [clips.clone(), folder.path().join("mels")]);
        train(&folder, "--mels mels --out run --set mel.mels=80").arg(clips).ok();
    }
}

#[test]
fn a_recipe_is_found_by_its_systems_name_in_the_help_in_errors_and_in_the_manual() {
    let folder = tempfile::tempdir().unwrap();
    let manual = fs::read_to_string("docs/mels.md").unwrap();
    let helps = ["synth", "train", "export"].map(|command| melwave(&folder).args([command, "--help"]).ok().stdout);
    let unknown = melwave(&folder).line("synth universal - --out - --recipe xq").fails(2);
    for name in melwave_core::mel::recipe_names() {
        assert!(helps.iter().chain([&unknown]).all(|text| text.contains(name)), "{name}");
        assert!(manual.lines().any(|row| row.starts_with('|') && row.contains(&format!("`{name}`"))), "{name}");
    }
    let needed = melwave(&folder).line("synth universal - --out -").fails(2);
    assert!(needed.contains("matcha") && needed.contains("seed-vc"), "{needed}");
}

#[test]
fn training_on_audio_hears_the_pre_emphasised_mels_that_preprocess_stores() {
    let keys = "--set mel.preemphasis=0.97 --set mel.bank_rate=16000";
    let folder = corpus(keys);
    let first_step = |run: &str| {
        let metrics = fs::read_to_string(folder.path().join(run).join("metrics.jsonl")).unwrap();
        let mut lines = metrics.lines().map(|line| serde_json::from_str::<serde_json::Value>(line).unwrap());
        lines.find_map(|line| line["grad_norm"].as_f64()).unwrap()
    };
    let spectral = "--config spectral-small --set model.width=8 --set train.speed_percent=0 --set train.gain_db=0 \
                    --set train.segment_frames=12 --set train.tones=0";
    for (kind, flags) in [("wavenet", TINY.join(" ")), ("spectral", spectral.into())] {
        let [computed, stored] = [("a", ""), ("b", "--mels set/mel")].map(|(run, mels)| {
            let line = format!("train audio {mels} --out {kind}-{run} {RECIPE} {keys} --steps 1 --batch-size 1");
            melwave(&folder).line(&line).line(&flags).line("--set train.log_every=1 --precision f32").ok();
            first_step(&format!("{kind}-{run}"))
        });
        assert!((computed / stored - 1.0).abs() < 1e-3, "{kind}: {computed} against {stored}");
    }
}

#[test]
#[ignore = "needs PyTorch and ../shared"]
fn every_systems_own_mel_is_spoken_at_its_rate_length_pitch_and_level() {
    print!("{}", python("peer/check_systems.py", ["universal", "../shared/speech/wide/speech/test"]));
}
