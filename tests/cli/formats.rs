//! People's audio files and folders, as the commands take them.

use std::fs;
use std::path::Path;
use std::process::Command;

use hound::{SampleFormat, WavSpec, WavWriter};

use crate::support::{Melwave, TINY, binary, in_checkout, melwave, number};

fn write_floats(path: &Path, rate: u32, channels: u16, samples: impl Iterator<Item = f32>) {
    let spec = WavSpec { channels, sample_rate: rate, bits_per_sample: 32, sample_format: SampleFormat::Float };
    let mut writer = WavWriter::create(path, spec).unwrap();
    samples.for_each(|sample| writer.write_sample(sample).unwrap());
    writer.finalize().unwrap();
}

/// White, within ±0.5.
fn noise(count: usize) -> impl Iterator<Item = f32> {
    let states =
        std::iter::successors(Some(1u32), |state| Some(state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223)));
    states.take(count).map(|state| (state >> 8) as f32 / (1 << 24) as f32 - 0.5)
}

#[test]
fn every_lossless_form_gives_the_same_mel_whatever_its_name() {
    let folder = tempfile::tempdir().unwrap();
    let forms: Vec<_> = in_checkout("tests/fixtures/audio/lossless").read_dir().unwrap().map(Result::unwrap).collect();
    fs::create_dir(folder.path().join("in")).unwrap();
    for (index, form) in forms.iter().enumerate() {
        fs::copy(form.path(), folder.path().join(format!("in/{index}{}", [".MP3", ".dat", ""][index % 3]))).unwrap();
    }
    assert_eq!(melwave(&folder).line("preprocess in --out set --npy --strict").json()["clips"], forms.len());
    let mel = |index: usize| fs::read(folder.path().join(format!("set/mel/{index}.npy"))).unwrap();
    for (index, form) in forms.iter().enumerate() {
        assert!(mel(index) == mel(0), "{form:?}");
    }
}

#[test]
fn each_fault_is_warned_of_once_with_its_count() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name: &str| folder.path().join(format!("{name}.wav"));
    write_floats(&path("good"), 48_000, 2, noise(40_000));
    for name in ["clipped-1", "clipped-2"] {
        write_floats(&path(name), 22_050, 1, noise(9_000).map(|sample| (4.0 * sample).clamp(-1.0, 1.0)));
    }
    write_floats(&path("silent"), 22_050, 1, noise(9_000).map(|_| 0.0));
    write_floats(&path("integers"), 22_050, 1, noise(9_000).map(|sample| 32_768.0 * sample));
    write_floats(&path("cancels"), 22_050, 2, noise(9_000).flat_map(|sample| [sample, -sample]));
    write_floats(&path("telephone"), 8_000, 1, noise(9_000));
    let tones = |n: usize| (1..40).map(|k| (k as f32 * (n as f32 * 0.014 + k as f32)).sin() / 40.0).sum();
    write_floats(&path("saved-at-a-higher-rate"), 44_100, 1, (0..20_000).map(tones));

    write_floats(&path("offset"), 22_050, 1, noise(9_000).map(|sample| sample + 0.1));
    let wrapped = |(n, hiss): (usize, f32)| {
        (1.3 * (0.3 * n as f32).sin() * f32::from(n < 40) + 1.0).rem_euclid(2.0) - 1.0 + 0.1 * hiss
    };
    write_floats(&path("wrapped"), 22_050, 1, noise(9_000).enumerate().map(wrapped));
    write_floats(&path("plain"), 22_050, 1, noise(9_000));

    let stderr = melwave(&folder).line("preprocess . --out set --strict --npy").ok().stderr;
    let warnings: Vec<&str> = stderr.lines().filter(|line| line.starts_with("warning:")).collect();
    let expected = [
        "clipping in 2 of 11",
        "around in 1",
        "silence in 1",
        "offset in 1",
        "scale in 1",
        "cancel in 1",
        "rate in 2",
        "samples in 3",
    ];
    assert_eq!(warnings.len(), expected.len(), "{stderr}");
    assert!(warnings.iter().zip(expected).all(|(line, part)| line.contains(part)), "{stderr}");
    assert!(warnings[6].contains("saved-at-a-higher-rate.wav") && warnings[6].contains("8000 Hz"), "{stderr}");

    let codes = |name: &str| fs::read(folder.path().join(format!("set/codes/{name}.npy"))).unwrap();
    assert!(codes("integers") == codes("plain") && codes("cancels") == codes("plain"));
    melwave(&folder).line("preprocess set --out copy").ok();
    for input in [".", "copy"] {
        let problems = melwave(&folder).args(["inspect", input]).json()["problems"].to_string();
        assert!(expected.iter().all(|part| problems.contains(part)), "{problems}");
    }
}

#[test]
fn floats_on_an_unknown_scale_are_not_guessed_at() {
    let folder = tempfile::tempdir().unwrap();
    write_floats(&folder.path().join("8-bit.wav"), 22_050, 1, noise(9_000).map(|sample| 250.0 * sample));
    write_floats(&folder.path().join("24-bit.wav"), 22_050, 1, noise(9_000).map(|sample| 1e7 * sample));
    write_floats(&folder.path().join("spike.wav"), 22_050, 1, noise(9_000).chain([3000.0]));
    let refusal = melwave(&folder).line("synth griffin-lim . --out speech").fails(1);
    assert!(refusal.contains("no clip can be used, of 3") && refusal.contains("reach 3000"), "{refusal}");
}

