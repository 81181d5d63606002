//! Times that no known name announces, as under `inicio,fin` or without a header. Their values show them: two
//! neighbouring numbers of each line make a part of its recording.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::Result;

use super::Entry;
use super::fields::{Field, Meaning, Role};
use super::times::KNOWN_NAMES;
use crate::audio::{self, Length};
use crate::data::inputs::segment::OVERSHOOT_SECONDS;
use crate::error::usage;
use crate::wording::shown;

/// The lines, spread over the list, whose recordings are measured.
const MEASURED: usize = 64;
/// In fewer lines than this, numbers that fit cannot show that they do so by more than chance.
const FEW_LINES: usize = 16;
/// Shuffling the lines must spoil this many more of them, for the fit to be no chance.
const SPOILED_LINES: usize = 5;
/// A list's durations and a decoder's differ by less.
const SAME_SECONDS: f64 = 0.1;

#[derive(Debug)]
pub struct Number {
    pub field: Rc<Field>,
    pub value: f64,
}

/// Two numbers of a line, and its recording.
#[derive(Clone, Copy)]
struct Line {
    first: f64,
    second: f64,
    length: Length,
}

#[derive(Clone, Copy)]
enum Unit {
    Seconds,
    Milliseconds,
    Samples,
}

/// One way to take two numbers as times.
#[derive(Clone, Copy)]
struct Reading {
    unit: Unit,
    /// And not an end.
    second_is_duration: bool,
}

const UNITS: [Unit; 3] = [Unit::Seconds, Unit::Milliseconds, Unit::Samples];

impl Line {
    fn per_second(&self, unit: Unit) -> f64 {
        match unit {
            Unit::Seconds => 1.0,
            Unit::Milliseconds => 1000.0,
            Unit::Samples => self.length.rate.into(),
        }
    }

    fn seconds(&self) -> f64 {
        self.length.frames as f64 / f64::from(self.length.rate)
    }

    /// Whether the second number is the recording's length, which may be rounded to a whole `unit`.
    fn gives_length(&self, unit: Unit) -> bool {
        let per_second = self.per_second(unit);
        let rounding = if self.second.fract() == 0.0 { 1.0 } else { 0.0 };
        (self.second - per_second * self.seconds()).abs() < (SAME_SECONDS * per_second).max(rounding)
    }

    /// How many seconds it would cut out, if they lie within the recording.
    fn part(&self, reading: Reading) -> Option<f64> {
        let start = self.first / self.per_second(reading.unit);
        let end = self.second / self.per_second(reading.unit) + if reading.second_is_duration { start } else { 0.0 };
        (start < end.min(self.seconds()) && end <= self.seconds() + OVERSHOOT_SECONDS).then_some(end - start)
    }
}

fn tells_of_whole_files(lines: &[Line]) -> bool {
    let gives_rate = |line: &Line| line.second == f64::from(line.length.rate);
    lines.iter().all(gives_rate) || UNITS.iter().any(|&unit| lines.iter().all(|line| line.gives_length(unit)))
}

/// Ids and classes are whole numbers that recur.
fn are_labels(lines: &[Line]) -> bool {
    let distinct: HashSet<u64> = lines.iter().map(|line| line.second.to_bits()).collect();
    lines.iter().all(|line| line.first.fract() == 0.0 && line.second.fract() == 0.0)
        && 2 * distinct.len() <= lines.len()
}

