//! How a caller says by which recipe its mels were made, and when it has to.

use std::path::Path;

use anyhow::Result;
use melwave_core::mel::other_names;
use toml::Table;

use crate::config::{MelConfig, Overlay, RECIPES, recipe_names, suggestion};
use crate::data::load_stats;
use crate::error::usage;
use crate::model::Model;
use crate::wording::shown;

/// The keys that a recipe's name stands for, or the `[mel]` section of a TOML file.
pub fn recipe_overlay(recipe: &str) -> Result<Overlay> {
    let path = Path::new(recipe);
    if let Some(named) = MelConfig::named(recipe) {
        return Ok(Overlay {
            origin: "the recipe".into(),
            keys: Table::from_iter([("mel.recipe".into(), named.recipe.into())]),
        });
    }
    if !path.exists() {
        let cause = format!("the recipe {} is unknown, and is no file either", shown(path));
        return Err(usage(cause, suggestion(recipe, &recipe_names())));
    }
    let mut overlay = Overlay::from_file(path)?;
    // A run's config has other sections too. A key outside any section stays, to be reported.
    overlay.keys.retain(|key, _| key.starts_with("mel.") || !key.contains('.'));
    if overlay.section("mel").next().is_none() {
        let remedy = "put its keys under a line [mel], as `melwave inspect MEL --audio CLIP` prints them";
        return Err(usage(format!("the recipe {} has no [mel] section", shown(path)), remedy));
    }
    load_stats(overlay, Some(path))
}

/// A line for each named recipe.
pub fn recipe_table() -> String {
    let line = |MelConfig { recipe, rate, mels, hop, .. }| {
        let names = Vec::from_iter([recipe.as_str()].into_iter().chain(other_names(&recipe).map(|name| name as &str)));
        format!("  {:34}{rate} Hz, {mels:3} bands, hop {hop}", names.join(", "))
    };
    Vec::from_iter(RECIPES.into_iter().filter_map(MelConfig::named).map(line)).join("\n")
}

/// `KEY=VALUE` texts for keys of `[mel]`.
pub fn keys_overlay(keys: &[String]) -> Result<Overlay> {
    if let Some(text) = keys.iter().find(|text| !text.contains('=')) {
        return Err(usage(format!("the mel key {text:?} has no value"), "write it as in --set mel.fmax=7600"));
    }
    let in_full: Vec<String> =
        keys.iter().map(|text| format!("mel.{}", text.trim().trim_start_matches("mel."))).collect();
    load_stats(Overlay { origin: "the recipe".into(), ..Overlay::from_assignments(&in_full)? }, None)
}

/// Whether `model` is a built-in voice, and `overlays` leave open which mels it will get. Their values cannot show the
/// rate or the bands' edges, and a wrong guess comes out at another pitch.
pub fn lacks_recipe(model: &Path, overlays: &[Overlay]) -> bool {
    Model::is_built_in(model) && overlays.iter().all(|overlay| overlay.section("mel").next().is_none())
}

/// The error for that. It lists the recipes that fit the voice, and a mel's `shape` if one is at hand.
pub fn recipe_needed(voice: &Model, shape: Option<[usize; 2]>) -> anyhow::Error {
    let fits = |recipe: &MelConfig| shape.is_none_or(|shape| shape.contains(&recipe.mels));
    let fitting: Vec<MelConfig> = voice.spec.fitting_recipes().filter(fits).collect();
    let mut names = recipe_names();
    names.retain(|name| MelConfig::named(name).is_some_and(|named| fitting.contains(&named)));
    let by_name = match names.first() {
        Some(first) => format!("name the one that made them, as in --recipe {first} (these fit: {})", names.join(", ")),
        None => "no named one has as many bands".into(),
    };
    usage(
        "a built-in voice needs the recipe of its mels, since their values cannot show it",
        format!("{by_name}; `melwave inspect MEL --audio CLIP > mel.toml` finds any other, for --recipe mel.toml"),
    )
}