/// Only Linux has such names.
#[cfg(target_os = "linux")]
#[test]
fn bad_files_are_skipped_or_salvaged_by_name_unless_strict() {
    use std::ffi::OsStr;
    use std::os::unix::ffi::OsStrExt;

    use crate::support::write_tone;

    let folder = tempfile::tempdir().unwrap();
    let path = |name: &[u8]| folder.path().join("in").join(OsStr::from_bytes(name));
    write_tone(path(b"good \xff.wav"), 0.2);
    let good = fs::read(path(b"good \xff.wav")).unwrap();
    fs::write(path(b"empty.wav"), "").unwrap();
    fs::write(path(b"text\x1b[2J.flac"), "words").unwrap();
    fs::write(path(b"cut.wav"), &good[..good.len() / 2]).unwrap();
    write_floats(&path(b"all-nan.wav"), 22_050, 1, noise(2_000).map(|_| f32::NAN));
    write_floats(&path(b"one-nan.wav"), 22_050, 1, noise(2_000).chain([f32::NAN]));

    let finished = melwave(&folder).line("preprocess in --out set --json").ok();
    let result: serde_json::Value = serde_json::from_str(&finished.stdout).unwrap();
    assert_eq!((&result["clips"], result["skipped"].as_array().unwrap().len()), (&3.into(), 3));
    for (name, reason) in [
        ("empty.wav", "is empty"),
        ("[2J.flac", "not a known audio format"),
        ("cut.wav", "truncated"),
        ("all-nan.wav", "2000 of 2000"),
        ("one-nan.wav", "set to zero"),
    ] {
        assert!(
            finished.stderr.lines().any(|line| line.contains(name) && line.contains(reason)),
            "{}",
            finished.stderr
        );
    }
    assert!(!finished.stderr.contains('\x1b'));
    for name in ["empty.wav", "cut.wav", "one-nan.wav"] {
        assert!(melwave(&folder).line(&format!("preprocess in/{name} --out strict --strict")).fails(1).contains(name));
        assert!(!folder.path().join("strict/dataset.melwave").exists());
    }
}

#[test]
#[ignore = "reads ../shared"]
fn other_peoples_files_are_read_as_libsndfile_counts_them() {
    let index = fs::read_to_string("../shared/formats/index.tsv").unwrap();
    let rows: Vec<Vec<&str>> = index.lines().skip(1).map(|line| line.split('\t').collect()).collect();
    assert!(rows.len() > 50);
    for row in rows {
        let inspect = || melwave("../shared/formats").args(["inspect", row[0]]);
        if row[8].contains("No 'data' chunk") {
            assert!(inspect().fails(1).contains("truncated"));
        } else if !row[7].is_empty() {
            let found = inspect().json();
            assert_eq!(
                ["channels", "rate", "samples"].map(|key| found[key].to_string()),
                [row[4], row[5], row[7]],
                "{row:?}"
            );
        } else {
            assert!(number(&inspect().json()["samples"]) > 0.0, "{row:?}");
        }
    }
}

#[test]
#[ignore = "reads ../shared"]
fn real_speech_of_mixed_rates_trains_with_the_right_warnings() {
    let folder = tempfile::tempdir().unwrap();
    let mixed = in_checkout("../shared/speech/mixed");
    let stderr = melwave(&folder).arg("train").arg(mixed).line("--out run --steps 3").args(TINY).ok().stderr;
    assert!(stderr.contains("clipping in 2 of 12") && stderr.contains("lower rate in 10 of 12"), "{stderr}");
    for corpus in ["ljspeech", "voices"] {
        let clean = melwave("../shared/speech").args(["inspect", corpus]).json();
        assert!(number(&clean["clips"]) > 90.0 && clean["problems"] == serde_json::json!([]), "{clean}");
    }
}

/// An hour is 300 MiB of samples at the recipe's rate.
#[test]
#[ignore = "takes half a minute"]
fn a_long_recording_needs_less_heap_than_its_samples() {
    let folder = tempfile::tempdir().unwrap();
    write_floats(&folder.path().join("hour.wav"), 2_000, 1, noise(3_600 * 2_000));
    let within_200_mib = |line: &str| {
        let mut shell = Command::new("sh");
        shell.args(["-c", "ulimit -d 204800 && exec \"$0\" \"$@\""]).arg(binary());
        shell.env("RAYON_NUM_THREADS", "2").current_dir(&folder);
        Melwave(shell).line(line)
    };
    assert_eq!(within_200_mib("preprocess hour.wav --out set").json()["seconds"], 3_600.0);
    let smallest = "--set model.layers=1 --set audio.bits=6";
    within_200_mib("train hour.wav --out run --steps 2").args(TINY).line(smallest).ok();
    assert_eq!(within_200_mib("eval run set").json()["samples"], 3_600 * 22_050 / 256 * 256);
}
