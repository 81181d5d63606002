//! Whether given mels are of the run's recipe, and if not, which settings would fit.

use serde_json::json;

use crate::config::{MelConfig, RECIPES};
use crate::features::identify::{Identified, Pair};

/// Mels this near to the recipe's, as a share of a band's deviation, need no search.
const NEAR: f64 = 0.03;
/// Another recipe must be nearer by this ratio on most clips, also on those that it was not fitted to.
const NEARER: f64 = 1.15;

/// The recipe that explains most of `pairs` clearly better than `own` does.
pub fn other_recipe(pairs: &[Pair], own: &MelConfig) -> Option<Identified> {
    let mut distances: Vec<(&Pair, f64)> = pairs.iter().filter_map(|pair| Some((pair, pair.distance(own)?))).collect();
    distances.sort_by(|a, b| a.1.total_cmp(&b.1));
    let (typical, _) = distances.get(distances.len() / 2).filter(|(_, distance)| *distance > NEAR)?;
    let mut found = typical.identify(own)?;
    found.recipe.drop_last_frame = own.drop_last_frame;
    let is_nearer =
        |(pair, distance): &&(&Pair, f64)| pair.distance(&found.recipe).is_some_and(|other| NEARER * other < *distance);
    (2 * distances.iter().filter(is_nearer).count() > distances.len()).then_some(found)
}

/// How mels of the recipe `found` differ from those of `own`.
pub fn describe(found: &MelConfig, own: &MelConfig) -> String {
    let per_decade = |mel: &MelConfig| mel.factor * f64::from(mel.log.per_nat() * std::f32::consts::LN_10);
    let is_decibels = |mel: &MelConfig| [10.0, 20.0].iter().any(|factor| (per_decade(mel) / factor - 1.0).abs() < 0.01);
    let delay = (found.pad as f64 - own.pad as f64 - (found.n_fft as f64 - own.n_fft as f64) / 2.0) / own.hop as f64;
    let side = if delay > 0.0 { "behind" } else { "ahead of" };
    let in_words = [
        (!found.stats.is_empty() && found.stats != own.stats).then(|| "each band is standardised".into()),
        (is_decibels(found) && !is_decibels(own)).then(|| "the values are decibels".into()),
        (found.rate == own.rate && delay.abs() > 0.1)
            .then(|| format!("the frames run {:.1} hops {side} the audio", delay.abs())),
    ];
    in_words.into_iter().flatten().chain(found.differences(own)).collect::<Vec<String>>().join("; ")
}

/// Gives the flags that turn `own` into what was found, unless that is in doubt.
pub fn remedy(Identified { recipe: found, doubt, .. }: &Identified, own: &MelConfig) -> String {
    if let Some(doubt) = doubt {
        let remedy = "take the settings from the code that made the mels, or make them with the run's recipe";
        return format!("melwave cannot tell which recipe it is: {}; {remedy}", doubt.describe(found));
    }
    let plain = MelConfig { stats: Vec::new(), ..found.clone() };
    let is_named = |mel: &MelConfig| RECIPES.into_iter().filter_map(MelConfig::named).any(|named| named == *mel);
    let [to, from] = [&plain, own].map(|mel| json!(mel));
    // Unless they are given, these two follow the FFT and the hop.
    let follows = |key: &str| ["win", "pad"].contains(&key) && (found.n_fft, found.hop) != (own.n_fft, own.hop);
    let keys = to.as_object().into_iter().flatten().filter(|&(key, value)| match is_named(&plain) && is_named(own) {
        true => key == "recipe" && *value != from[key],
        false => key != "recipe" && (*value != from[key] || follows(key)) && (key != "stats" || found.stats.is_empty()),
    });
    let flags = keys.map(|(key, value)| format!("--set mel.{key}={}", value.to_string().trim_matches('"')));
    let stats = "--set mel.stats=FILE (the means and scales, shaped [2, mels])";
    let flags: Vec<String> = flags.chain((!found.stats.is_empty()).then(|| stats.into())).collect();
    format!("train with {}, or make the mels with the run's recipe", flags.join(" "))
}
