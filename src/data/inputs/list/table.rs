//! Plain lists and tables. The separator and the column are those that name files.

use std::collections::HashSet;
use std::rc::Rc;

use anyhow::Result;
use csv::{ReaderBuilder, StringRecord, Trim};

use super::Entry;
use super::fields::{Field, audio_field, is_known, plain};
use super::times::{self, Cell, Row, seconds};
use crate::data::inputs::found::has_clip_extension;
use crate::error::usage;

/// No text has this byte, so it makes a whole line one field.
const WHOLE_LINE: u8 = 0;
const SEPARATORS: [u8; 5] = [b'|', b'\t', b',', b';', WHOLE_LINE];
/// The rows and columns from which a table's form is told.
const SAMPLED: usize = 32;

/// Whether some base folder has a file for this text.
type NamesFile<'a> = &'a dyn Fn(&str) -> bool;

#[derive(Clone, Copy)]
struct Form {
    separator: u8,
    column: usize,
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

/// Which of the first `rows` is the header, whatever titles and comments come before it.
fn find_header(rows: &[StringRecord], names_file: NamesFile) -> Option<usize> {
    let first_clip = rows.iter().position(|row| row.iter().take(SAMPLED).any(names_file)).unwrap_or(rows.len());
    let (above, clips) = rows.split_at(first_clip);
    let is_number = |text: &str| seconds(text, 1.0).is_some();
    // A transcript may be a word such as "text" too, but then so may others in its column.
    let known_names = |at: usize| {
        let recurs = |column: usize, name: &str| {
            rows[at + 1..].iter().any(|row| cell(row, column) == name && row.iter().take(SAMPLED).any(names_file))
        };
        rows[at]
            .iter()
            .take(SAMPLED)
            .enumerate()
            .filter(|&(column, name)| is_known(name) && !recurs(column, name))
            .count()
    };
    // A header may have the name of a file in it, as `stop` beside stop.wav.
    let by_names = (0..rows.len().min(first_clip + 1))
        .filter(|&at| known_names(at) > usize::from(at == first_clip))
        .filter(|&at| audio_field(&rows[at]).is_some() || !rows[at].iter().any(has_clip_extension))
        .rev()
        .max_by_key(|&at| (known_names(at), audio_field(&rows[at]).is_some()));
    // In any language, a header has words where all clips have numbers.
    let heads_numbers = |row: &StringRecord| {
        let is_numeric = |column: usize| !clips.is_empty() && clips.iter().all(|clip| is_number(cell(clip, column)));
        let mut names = row.iter().take(SAMPLED).enumerate();
        !row.iter().any(|name| has_clip_extension(name) || is_number(name))
            && names.any(|(column, name)| !name.is_empty() && is_numeric(column))
            && row.len() == clips[0].len()
    };
    by_names.or_else(|| above.iter().rposition(heads_numbers))
}

impl Form {
    fn guess(text: &str, separator: u8, names_file: NamesFile) -> Self {
        let rows: Vec<_> = rows(text, separator, true).take(SAMPLED).map(|(_, row)| row).collect();
        let width = rows.iter().map(StringRecord::len).max().unwrap_or(1).min(SAMPLED);
        let header = find_header(&rows, names_file);
        let skipped = header.map_or(0, |row| row + 1);
        let named = header.and_then(|row| audio_field(&rows[row]));

        // For each column: whether the header points to it, how many files it names, and whether with an extension.
        let judge = |column: usize| {
            let cells = rows[skipped..].iter().map(|row| cell(row, column));
            let files: HashSet<&str> = cells.filter(|cell| names_file(cell)).collect();
            let is_named = named == Some(column);
            let are_paths = files.iter().any(has_clip_extension);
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
        Self { separator, column, skipped, rank: [files, usize::from(are_paths), usize::from(skipped > 0)] }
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

/// The header's fields. A second row may give their `units`.
fn fields(header: &StringRecord, units: &StringRecord) -> Vec<Rc<Field>> {
    let field = |(column, name): (usize, &str)| match plain(cell(units, column)) {
        unit if plain(name).ends_with(&unit) => Field::named(name),
        unit => Field::named(&format!("{name} ({unit})")),
    };
    header.iter().enumerate().map(field).map(Rc::new).collect()
}

/// `list` is the file's name, for messages.
pub fn entries(text: &str, names_file: NamesFile, list: &str) -> Result<Vec<Entry>> {
    let occurs = |&separator: &u8| separator == WHOLE_LINE || text.as_bytes().contains(&separator);
    let forms = SEPARATORS.into_iter().filter(occurs).map(|separator| Form::guess(text, separator, names_file));
    let form = forms.rev().max_by_key(|form| form.rank).expect("a whole line is always a form");
    let mut rows = rows(text, form.separator, !form.has_stray_quotes(text, names_file)).peekable();
    let header = rows.by_ref().take(form.skipped).last().map(|(_, row)| row).unwrap_or_default();
    let has_units = |(_, row): &(usize, StringRecord)| {
        !header.is_empty() && cell(row, form.column).is_empty() && !row.as_slice().contains(char::is_numeric)
    };
    let mut fields = fields(&header, &rows.next_if(has_units).unwrap_or_default().1);
    let mut clips = Vec::new();
    for (line, row) in rows {
        let file = cell(&row, form.column);
        // Lists that were joined repeat their header.
        let repeats_header = || row.len() == header.len() && row.iter().map(plain).eq(header.iter().map(plain));
        if (cell(&row, 0).starts_with('#') || repeats_header()) && !names_file(file) {
            continue;
        }
        if is_known(file) && audio_field(&row).is_some() && !row.iter().any(names_file) {
            return Err(usage(
                format!("line {line} of {list} is a header, and the rows above it have other columns"),
                "give each table as a list of its own",
            ));
        }
        let unnamed = (fields.len()..row.len()).map(|column| Rc::new(Field::named(&format!("column {}", column + 1))));
        fields.extend(unnamed);
        // In a row that ends early, the other fields are empty.
        let others = (0..row.len().max(header.len().min(SAMPLED))).filter(|&column| column != form.column);
        let cells = others.filter_map(|column| Cell::new(&fields[column], cell(&row, column))).collect();
        let segment = if file.is_empty() { Err(format!("column {} is empty", form.column + 1)) } else { Ok(None) };
        clips.push(Row { entry: Entry { segment, ..Entry::new(line, file) }, cells, may_be_nemo: false });
    }
    times::entries(clips, list)
}
