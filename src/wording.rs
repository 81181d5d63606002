//! How messages write paths and counts.

pub use melwave_core::error::{json_path, printable, shown};

/// A large number to three figures, as in `51.2k` or `1.08M`.
pub fn rounded(number: f64) -> String {
    let (scale, suffix) =
        [(1e9, "G"), (1e6, "M"), (1e3, "k")].into_iter().find(|(scale, _)| number >= *scale).unwrap_or((1.0, ""));
    let decimals = [100.0, 10.0].into_iter().filter(|&limit| number / scale < limit).count();
    format!("{:.decimals$}{suffix}", number / scale)
}

/// `1 clip` or `12 clips`.
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
