//! The part of a recording that a list names, and which samples that is.

use std::ops::Range;

/// Lists round their times. Kaldi allows the same.
pub(super) const OVERSHOOT_SECONDS: f64 = 0.5;
/// Lengths that differ by less are the same.
const ROUNDING_SECONDS: f64 = 0.02;
/// Times this many times a recording's length have another unit than was assumed.
const WRONG_UNIT_FACTOR: f64 = 10.0;

/// Whose rules hold where a segment does not fit its recording.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Convention {
    #[default]
    Table,
    Kaldi,
    Nemo,
}

/// In seconds.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Segment {
    pub start: f64,
    /// `None` is the end of the recording.
    pub end: Option<f64>,
    /// From 0. `None` is the mean of all.
    pub channel: Option<usize>,
    pub convention: Convention,
    /// The list gives a duration and no start, as it mostly does to describe a whole file.
    pub is_duration_alone: bool,
}

impl Segment {
    /// Fails with what is wrong with the times.
    pub(super) fn new(start: f64, end: Option<f64>, convention: Convention) -> Result<Self, String> {
        match end {
            _ if start < 0.0 => Err(format!("the segment starts at {start} s")),
            Some(end) if end <= start => Err(format!("the segment from {start} to {end} s is empty")),
            _ => Ok(Self { start, end, convention, ..Self::default() }),
        }
    }

    /// Whether it stands for all of a recording of so many `seconds`.
    fn is_whole(&self, seconds: f64, is_only_segment: bool) -> bool {
        let length = self.end.unwrap_or(seconds) - self.start;
        if self.is_duration_alone {
            // Tables may count whole seconds.
            return length > seconds - if self.convention == Convention::Nemo { 0.1 } else { 1.0 };
        }
        // A table may list files that are cut already, with times that say where each was taken from.
        let may_be_cut = self.convention == Convention::Table && is_only_segment;
        (length - seconds).abs() < ROUNDING_SECONDS && (self.start < ROUNDING_SECONDS || may_be_cut)
    }
}

/// For each clip of one recording, which of its `samples` at `rate` it is, or why none are.
pub fn ranges(segments: &[Option<Segment>], samples: usize, rate: u32) -> Vec<Result<Range<usize>, String>> {
    let seconds = samples as f64 / f64::from(rate);
    let sample = |time: f64| ((time * f64::from(rate)).round() as usize).min(samples);
    let is_only_segment = segments.iter().all(|segment| *segment == segments[0]);
    // The few segments that would then fit are as wrong as the rest.
    let is_far_out = |segment: &&Segment| segment.end.unwrap_or(segment.start) > WRONG_UNIT_FACTOR * seconds;
    let has_wrong_unit = 2 * segments.iter().flatten().filter(is_far_out).count() > segments.len();
    let range = |segment: &Option<Segment>| {
        let Some(segment) = segment.filter(|segment| !segment.is_whole(seconds, is_only_segment)) else {
            return Ok(0..samples);
        };
        let start = segment.start;
        let end = segment.end.unwrap_or(seconds);
        let may_overshoot = segment.convention == Convention::Nemo;
        if has_wrong_unit {
            Err(format!(
                "the list's times lie far outside its {seconds:.2} s; write seconds, or name milliseconds as in start_ms"
            ))
        } else if start < seconds && (may_overshoot || end <= seconds + OVERSHOOT_SECONDS) {
            Ok(sample(start)..sample(end))
        } else {
            Err(format!("the segment from {start} to {end} s lies outside its {seconds:.2} s"))
        }
    };
    segments.iter().map(range).collect()
}
