//! A mel file, and the recipe that makes it from its recording.

use std::path::Path;

use anyhow::Result;
use serde_json::json;

use super::Explanation;
use super::phrases::{duration, recipe_row};
use crate::audio;
use crate::audio::Unreadable;
use crate::config::{MelConfig, recipe_names};
use crate::error::{failure, usage};
use crate::features::identify::{Doubt, FEWEST_FRAMES, Identified, Pair};
use crate::mel_array::{Matrix, mean_and_deviation, readings};
use crate::report::visual::{mel_picture, spectrograms};
use crate::wording::{counted, json_path, shown};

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
    let mut recipes = recipe_names();
    recipes.retain(|name| MelConfig::named(name).as_ref().is_some_and(fits));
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

const LONGEST_MINUTES: usize = 10;

/// The whole clip at its own rate, and that rate.
fn read_clip(path: &Path) -> Result<(Vec<f32>, u32)> {
    let any_rate = MelConfig::default().rate;
    let too_long = || {
        let cause = format!("{} is longer than the limit of {LONGEST_MINUTES} minutes", shown(path));
        usage(cause, "a clip of a few seconds, with its mel, is enough")
    };
    let within_limit =
        |at: usize, _: &[f32]| if at < LONGEST_MINUTES * 60 * any_rate as usize { Ok(()) } else { Err(too_long()) };
    let unreadable = |error: anyhow::Error| match error.is::<Unreadable>() {
        true => failure(format!("cannot read {}: {error}", shown(path)), "give --audio the mel's recording"),
        false => error,
    };
    let rate = audio::decode(path, any_rate, within_limit).map_err(unreadable)?.format.rate;
    Ok((audio::read(path, rate).map_err(unreadable)?.0, rate))
}

/// Of several recipes that fit, `expected` is preferred.
pub fn find_recipe(path: &Path, clip: &Path, expected: &MelConfig) -> Result<(Explanation, MelConfig)> {
    let (matrix, (samples, rate)) = (Matrix::open(path)?, read_clip(clip)?);
    let identify = |(mels, mel): (usize, Vec<f32>)| {
        Some((Pair { mel: &mel, mels, samples: &samples, rate }.identify(expected)?, mel))
    };
    let Some((found, mel)) = readings(&matrix, expected).find_map(identify) else {
        let remedy = if matrix.shape.iter().any(|&length| length < FEWEST_FRAMES) {
            format!("it takes speech, and at least {FEWEST_FRAMES} frames of it")
        } else if matrix.values.iter().all(|&value| value >= 0.0) {
            "give the very recording that the mel was made from, and take the mel's logarithm if it has none".into()
        } else {
            "give the very recording that the mel was made from, with the same silence trimmed".into()
        };
        return Err(failure(format!("nothing fits: no recipe makes {} from {}", shown(path), shown(clip)), remedy));
    };
    let Identified { recipe, own, error, is_exact, is_blurred, doubt } = found;
    if let Some(doubt) = doubt {
        let remedy = match doubt {
            Doubt::MissingStep => "it may have a step that melwave lacks, such as another window than Hann's",
            Doubt::Rival(_) => {
                "a mel computed from the recording shows more than a predicted one, unless it has a step that melwave lacks"
            }
        };
        return Err(failure(
            format!("cannot tell the recipe of {}: {}", shown(path), doubt.describe(&recipe)),
            format!("{remedy}; read the settings in the code that made it, and give them with --config to test them"),
        ));
    }
    let frames = mel.len() / recipe.mels;
    let own_frames = own.len() / recipe.mels;
    let verdict = match (is_exact, is_blurred) {
        (true, _) => "the same mel",
        (_, true) => "the mel is smoother than the recording's, as a TTS model's is",
        _ => "the mel or the recording has noise, or went through another resampler",
    };
    let mut rows = vec![
        ("kind", format!("mel file, {}, {}", counted(recipe.mels, "band"), counted(frames, "frame"))),
        recipe_row(&recipe),
        ("error", format!("{error:.1e} on average: {verdict}")),
    ];
    let is_at_floor = |(at, &value): (usize, &f32)| recipe.energy(at % recipe.mels, value) < 1.01 * recipe.floor as f32;
    if recipe.offset == 0.0 && !own.iter().enumerate().any(is_at_floor) {
        rows.push(("floor", "the clip never reaches it, so any lower one fits too".into()));
    }
    let json = json!({
        "kind": "mel", "shape": matrix.shape, "type": matrix.element, "mels": recipe.mels, "frames": frames,
        "audio": json_path(clip), "mel": recipe, "error": error, "exact": is_exact,
    });
    let problems = Vec::from_iter(
        (frames != own_frames).then(|| format!("the mel has {frames} frames, and this recipe gives {own_frames}")),
    );
    let picture = spectrograms(&[(&shown(path), &mel), (&format!("{}, by this recipe", shown(clip)), &own)], &recipe);
    Ok((Explanation { json, rows, problems, picture }, recipe))
}
