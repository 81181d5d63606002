//! Plain lists and tables. The separator and the column are those that name files.

use std::collections::HashSet;

use csv::{ReaderBuilder, StringRecord, Trim};

use super::entry::{Entry, Fields, plain};
use crate::data::inputs::found::has_clip_extension;

/// No text has this byte, so it makes a whole line one field.
const WHOLE_LINE: u8 = 0;
const SEPARATORS: [u8; 5] = [b'|', b'\t', b',', b';', WHOLE_LINE];
/// The rows and columns from which a table's form is told.
const SAMPLED: usize = 32;
/// A header that names no audio field starts with one of these.
const FIRST_FIELDS: [&str; 8] = ["id", "uttid", "utteranceid", "fileid", "name", "speaker", "text", "transcript"];

/// Whether some base folder has a file for this text.
type NamesFile<'a> = &'a dyn Fn(&str) -> bool;

#[derive(Clone, Copy)]
struct Form {
    separator: u8,
    column: usize,
    fields: Fields,
    /// The rows up to and including the header.
    skipped: usize,
    /// The higher, the likelier.
    rank: [usize; 3],
}

/// Each row that is not empty, and its line.
fn rows(text: &str, separator: u8, quoting: bool) -> impl Iterator<Item = (usize, StringRecord)> {
    let mut builder = ReaderBuilder::new();
    builder.delimiter(separator).quoting(quoting).has_headers(false).flexible(true).trim(Trim::All);
    // Text that is valid UTF-8, in rows of any length, cannot fail.
    let records = builder.from_reader(text.as_bytes()).into_records().flatten();
    // Spreadsheets save an empty row as its separators.
    let is_filled = |row: &StringRecord| !row.as_slice().trim_matches([',', ';', '"']).is_empty();
    records.filter(is_filled).map(move |row| {
        // A row's position is where the blank lines before it begin.
        let (line, byte) = row.position().map_or((1, 0), |position| (position.line(), position.byte()));
        (line as usize + text.as_bytes()[byte as usize..].iter().take_while(|&&byte| byte == b'\n').count(), row)
    })
}

fn cell(row: &StringRecord, column: usize) -> &str {
    let text = row.get(column).unwrap_or_default();
    text.strip_prefix('"').and_then(|text| text.strip_suffix('"')).unwrap_or(text)
}

impl Form {
    fn guess(text: &str, separator: u8, names_file: NamesFile) -> Self {
        let rows: Vec<_> = rows(text, separator, true).take(SAMPLED).map(|(_, row)| row).collect();
        let width = rows.iter().map(StringRecord::len).max().unwrap_or(1).min(SAMPLED);
        let is_header = |row: &StringRecord| {
            Fields::named(row).audio.is_some() || FIRST_FIELDS.contains(&plain(cell(row, 0)).as_str())
        };
        let header = rows.iter().take_while(|row| !row.iter().take(width).any(names_file)).position(is_header);
        let (fields, skipped) = header.map_or((Fields::default(), 0), |row| (Fields::named(&rows[row]), row + 1));

        // For each column: whether the header points to it, how many files it names, and whether with an extension.
        let judge = |column: usize| {
            let cells = rows[skipped..].iter().map(|row| cell(row, column));
            let files: HashSet<&str> = cells.filter(|cell| names_file(cell)).collect();
            let (is_named, are_paths) = (fields.audio == Some(column), files.iter().any(has_clip_extension));
            // A number or a word in a later column may be some file's stem by chance.
            let counts = column == 0 || is_named || are_paths || 2 * files.len() > rows.len() - skipped;
            (is_named, if counts { files.len() } else { 0 }, are_paths)
        };
        let columns: Vec<_> = (0..width).map(judge).collect();
        let most = columns.iter().map(|&(_, files, _)| files).max().unwrap_or(0);
        let preference = |&column: &usize| {
            let (is_named, files, are_paths) = columns[column];
            (is_named && (files > 0 || most == 0), 2 * files > most, are_paths)
        };
        let column = (0..width).rev().max_by_key(preference).unwrap_or(0);
        let (_, files, are_paths) = columns[column];
        Self { separator, column, fields, skipped, rank: [files, usize::from(are_paths), usize::from(skipped > 0)] }
    }

    /// Transcripts often open a quotation that they never close, which would swallow the rows after it.
    fn has_stray_quotes(&self, text: &str, names_file: NamesFile) -> bool {
        let cell = |line: &str| line.split(char::from(self.separator)).nth(self.column).map(String::from);
        let swallowed = rows(text, self.separator, true).flat_map(|(_, row)| {
            row.iter().flat_map(|field| field.lines().skip(1)).filter_map(cell).collect::<Vec<_>>()
        });
        swallowed.take(SAMPLED * SAMPLED).any(|cell| names_file(cell.trim()))
    }
}

pub fn entries(text: &str, names_file: NamesFile) -> Vec<Entry> {
    let occurs = |&separator: &u8| separator == WHOLE_LINE || text.as_bytes().contains(&separator);
    let forms = SEPARATORS.into_iter().filter(occurs).map(|separator| Form::guess(text, separator, names_file));
    let form = forms.rev().max_by_key(|form| form.rank).expect("a whole line is always a form");
    let mut rows = rows(text, form.separator, !form.has_stray_quotes(text, names_file));
    let header = rows.by_ref().take(form.skipped).last().map(|(_, row)| row);
    // Lists that were joined repeat their header.
    let clips = rows.filter(|(_, row)| header.as_ref() != Some(row));
    let entry = |(line, row): (usize, StringRecord)| {
        let file = cell(&row, form.column);
        let is_comment = cell(&row, 0).starts_with('#') && !names_file(file);
        let segment = match file {
            "" => Err(format!("column {} is empty", form.column + 1)),
            _ => form.fields.segment(|column| Some(cell(&row, column))),
        };
        (!is_comment).then(|| Entry { segment, ..Entry::new(line, file) })
    };
    clips.filter_map(entry).collect()
}
