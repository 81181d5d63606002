//! The files come from `scripts/make_mel_fixtures.py`.

use std::path::PathBuf;

use super::*;
use crate::audio::testing::{fixtures, fuzz_cases, mutate};
use crate::random::Random;

const FIXTURES: &str = "tests/fixtures/mels";

fn good_files() -> Vec<PathBuf> {
    let mut files = fixtures("mels/good");
    files.retain(|path| cfg!(target_arch = "x86_64") || !path.ends_with("long-double.npy"));
    assert!(files.len() >= 15);
    files
}

#[test]
fn every_form_gives_the_same_frames() {
    let expected: Vec<f32> = (0..15).map(|index| (index % 3 * 5 + index / 3) as f32 / 4.0 - 2.0).collect();
    for path in good_files() {
        assert_eq!(read(&path, 3).unwrap(), expected, "{path:?}");
    }
}

#[test]
fn refusals_name_the_file_and_the_cause() {
    for (name, cause) in [
        ("bad/integers.npy", "not a float type"),
        ("bad/objects.npy", "never loaded"),
        ("bad/two-clips.npy", "[2, 3, 5]"),
        ("bad/no-frames.npy", "empty"),
        ("bad/infinite.npy", "15 of its values are NaN or infinite"),
        ("bad/integers.pt", "LongStorage"),
        ("bad/dictionary.pt", "dictionary"),
        ("bad/command.pt", "never executed"),
        ("bad/missing.pt", "No such file"),
        ("good/plain.pt", "the shape [3, 5], but the recipe has 80 mel bands"),
    ] {
        let error = read(&Path::new(FIXTURES).join(name), 80).unwrap_err().to_string();
        assert!(error.contains(name) && error.contains(cause), "{error}");
    }
    assert!(!Path::new("executed").exists());
}

#[test]
fn a_header_that_claims_too_much_is_refused() {
    for shape in ["80, 99999999999", "4294967296, 4294967296", "80, 2"] {
        let header = format!("{{'descr': '<f4', 'fortran_order': False, 'shape': ({shape}), }}\n");
        let bytes = [npy::MAGIC, &[1, 0, header.len() as u8, 0], header.as_bytes(), &[0; 400]].concat();
        assert!(Matrix::parse(&bytes).err().unwrap().to_string().contains("its header claims"), "{shape}");
    }
}

#[test]
fn fuzzed_files_are_refused_or_give_no_more_values_than_they_hold() {
    let (mut read, mut refused) = (0, 0);
    for (index, path) in (0..).zip(good_files()) {
        let original = fs::read(path).unwrap();
        for case in 0..fuzz_cases(1_500) {
            let bytes = mutate(&original, &mut Random::new("mel fuzz", &[index, case]));
            match Matrix::parse(&bytes) {
                Ok(Matrix { shape, values, .. }) => {
                    assert!(values.len() == shape[0] * shape[1] && values.len() <= bytes.len() / 2);
                    read += 1;
                }
                Err(_) => refused += 1,
            }
        }
    }
    assert!(read > 1_000 && refused > 1_000, "{read} read, {refused} refused");
}
