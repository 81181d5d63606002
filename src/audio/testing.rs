//! For tests of parsers: good files, and damaged copies of them.

use std::path::{Path, PathBuf};

use melwave_kernels::random::Random;

/// The files of a folder under `tests/fixtures`, in sorted order.
pub fn fixtures(folder: &str) -> Vec<PathBuf> {
    let entries = Path::new("tests/fixtures").join(folder).read_dir().unwrap();
    let mut files: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
    files.sort();
    assert!(!files.is_empty());
    files
}

/// `bytes` with a few changes, of the kinds that break length fields and framing. Half of them hit the header.
pub fn mutate(bytes: &[u8], random: &mut Random) -> Vec<u8> {
    let mut bytes = bytes.to_vec();
    for _ in 0..=random.below(4) {
        let reach = if random.below(2) == 0 { bytes.len().min(128) } else { bytes.len() };
        let start = random.below(reach);
        let span = start..bytes.len().min(start + 1 + random.below(8));
        match random.below(12) {
            0 => bytes.truncate(start),
            1 => _ = bytes.drain(span),
            2 => _ = bytes.splice(start..start, bytes[span].to_vec()),
            3 | 4 => bytes[span].fill(0),
            5 | 6 => bytes[span].fill(0xff),
            7 | 8 => bytes[span].fill_with(|| random.bits() as u8),
            _ => bytes[span].iter_mut().take(1).for_each(|byte| *byte ^= 1 << random.below(8)),
        }
    }
    bytes
}

/// The number of cases for a fuzz test. Set `MELWAVE_FUZZ_FACTOR` for a longer search.
pub fn fuzz_cases(usual: u64) -> u64 {
    usual * std::env::var("MELWAVE_FUZZ_FACTOR").map_or(1, |factor| factor.parse().expect("a whole number"))
}
