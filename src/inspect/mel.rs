//! A mel file.

use std::path::Path;

use anyhow::Result;
use serde_json::json;

use super::Explanation;
use super::phrases::duration;
use crate::config::{MelConfig, RECIPES};
use crate::data::mel_shape::readings;
use crate::mel_array::{Matrix, mean_and_deviation};
use crate::report::visual::mel_picture;
use crate::wording::{counted, shown};

pub fn explain(path: &Path, recipe: &MelConfig) -> Result<Explanation> {
    let matrix = Matrix::open(path)?;
    let shape = matrix.shape;
    let element = matrix.element;
    let (bands, mel) = readings(&matrix, recipe).next().expect("there are two");
    let frames = mel.len() / bands;
    let values = || mel.iter().copied().map(f64::from);
    let least = values().fold(f64::MAX, f64::min);
    let most = values().fold(f64::MIN, f64::max);
    let (mean, deviation) = mean_and_deviation(mel.iter());

    let fits = |named: &MelConfig| named.mels == bands;
    let recipes: Vec<_> =
        RECIPES.into_iter().filter_map(MelConfig::named).filter(fits).map(|named| named.recipe).collect();
    let seconds = (frames * recipe.hop) as f64 / f64::from(recipe.rate);
    let length = if fits(recipe) { format!(", {} as {}", duration(seconds), recipe.recipe) } else { String::new() };
    Ok(Explanation {
        json: json!({
            "kind": "mel", "shape": shape, "type": element, "mels": bands, "frames": frames,
            "min": least, "max": most, "mean": mean, "std": deviation, "recipes": recipes,
        }),
        rows: vec![
            ("kind", format!("mel file, {element} {shape:?}")),
            ("size", format!("{}, {}{length}", counted(bands, "band"), counted(frames, "frame"))),
            ("values", format!("{least:.2} to {most:.2}, mean {mean:.2} ± {deviation:.2}")),
            ("bands as in", if recipes.is_empty() { "no built-in recipe".into() } else { recipes.join(", ") }),
        ],
        problems: Vec::new(),
        picture: mel_picture(&shown(path), &mel, bands),
    })
}
