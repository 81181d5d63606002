//! The keys that one source gives: a built-in config, a file, the `--set` options, or the flags.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::Result;
use toml::{Table, Value};

use super::suggest::suggestion;
use crate::error::usage;

macro_rules! built_in {
    ($($name:literal),*) => {
        [$(($name, include_str!(concat!("../../configs/", $name, ".toml")))),*]
    };
}

/// Each config's name and its text, which begins with a one-line comment that describes it.
pub const BUILT_IN: &[(&str, &str)] = &built_in!(
    "wavenet-small",
    "wavenet-base",
    "wavenet-large",
    "lstm-small",
    "lstm-large",
    "spectral-small",
    "spectral-base",
    "universal",
    "universal-small",
    "fine-tune",
    "fine-tune-wavenet",
    "fine-tune-lstm",
    "voice",
    "demo"
);

pub fn built_in(name: &str) -> Option<&'static str> {
    BUILT_IN.iter().find(|(own, _)| *own == name).map(|(_, text)| *text)
}

pub fn built_in_names() -> Vec<&'static str> {
    BUILT_IN.iter().map(|(name, _)| *name).collect()
}

const LARGEST_FILE: u64 = 1 << 20;

/// Keys are written in full, as in `train.steps`.
#[derive(Clone, Debug, Default)]
pub struct Overlay {
    /// Where the keys were given, to follow the word "in".
    pub origin: String,
    pub keys: Table,
}

impl Overlay {
    /// The origin of a model file's keys.
    pub const MODEL_HEADER: &str = "the model's header";

    /// A built-in config, or else a TOML file.
    pub fn open(name: &Path) -> Result<Self> {
        let origin = name.display().to_string();
        built_in(&origin).map_or_else(|| Self::from_file(name), |text| Self::parse(&origin, text))
    }

    pub fn from_file(name: &Path) -> Result<Self> {
        let origin = name.display().to_string();
        let mut bytes = Vec::new();
        File::open(name).and_then(|file| file.take(LARGEST_FILE + 1).read_to_end(&mut bytes)).map_err(|error| {
            let remedy = format!("name a TOML file or a built-in config; {}", suggestion(&origin, &built_in_names()));
            usage(format!("cannot read the config {origin}: {error}"), remedy)
        })?;
        if bytes.len() as u64 > LARGEST_FILE {
            return Err(usage(format!("{origin} is over 1 MiB, too large for a config"), "name a TOML file"));
        }
        // A legacy encoding can only matter in a comment. Text pasted from a web page has no-break spaces.
        let text = encoding_rs::UTF_8.decode(&bytes).0;
        Self::parse(&origin, &text.replace("\r\n", "\n").replace('\r', "\n").replace('\u{a0}', " "))
    }

    pub fn parse(origin: &str, text: &str) -> Result<Self> {
        let table = text.parse().map_err(|error: toml::de::Error| {
            let before = text.get(..error.span().map_or(0, |span| span.start)).unwrap_or_default();
            let number = before.matches('\n').count() + 1;
            let line: String = text.lines().nth(number - 1).unwrap_or_default().trim().chars().take(60).collect();
            let cause = format!("{origin}, line {number} ({line}): {}", error.message().replace('\n', "; "));
            usage(
                cause,
                "write key = value lines under [section] headings; `melwave config wavenet-base` prints an example",
            )
        })?;
        Ok(Self::from_sections(origin, table))
    }

    pub fn from_sections(origin: &str, sections: Table) -> Self {
        let mut keys = Table::new();
        for (section, content) in sections {
            match content {
                Value::Table(table) => keys.extend(table.into_iter().map(|(key, v)| (format!("{section}.{key}"), v))),
                stray => keys.extend([(section, stray)]),
            }
        }
        Self { origin: origin.into(), keys }
    }

    /// `KEY=VALUE` texts, in which a word needs no quotes.
    pub fn from_assignments(assignments: &[String]) -> Result<Self> {
        let parse = |text: &String| {
            let malformed = || usage(format!("--set {text} has no value"), "write it as in --set train.steps=500");
            let (key, value) = text.split_once('=').ok_or_else(malformed)?;
            let value = value.trim();
            let lenient = || value.parse().map_or_else(|_| Value::String(value.into()), Value::Float);
            Ok((key.trim().to_string(), value.parse().unwrap_or_else(|_| lenient())))
        };
        Ok(Self { origin: "--set".into(), keys: assignments.iter().map(parse).collect::<Result<_>>()? })
    }

    pub fn names_recipe(&self) -> bool {
        self.keys.contains_key("mel.recipe")
    }

    /// The keys of one section, without its name.
    pub fn section<'a>(&'a self, name: &'a str) -> impl Iterator<Item = (&'a str, &'a Value)> {
        self.keys.iter().filter_map(move |(key, value)| Some((key.strip_prefix(name)?.strip_prefix('.')?, value)))
    }
}