fn are_times(lines: &[Line], reading: Reading) -> bool {
    let count = lines.len();
    let parts: Vec<f64> = lines.iter().filter_map(|line| line.part(reading)).collect();
    let misfits = count - parts.len();
    let seconds: f64 = parts.iter().sum();
    let share = seconds / lines.iter().map(Line::seconds).sum::<f64>();
    // Any small numbers fit as milliseconds or samples, but leave next to nothing.
    let are_slivers = seconds < count as f64 && share < 0.1;
    if parts.is_empty() || 10 * misfits > count || are_slivers {
        return false;
    }
    // Ids and scores fit other lines' numbers and recordings as well as their own, and times do not.
    let shuffled = |index: usize| {
        let other = |thirds: usize| lines[(index + thirds * count / 3) % count];
        Line { first: other(1).first, second: other(2).second, ..lines[index] }
    };
    let shuffled_misfits = (0..count).filter(|&index| shuffled(index).part(reading).is_none()).count();
    shuffled_misfits >= 2 * misfits + SPOILED_LINES || (!are_labels(lines) && (count < FEW_LINES || share > 0.5))
}

fn values(entry: &Entry, fields: [&Rc<Field>; 2]) -> Option<[f64; 2]> {
    let value = |field| entry.numbers.iter().find(|number| Rc::ptr_eq(&number.field, field)).map(|number| number.value);
    Some([value(fields[0])?, value(fields[1])?])
}

/// Whether the numbers always rise, and differ on lines that name one file. That shows times in any unit.
fn divide_a_file(entries: &[Entry], fields: [&Rc<Field>; 2]) -> bool {
    let mut starts = HashMap::new();
    let mut is_divided = false;
    for entry in entries {
        let Some([start, end]) = values(entry, fields) else { continue };
        if start >= end {
            return false;
        }
        is_divided |= *starts.entry(&entry.file).or_insert(start) != start;
    }
    is_divided
}

/// At most one of them has a known name.
fn may_be_times([first, second]: &[&Rc<Field>; 2]) -> bool {
    match (first.meaning, second.meaning) {
        (Meaning::Other, Meaning::Other) => true,
        (Meaning::Time(time), Meaning::Other) => !matches!(time.role, Role::End | Role::Duration),
        (Meaning::Other, Meaning::Time(time)) => matches!(time.role, Role::End | Role::Duration),
        _ => false,
    }
}

/// `paths` has the file of each entry, if it exists.
pub fn refuse_times(entries: &[Entry], paths: &[Option<PathBuf>], list: &Path) -> Result<()> {
    let numbered = entries.iter().zip(paths).filter(|(entry, _)| entry.numbers.len() > 1);
    let Some((widest, _)) = numbered.clone().max_by_key(|(entry, _)| entry.numbers.len()) else { return Ok(()) };
    let neighbours = widest.numbers.windows(2).map(|pair| [&pair[0].field, &pair[1].field]);
    let pairs: Vec<_> = neighbours.filter(may_be_times).collect();
    if pairs.is_empty() {
        return Ok(());
    }
    let mut lengths = HashMap::new();
    let mut measured = Vec::new();
    for (entry, path) in numbered.clone().step_by(numbered.count().div_ceil(MEASURED)) {
        let length = path.as_ref().and_then(|path| *lengths.entry(path).or_insert_with(|| audio::length(path).ok()));
        measured.extend(length.map(|length| (entry, length)));
    }
    let cut_recordings = |fields| {
        let line = |&(entry, length): &_| values(entry, fields).map(|[first, second]| Line { first, second, length });
        let lines: Vec<Line> = measured.iter().filter_map(line).collect();
        let readings = |unit| [false, true].map(|second_is_duration| Reading { unit, second_is_duration });
        !tells_of_whole_files(&lines) && UNITS.into_iter().flat_map(readings).any(|reading| are_times(&lines, reading))
    };
    match pairs.into_iter().find(|&fields| divide_a_file(entries, fields) || cut_recordings(fields)) {
        None => Ok(()),
        Some([first, second]) => Err(usage(
            format!(
                "in {}, {:?} and {:?} look like a segment's times, but are not named so",
                shown(list),
                first.name,
                second.name
            ),
            format!(
                "in a header, call the audio \"path\" and the times {KNOWN_NAMES}; \
                 if they are no times, end their names with \"_id\" or \"_label\""
            ),
        )),
    }
}
