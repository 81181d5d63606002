//! From the rows of a table or a manifest to segments. What looks like a time is understood, or refused by its name.

use std::rc::Rc;

use anyhow::Result;

use super::Entry;
use super::fields::{self, Field, Meaning, Role, Time};
use super::unnamed::Number;
use crate::data::inputs::segment::{Convention, Segment};
use crate::error::usage;

/// Two fields with one role agree to this many seconds.
const AGREEMENT: f64 = 0.05;
/// Larger numbers are dates, counted from 1970.
const LATEST_TIME: f64 = 1e9;
/// No more numbers of a row are searched for times under unknown names.
const MOST_SEARCHED: usize = 32;
pub const KNOWN_NAMES: &str = r#""start" and "end" or "duration", in seconds ("start_ms" and so on for milliseconds)"#;

pub struct Cell {
    field: Rc<Field>,
    text: String,
}

pub struct Row {
    pub entry: Entry,
    pub cells: Vec<Cell>,
    /// Its audio is named as NeMo names it.
    pub may_be_nemo: bool,
}

/// Why a row gives no segment.
enum Fault {
    /// Its line is skipped.
    Value(String),
    /// No line of such a list can be trusted.
    Layout(String),
}

/// A time that a row states.
#[derive(Clone, Copy)]
struct Stated<'a> {
    cell: &'a Cell,
    time: Time,
}

/// A number or `[hours:]minutes:seconds`, with a decimal point or comma, and maybe its own unit.
pub fn seconds(text: &str, per_second: f64) -> Option<f64> {
    let number = text.trim_end_matches(char::is_alphabetic);
    let per_second = match &text[number.len()..] {
        "" => per_second,
        unit => fields::unit(&unit.to_lowercase())?,
    };
    // Milliseconds are whole, so a comma in them may as well set off the thousands.
    let number = if per_second == 1.0 { number.trim().replace(',', ".") } else { number.trim().into() };
    let parts: Vec<f64> = number.split(':').map(|part| part.parse().ok()).collect::<Option<_>>()?;
    let seconds = match parts[..] {
        [count] => count / per_second,
        [minutes, seconds] => 60.0 * minutes + seconds,
        [hours, minutes, seconds] => 3600.0 * hours + 60.0 * minutes + seconds,
        _ => return None,
    };
    seconds.is_finite().then_some(seconds)
}

/// One time, two as in `0.5-1.5` and `[0.5, 1.5]`, or an array of such things.
fn looks_like_time(text: &str) -> bool {
    let parts: Vec<_> = text.split(|mark| "[](),;->– ".contains(mark)).filter(|part| !part.is_empty()).collect();
    let is_time = |part: &&str| part.split(':').all(|part| seconds(part, 1.0).is_some_and(|time| time < LATEST_TIME));
    let is_nested = text.starts_with("[[") || (text.starts_with("[{") && text.contains(char::is_numeric));
    is_nested || (matches!(parts.len(), 1 | 2) && parts.iter().all(is_time))
}

impl Cell {
    /// `None` if neither its name nor its value has to do with time.
    pub fn new(field: &Rc<Field>, text: &str) -> Option<Self> {
        let matters = match field.meaning {
            Meaning::Time(time) => time.is_plain || text.contains(char::is_numeric),
            Meaning::UnclearPoint | Meaning::UnclearLength => looks_like_time(text),
            Meaning::Other => text.starts_with(char::is_numeric) && seconds(text, 1.0).is_some(),
            Meaning::Label => false,
        };
        matters.then(|| Self { field: field.clone(), text: text.into() })
    }
}

impl Stated<'_> {
    fn seconds(self) -> Result<Option<f64>, Fault> {
        let Cell { field, text, .. } = self.cell;
        let unit = if self.time.per_second == 1.0 { "seconds" } else { "milliseconds" };
        let fault = || Fault::Value(format!("under {:?}, {text:?} is not a number of {unit}", field.name));
        (!text.is_empty()).then(|| seconds(text, self.time.per_second).ok_or_else(fault)).transpose()
    }
}

/// The time of fields that have one role.
fn agreed(stated: &[Stated]) -> Result<Option<f64>, Fault> {
    let mut first: Option<(&Cell, f64)> = None;
    for stated in stated {
        let Some(seconds) = stated.seconds()? else { continue };
        let (cell, earlier) = *first.get_or_insert((stated.cell, seconds));
        if (seconds - earlier).abs() > AGREEMENT {
            let names = [cell, stated.cell].map(|cell| &cell.field.name);
            return Err(Fault::Layout(format!("{:?} and {:?} name the same time, but differ", names[0], names[1])));
        }
    }
    Ok(first.map(|(_, seconds)| seconds))
}

