//! From the rows of a table or a manifest to segments. What looks like a time is understood, or refused by its name.

use std::collections::HashMap;
use std::rc::Rc;

use anyhow::Result;

use super::Entry;
use super::fields::{self, Field, Meaning, Role, Time};
use crate::data::inputs::segment::{Convention, Segment};
use crate::error::usage;

/// Two fields with one role agree to this many seconds.
const AGREEMENT: f64 = 0.05;
/// Larger numbers are dates, counted from 1970.
const LATEST_TIME: f64 = 1e9;
/// No more fields of a row are searched for times under unknown names.
const MOST_SEARCHED: usize = 32;
const KNOWN_NAMES: &str = r#""start" and "end" or "duration", in seconds ("start_ms" and so on for milliseconds)"#;

pub struct Cell {
    field: Rc<Field>,
    /// In its row.
    position: usize,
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
    pub fn new(field: &Rc<Field>, position: usize, text: &str) -> Option<Self> {
        let matters = match field.meaning {
            Meaning::Time(time) => time.is_plain || text.contains(char::is_numeric),
            Meaning::UnclearPoint | Meaning::UnclearLength => looks_like_time(text),
            Meaning::Other => text.starts_with(char::is_numeric) && seconds(text, 1.0).is_some(),
        };
        matters.then(|| Self { field: field.clone(), position, text: text.into() })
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

/// Two neighbouring fields whose values behave as a start and an end do, though their names do not say so.
fn unnamed_times(rows: &[Row], has_known_names: bool) -> Option<[&Field; 2]> {
    let rows: Vec<_> = rows.iter().filter(|row| row.entry.segment.is_ok() && !row.cells.is_empty()).collect();
    let behave_so = |[first, second]: &[&Field; 2]| {
        let mut starts = HashMap::new();
        let mut ascend = true;
        let mut have_fractions = false;
        let mut share_files = false;
        for row in &rows {
            let value =
                |field: &Field| seconds(&row.cells.iter().find(|cell| cell.field.name == field.name)?.text, 1.0);
            let (Some(start), Some(end)) = (value(first), value(second)) else { continue };
            ascend &= start < end;
            have_fractions |= start.fract() != 0.0;
            share_files |= *starts.entry(&row.entry.file).or_insert(start) != start;
        }
        // Fields with names of their own need the stronger evidence.
        let may_be_start = !has_known_names || first.meaning != Meaning::Other;
        (ascend && share_files) || (may_be_start && have_fractions && (ascend || share_files))
    };
    let neighbours = rows.first()?.cells.windows(2).take(MOST_SEARCHED);
    let is_unknown = |pair: &&[Cell]| match pair[0].field.meaning {
        Meaning::Time(time) => time.role != Role::Duration && pair[1].field.meaning == Meaning::Other,
        meaning => meaning == Meaning::Other,
    };
    let unknown = neighbours.filter(|pair| pair[0].position + 1 == pair[1].position).filter(is_unknown);
    unknown.map(|pair| [&*pair[0].field, &*pair[1].field]).find(behave_so)
}

/// `list` is the file's name, for messages. `has_known_names` if a header or keys say what some of the fields are.
pub fn entries(mut rows: Vec<Row>, has_known_names: bool, list: &str) -> Result<Vec<Entry>> {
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
    let has_ends = rows.iter().any(
        |row| matches!(row.entry.segment, Ok(Some(segment)) if segment.end.is_some() && !segment.is_duration_alone),
    );
    if let Some([first, second]) = unnamed_times(if has_ends { &[] } else { &rows }, has_known_names) {
        return Err(usage(
            format!(
                "in {list}, {:?} and {:?} look like a start and an end, but are not named so",
                first.name, second.name
            ),
            format!("call the audio \"path\" and the times {KNOWN_NAMES}; remove what is no time"),
        ));
    }
    Ok(rows.into_iter().map(|row| row.entry).collect())
}
