use std::fs;
use std::path::Path;

use anyhow::Result;

use super::format::Header;
use super::*;
use crate::audio::testing::{fuzz_cases, mutate};
use crate::features::log_mel;
use melwave_kernels::random::Random;

/// Made by `preprocess`, from a 16-bit ramp and a float ramp, with 4 mel bands.
const FIXTURE: &str = "tests/fixtures/datasets/format-1";

fn fixture_bytes() -> Vec<u8> {
    fs::read(Path::new(FIXTURE).join(DATASET_FILE)).unwrap()
}

/// Opens and reads all of a dataset with these bytes.
fn read_all(folder: &Path, bytes: &[u8]) -> Result<()> {
    fs::write(folder.join(DATASET_FILE), bytes)?;
    let dataset = Dataset::open(folder)?;
    (0..dataset.records.len()).try_for_each(|clip| dataset.verify(clip))
}

/// The fixture with another index, under a checksum that fits.
fn with_index(change: impl FnOnce(&[u8]) -> Vec<u8>) -> Vec<u8> {
    let bytes = fixture_bytes();
    let offset = bytemuck::pod_read_unaligned::<u64>(&bytes[16..24]) as usize;
    let index = change(&bytes[offset..]);
    [bytemuck::bytes_of(&Header::new(&index, offset)), &bytes[size_of::<Header>()..offset], &index].concat()
}

#[test]
fn a_dataset_of_format_1_opens() -> Result<()> {
    let dataset = Dataset::open(Path::new(FIXTURE))?;
    assert_eq!(dataset.mel, MelConfig { mels: 4, ..MelConfig::default() });
    for (clip, name, count, step) in [(0, "float", 300, 1e-3), (1, "sub/声", 600, 32.0 / 32768.0)] {
        let record = &dataset.records[clip];
        assert_eq!((&*record.name, record.samples, record.pcm16), (Path::new(name), count, clip == 1));
        let ramp: Vec<f32> = (0..count).map(|time| (time as f64 * step) as f32).collect();
        assert_eq!(dataset.samples(clip, 0..count)?, ramp);
        for (start, length) in [(-5, 20), (7, 100), (290, 400), (-900, 2500), (640, 9), (-30, 4)] {
            let mut got = vec![0.0; length];
            let mut expected = vec![0.0; length];
            dataset.read_mirrored(clip, start, &mut got)?;
            copy_reflected(&ramp, start, &mut expected);
            assert_eq!(got, expected);
        }
        let stored = dataset.columns(clip, 0..dataset.mel.columns(count))?;
        let computed = log_mel(&ramp, &dataset.mel);
        assert!(stored.len() == computed.len() && stored.iter().zip(computed).all(|(a, b)| (a - b).abs() < 1e-4));
    }
    Ok(())
}

#[test]
fn any_flipped_bit_and_any_cut_is_noticed() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let bytes = fixture_bytes();
    read_all(folder.path(), &bytes)?;
    for place in (0..24).chain((24..bytes.len()).step_by(13)) {
        let mut flipped = bytes.clone();
        flipped[place] ^= 1 << (place % 8);
        for damaged in [&flipped[..], &bytes[..place]] {
            let message = read_all(folder.path(), damaged).unwrap_err().to_string();
            assert!(message.contains("is damaged") || message.contains("has format"), "{message}");
        }
    }
    Ok(())
}

#[test]
fn a_file_that_is_cut_or_overwritten_in_use_is_an_error() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let bytes = fixture_bytes();
    for later in [bytes[..100].to_vec(), with_index(|index| [index, b" "].concat())] {
        fs::write(folder.path().join(DATASET_FILE), &bytes)?;
        let dataset = Dataset::open(folder.path())?;
        dataset.verify(1)?;
        fs::write(folder.path().join(DATASET_FILE), later)?;
        assert!(dataset.samples(1, 0..600).unwrap_err().to_string().ends_with("while in use"));
    }
    Ok(())
}

#[test]
fn a_later_format_and_a_name_that_leaves_its_folder_are_refused() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let mut later = fixture_bytes();
    later[8] = 2;
    assert!(read_all(folder.path(), &later).unwrap_err().to_string().contains("has format 2"));
    let escaping = with_index(|index| String::from_utf8_lossy(index).replace("sub/", "../").into());
    assert!(read_all(folder.path(), &escaping).unwrap_err().to_string().ends_with("its index makes no sense"));
    Ok(())
}

#[test]
fn a_fuzzed_index_is_read_or_called_damaged() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let mut random = Random::new("index", &[]);
    let mut refused = 0;
    for _ in 0..fuzz_cases(1000) {
        let bytes = with_index(|index| {
            let digits: Vec<usize> = (0..index.len()).filter(|&place| index[place].is_ascii_digit()).collect();
            let (before, after) = index.split_at(digits[random.below(digits.len())]);
            let number = (random.bits() >> random.below(64)).to_string();
            if random.below(2) == 0 { mutate(index, &mut random) } else { [before, number.as_bytes(), after].concat() }
        });
        if let Err(error) = read_all(folder.path(), &bytes) {
            assert!(error.to_string().contains("is damaged"), "{error}");
            refused += 1;
        }
    }
    assert!(refused > 800, "{refused}");
    Ok(())
}