impl Row {
    /// The fields with one of these roles, those in seconds first. Plain names push out the others.
    fn stated(&self, roles: &[Role]) -> Vec<Stated<'_>> {
        let times = self.cells.iter().filter_map(|cell| match cell.field.meaning {
            Meaning::Time(time) if roles.contains(&time.role) => Some(Stated { cell, time }),
            _ => None,
        });
        let mut stated: Vec<_> = times.collect();
        if stated.iter().any(|stated| stated.time.is_plain) {
            stated.retain(|stated| stated.time.is_plain);
        }
        stated.sort_by_key(|stated| stated.time.per_second != 1.0);
        stated
    }

    /// Those that may be the start or the end which no name gives.
    fn numbers(&self) -> Vec<Number> {
        let has_start = !self.stated(&[Role::Start, Role::Onset, Role::Offset]).is_empty();
        let has_end = matches!(self.entry.segment, Ok(Some(Segment { end: Some(_), .. })));
        if (has_start && has_end) || self.entry.segment.is_err() {
            return Vec::new();
        }
        let number = |cell: &Cell| Some(Number { field: cell.field.clone(), value: seconds(&cell.text, 1.0)? });
        self.cells.iter().filter_map(number).take(MOST_SEARCHED).collect()
    }

    fn segment(&self) -> Result<Option<Segment>, Fault> {
        let (starts, ends) = match self.stated(&[Role::Onset]).is_empty() {
            true => (self.stated(&[Role::Start, Role::Offset]), self.stated(&[Role::End])),
            false => (self.stated(&[Role::Start, Role::Onset]), self.stated(&[Role::End, Role::Offset])),
        };
        let durations = self.stated(&[Role::Duration]);
        // Where a start and an end are understood, further times cannot change the segment.
        let lacks_end = ends.is_empty() && durations.is_empty();
        let may_cut = |cell: &&Cell| match cell.field.meaning {
            Meaning::UnclearPoint => starts.is_empty() || lacks_end,
            Meaning::UnclearLength => !starts.is_empty() && lacks_end,
            _ => false,
        };
        if let Some(Cell { field, .. }) = self.cells.iter().find(may_cut) {
            return Err(Fault::Layout(format!(
                "{:?} looks like a time, but its meaning or unit is unclear",
                field.name
            )));
        }

        let is_nemo = self.may_be_nemo && ends.is_empty() && starts.iter().all(|start| start.time.role == Role::Offset);
        let convention = if is_nemo { Convention::Nemo } else { Convention::Table };
        if starts.is_empty() && ends.is_empty() {
            let plain = durations.iter().filter(|duration| duration.time.is_plain);
            let end = plain.filter_map(|duration| duration.seconds().ok()?).find(|&seconds| seconds > 0.0);
            return Ok(end.map(|_| Segment { end, convention, is_duration_alone: true, ..Segment::default() }));
        }
        // NeMo passes over an offset or a duration that is not above 0.
        let counts = |seconds: &f64| !is_nemo || *seconds > 0.0;
        let start = agreed(&starts)?.filter(counts).unwrap_or(0.0);
        let end = match agreed(&ends)? {
            Some(-1.0) => None,
            Some(end) => check_fits(end - start, &ends, &durations).map(|()| Some(end))?,
            None => agreed(&durations)?.filter(counts).map(|duration| start + duration),
        };
        let segment = Segment::new(start, end, convention).map_err(Fault::Value)?;
        Ok((start > 0.0 || end.is_some()).then_some(segment))
    }
}

/// A duration beside an end is the segment's or the recording's, so the segment is no longer. SpeechBrain's `start`
/// and `stop`, which count samples, show by this.
fn check_fits(length: f64, ends: &[Stated], durations: &[Stated]) -> Result<(), Fault> {
    let is_exceeded = |duration: &&Stated| {
        duration.time.is_plain && matches!(duration.seconds(), Ok(Some(most)) if most > 0.0 && length > most + 1.0)
    };
    let Some(Stated { cell, .. }) = durations.iter().find(is_exceeded) else { return Ok(()) };
    let end = &ends[0].cell.field.name;
    let duration = &cell.field.name;
    Err(Fault::Layout(format!("the segment up to {end:?} lasts {length} s, but {duration:?} is {}", cell.text)))
}

/// `list` is the file's name, for messages.
pub fn entries(mut rows: Vec<Row>, list: &str) -> Result<Vec<Entry>> {
    for row in rows.iter_mut().filter(|row| row.entry.segment.is_ok()) {
        row.entry.segment = match row.segment() {
            Ok(segment) => Ok(segment),
            Err(Fault::Value(fault)) => Err(fault),
            Err(Fault::Layout(cause)) => {
                return Err(usage(
                    format!("on line {} of {list}, {cause}", row.entry.line),
                    format!("give a segment's times as {KNOWN_NAMES}, and remove fields with other times"),
                ));
            }
        };
    }
    Ok(rows.into_iter().map(|row| Entry { numbers: row.numbers(), ..row.entry }).collect())
}
