//! The files come from `scripts/make_mel_fixtures.py`.

use std::fs;
use std::path::PathBuf;

use super::*;
use crate::audio::testing::{fixtures, fuzz_cases, mutate};
use melwave_kernels::random::Random;

const FIXTURES: &str = "tests/fixtures/mels";

fn read(path: &Path, mels: usize) -> Result<Vec<f32>> {
    MelReader::new(&[path], mels, None).read(path)
}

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
        assert!(holds_arrays(&path) && !holds_weights(&path), "{path:?}");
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
        ("bad/unnamed.npz", "it has [\"arr_0\", \"arr_1\"]"),
        ("bad/array-in-dictionary.pt", "not a plain tensor"),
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
        let bytes = [&b"\x93NUMPY"[..], &[1, 0, header.len() as u8, 0], header.as_bytes(), &[0; 400]].concat();
        assert!(Matrix::from_bytes(&bytes).err().unwrap().to_string().contains("its header claims"), "{shape}");
    }
}

#[test]
fn fuzzed_files_are_refused_or_give_the_values_of_their_shape() {
    let mut read = 0;
    let mut refused = 0;
    for (index, path) in (0..).zip(good_files()) {
        let original = fs::read(path).unwrap();
        for case in 0..fuzz_cases(500) {
            let bytes = mutate(&original, &mut Random::new("mel fuzz", &[index, case]));
            match Matrix::from_bytes(&bytes) {
                Ok(Matrix { shape, values, .. }) => {
                    assert_eq!(values.len(), shape[0] * shape[1]);
                    read += 1;
                }
                Err(_) => refused += 1,
            }
        }
    }
    assert!(read > 1_000 && refused > 1_000, "{read} read, {refused} refused");
}

#[test]
fn an_expanded_tensor_repeats_its_values() {
    assert_eq!(read(&Path::new(FIXTURES).join("expanded.pt"), 3).unwrap(), [-2.0, -0.75, 0.5].repeat(5));
}

#[test]
fn a_square_is_settled_by_the_user_or_the_other_mels_or_refused() -> Result<()> {
    let fixture = |name: &str| Path::new(FIXTURES).join(name);
    let square = fixture("square.npy");
    let bands = fixture("good/plain.npy");
    let frames = fixture("good/frames-first.npy");
    let second = |others: &[&PathBuf], layout| MelReader::new(others, 3, layout).read(&square).map(|mel| mel[1]);
    assert_eq!((second(&[&square, &bands], None)?, second(&[&frames], None)?), (-0.75, -1.75));
    assert_eq!(second(&[&bands], Some(MelLayout::FramesFirst))?, -1.75);
    for others in [&[&square][..], &[&bands, &frames]] {
        assert!(second(others, None).unwrap_err().to_string().contains("square.npy: the mel is square"));
    }
    Ok(())
}

#[test]
fn the_content_of_a_square_never_misleads() -> Result<()> {
    let recipe = crate::config::MelConfig::default();
    let speech = crate::audio::read(Path::new("data/demo/synthetic-02.flac"), recipe.rate)?.0;
    let tone: Vec<f32> = (0..30_000).map(|time| (0.1 * time as f32).sin()).collect();
    let mut settled = 0;
    for mel in [speech, tone].map(|samples| crate::features::log_mel(&samples, &recipe)) {
        for square in mel.windows(80 * 80).step_by(80 * 10) {
            let transposed: Vec<f32> = (0..80 * 80).map(|index| square[index % 80 * 80 + index / 80]).collect();
            for values in [square.to_vec(), transposed] {
                if let Ok(frames) = (Matrix { shape: [80, 80], element: "float32", values }).frames(80, None) {
                    assert!(frames == square);
                    settled += 1;
                }
            }
        }
    }
    assert!(settled > 0);
    Ok(())
}
