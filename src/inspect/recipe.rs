//! The recipe that makes a mel file from its recording.

use std::path::Path;

use anyhow::Result;
use serde_json::json;

use super::Explanation;
use super::phrases::recipe_row;
use crate::audio::{self, Unreadable};
use crate::config::MelConfig;
use crate::data::mel_shape::readings;
use crate::error::{failure, usage};
use crate::features::identify::{Doubt, FEWEST_FRAMES, Identified, Pair};
use crate::mel_array::Matrix;
use crate::report::visual::spectrograms;
use crate::wording::{counted, json_path, shown};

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
pub fn explain(path: &Path, clip: &Path, expected: &MelConfig) -> Result<(Explanation, MelConfig)> {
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
            Doubt::MissingStep => "it may have a step that melwave lacks, such as pre-emphasis or another window",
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
