//! Manifests of JSON objects, one a line or all in one array.

use std::collections::HashMap;
use std::rc::Rc;

use anyhow::Result;
use serde_json::{Deserializer, Value};

use super::Entry;
use super::fields::{Field, audio_field};
use super::times::{self, Cell, Row};
use crate::error::failure;

const NEMO_KEYS: [&str; 2] = ["audio_filepath", "audio_filename"];

/// The text from its first line that is no comment, if that is JSON, and that line's number.
pub fn content(text: &str) -> Option<(usize, &str)> {
    let is_comment = |line: &&str| line.starts_with('#') || line.starts_with("//") || line.trim().is_empty();
    let comments = || text.split_inclusive('\n').take_while(is_comment);
    let rest = &text[comments().map(str::len).sum()..];
    is_json(rest).then(|| (1 + comments().count(), rest))
}

fn is_json(text: &str) -> bool {
    let text = text.trim_start();
    let object = text.strip_prefix('[').unwrap_or(text).trim_start().strip_prefix('{');
    object.is_some_and(|rest| rest.trim_start().starts_with('"'))
}

/// Python writes and reads `NaN` and `Infinity`, which JSON lacks. They become strings.
fn without_python_numbers(text: &str) -> String {
    let mut strict = String::with_capacity(text.len());
    let mut is_in_string = false;
    for piece in text.split_inclusive('"') {
        if is_in_string {
            strict += piece;
        } else {
            strict +=
                &piece.replace("-Infinity", r#""-inf""#).replace("Infinity", r#""inf""#).replace("NaN", r#""NaN""#);
        }
        let backslashes = piece.bytes().rev().skip(1).take_while(|&byte| byte == b'\\').count();
        is_in_string ^= backslashes % 2 == 0;
    }
    strict
}

/// `text` starts on `first_line` of the file called `list`.
pub fn entries(first_line: usize, text: &str, list: &str) -> Result<Vec<Entry>> {
    let text = "\n".repeat(first_line - 1) + &without_python_numbers(text);
    let mut values = Deserializer::from_str(&text).into_iter::<Value>();
    let mut rows = Vec::new();
    let mut fields = HashMap::new();
    let mut line = 1;
    let mut counted = 0;
    while let Some(value) = values.next() {
        let remedy = r#"write one object a line, such as {"audio_filepath": "a.wav"}"#;
        let value = value.map_err(|error| failure(format!("{list} is not JSON: {error}"), remedy))?;
        line += text[counted..values.byte_offset()].matches('\n').count();
        counted = values.byte_offset();
        let objects = value.as_array().map_or(std::slice::from_ref(&value), Vec::as_slice);
        rows.extend(objects.iter().map(|object| row(line, object, &mut fields)));
    }
    times::entries(rows, list)
}

/// Each value under its key. Those of an inner object have keys such as `segment.start`.
fn flattened<'a>(object: &'a Value, prefix: &str) -> Vec<(String, &'a Value)> {
    let members = |(key, value): (&String, &'a Value)| match value {
        Value::Object(_) => flattened(value, &format!("{prefix}{key}.")),
        _ => vec![(format!("{prefix}{key}"), value)],
    };
    object.as_object().into_iter().flatten().flat_map(members).collect()
}

/// `fields` remembers what each key means.
fn row(line: usize, object: &Value, fields: &mut HashMap<String, Rc<Field>>) -> Row {
    let keys: Vec<&str> = object.as_object().into_iter().flatten().map(|(key, _)| key.as_str()).collect();
    let audio_key = audio_field(keys.iter().copied()).map(|position| keys[position]);
    // Hugging Face writes `"audio": {"path": …}`.
    let file = audio_key.and_then(|key| object[key].as_str().or(object[key]["path"].as_str()));
    let segment = match (file, audio_key) {
        (Some(_), _) => Ok(None),
        (None, Some(key)) => Err(format!("{key:?} is not the path of one file")),
        (None, None) => Err("no key such as audio_filepath, file_name or path names the audio".into()),
    };
    let may_be_nemo = audio_key.is_some_and(|key| NEMO_KEYS.contains(&key));
    let cell = |(key, value): (String, &Value)| {
        let field = fields.entry(key).or_insert_with_key(|key| Rc::new(Field::named(key)));
        match value {
            Value::Null => Cell::new(field, ""),
            Value::String(text) if may_be_nemo && text == "NaN" => Cell::new(field, ""),
            Value::String(text) => Cell::new(field, text.trim()),
            other => Cell::new(field, &other.to_string()),
        }
    };
    Row {
        entry: Entry { segment, ..Entry::new(line, file.unwrap_or_default().trim()) },
        cells: flattened(object, "").into_iter().filter_map(cell).collect(),
        may_be_nemo,
    }
}
