//! A row of floats for each frame of a sequence, of which a stream keeps only the last few.

use std::ops::Range;

use melwave_kernels::Floats;

/// Room for further rows, so that a stream of single frames seldom moves the ones that it keeps.
const SPARE_ROWS: usize = 8;

/// Rows whose length is a multiple of the widest vector are aligned for it.
#[derive(Default)]
pub struct Rows {
    values: Floats,
    len: usize,
    /// The frames that `values` starts with.
    held: Range<usize>,
    /// No earlier frame will be read again.
    needed: usize,
}

/// Consecutive frames, and their rows to be written.
pub struct Run<'a> {
    pub frames: Range<usize>,
    pub rows: &'a mut [f32],
}

impl Run<'_> {
    pub fn each(&mut self) -> impl Iterator<Item = (usize, &mut [f32])> {
        self.frames.clone().zip(self.rows.chunks_exact_mut(self.rows.len() / self.frames.len()))
    }
}

impl Rows {
    /// Begins another sequence in the same memory, with rows of `len` floats.
    pub fn restart(&mut self, len: usize) {
        self.len = len;
        self.held = 0..0;
        self.needed = 0;
    }

    /// The floats that it holds.
    #[cfg(test)]
    pub fn capacity(&self) -> usize {
        self.values.len()
    }

    /// How many frames there have been.
    #[inline]
    pub fn end(&self) -> usize {
        self.held.end
    }

    #[inline]
    pub fn row(&self, frame: usize) -> &[f32] {
        self.rows(frame..frame + 1)
    }

    pub fn row_mut(&mut self, frame: usize) -> &mut [f32] {
        &mut self.values[(frame - self.held.start) * self.len..][..self.len]
    }

    #[inline]
    pub fn rows(&self, frames: Range<usize>) -> &[f32] {
        debug_assert!(frames.start >= self.needed && frames.end <= self.held.end);
        &self.values[(frames.start - self.held.start) * self.len..][..frames.len() * self.len]
    }

    /// The row of the frame so many steps after `frame`, if the sequence has it.
    #[inline]
    pub fn beside(&self, frame: usize, steps: isize) -> Option<&[f32]> {
        frame.checked_add_signed(steps).filter(|&other| other < self.end()).map(|other| self.row(other))
    }

    /// As [`Self::beside`], but frames beyond the ends repeat the edge.
    #[inline]
    pub fn nearest(&self, frame: usize, steps: isize) -> &[f32] {
        self.row(frame.saturating_add_signed(steps).min(self.end() - 1))
    }

    pub fn forget_before(&mut self, frame: usize) {
        self.needed = frame.clamp(self.needed, self.end());
    }

    /// Adds rows up to frame `end`, and returns them. Their contents are unspecified.
    pub fn extend(&mut self, end: usize) -> &mut [f32] {
        let first = self.end();
        let end = end.max(first);
        if (end - self.held.start) * self.len > self.values.len() {
            let kept = (self.needed - self.held.start) * self.len..(first - self.held.start) * self.len;
            if (end - self.needed) * self.len > self.values.len() {
                let spare = if first == 0 { 0 } else { SPARE_ROWS };
                let mut larger = Floats::default();
                larger.resize((end - self.needed + spare) * self.len)[..kept.len()].copy_from_slice(&self.values[kept]);
                self.values = larger;
            } else {
                self.values.copy_within(kept, 0);
            }
            self.held.start = self.needed;
        }
        self.held.end = end;
        &mut self.values[(first - self.held.start) * self.len..(end - self.held.start) * self.len]
    }

    /// As [`Self::extend`], in runs of at most so many frames.
    pub fn runs(&mut self, end: usize, frames: usize) -> impl Iterator<Item = Run<'_>> {
        let first = self.end();
        let len = self.len;
        cut(self.extend(end), first, len, frames)
    }

    /// All rows of a sequence that has forgotten none, to be written again.
    pub fn all_mut(&mut self) -> &mut [f32] {
        &mut self.values[..self.held.end * self.len]
    }

    /// As [`Self::all_mut`], in runs of at most so many frames.
    pub fn runs_again(&mut self, frames: usize) -> impl Iterator<Item = Run<'_>> {
        let len = self.len;
        cut(self.all_mut(), 0, len, frames)
    }
}

fn cut(rows: &mut [f32], first: usize, len: usize, frames: usize) -> impl Iterator<Item = Run<'_>> {
    let runs = (first..).step_by(frames).zip(rows.chunks_mut(frames * len));
    runs.map(move |(first, rows)| Run { frames: first..first + rows.len() / len, rows })
}

#[cfg(test)]
mod tests {
    use melwave_kernels::random::Random;

    use super::*;

    #[test]
    fn rows_that_are_still_needed_survive_any_growth_and_memory_stays_bounded() {
        let mut random = Random::new("rows", &[]);
        let mut rows = Rows::default();
        rows.restart(3);
        for _ in 0..500 {
            for mut run in rows.runs(rows.end() + random.below(20), 1 + random.below(5)) {
                run.each().for_each(|(frame, row)| row.fill(frame as f32));
            }
            rows.forget_before(rows.end().saturating_sub(random.below(6)));
            assert!((rows.needed..rows.end()).all(|frame| rows.row(frame) == [frame as f32; 3]));
        }
        assert!(rows.end() > 4000 && rows.values.len() <= 3 * (25 + SPARE_ROWS));
    }
}
