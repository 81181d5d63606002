use std::fs::{self, File};
use std::path::{Path, PathBuf};

use super::super::compressed;
use super::*;
use crate::audio::testing::{self, fuzz_cases, mutate};
use melwave_kernels::random::Random;

/// Those of `scripts/make_flac_fixtures.py`, a few of other kinds, and speech.
fn fixtures() -> Vec<PathBuf> {
    let own = testing::fixtures("flac").into_iter();
    let others = ["24", "four-channels", "piped"].map(|name| format!("tests/fixtures/audio/lossless/{name}.flac"));
    own.chain(others.map(PathBuf::from)).chain(["data/demo/synthetic-01.flac".into()]).collect()
}

fn relay(path: &Path) -> Relay {
    let general = compressed::open(File::open(path).unwrap(), None, true).unwrap().0;
    Relay { stream: Stream::open(File::open(path).unwrap()), general, lag: 0 }
}

fn all_samples(decoder: &mut dyn Decoder) -> Vec<f32> {
    let mut samples = Vec::new();
    while decoder.decode(&mut samples).unwrap() {}
    samples
}

#[test]
fn every_kind_of_frame_gives_the_samples_of_symphonia() {
    for path in fixtures() {
        let mut relay = relay(&path);
        let samples = all_samples(&mut relay);
        assert!(relay.stream.is_some() && relay.damage().is_none(), "{path:?} was handed over");
        assert!(!samples.is_empty() && samples == all_samples(&mut *relay.general), "{path:?}");
    }
}

#[test]
fn a_handover_loses_and_repeats_nothing() {
    let path = Path::new("data/demo/synthetic-01.flac");
    let (mut broken, mut samples) = (relay(path), Vec::new());
    assert!(broken.decode(&mut samples).unwrap());
    broken.stream.as_mut().unwrap().next_frame += 1;
    samples.extend(all_samples(&mut broken));
    assert!(broken.stream.is_none() && broken.damage().is_none());
    assert!(samples == all_samples(&mut relay(path)));
}

#[test]
fn a_long_file_is_read_window_by_window() {
    let (path, file) = (Path::new("data/demo/synthetic-01.flac"), tempfile::tempfile().unwrap());
    let (bytes, mut stream) = (fs::read(path).unwrap(), relay(path).stream.unwrap());
    let (header, frames) = bytes.split_at(stream.next_frame as usize);
    let copies = 2 * WINDOW_BYTES as usize / frames.len() + 1;
    file.write_all_at(&[header, &frames.repeat(copies)].concat(), 0).unwrap();
    stream = Stream::open(file).unwrap();
    let mut samples = Vec::new();
    while stream.decode(&mut samples).is_some() {}
    assert!(samples == all_samples(&mut relay(path)).repeat(copies));
}

#[test]
fn fuzzed_frames_are_appended_whole_or_not_at_all() {
    let mut random = Random::new("flac", &[]);
    for path in fixtures() {
        let (bytes, mut stream) = (fs::read(&path).unwrap(), relay(&path).stream.unwrap());
        let (bytes, mut intact) = (&bytes[stream.next_frame as usize..], Vec::new());
        let frame = &bytes[..stream.frames.decode(bytes, &mut intact).unwrap()];
        for _ in 0..fuzz_cases(100) {
            let mut samples = Vec::new();
            let length = stream.frames.decode(&mutate(frame, &mut random), &mut samples);
            assert_eq!(length.is_none(), samples.is_empty());
        }
        let (mut flipped, mut again) = (frame.to_vec(), Vec::new());
        flipped[frame.len() - 3] ^= 0x80;
        assert!(stream.frames.decode(&flipped, &mut Vec::new()) < Some(frame.len()));
        assert!(stream.frames.decode(frame, &mut again).is_some() && again == intact);
    }
}
