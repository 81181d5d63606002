//! Progress as a bar on a terminal, and as a plain line now and then in a log.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};

use super::console::{BARS, is_interactive, is_quiet, note, wants_colour};
use crate::observer::{Progress, Task};

/// A log gets its first line after this long, and then lines ever further apart, up to [`LONGEST_SILENCE`].
const FIRST_LINE: Duration = Duration::from_secs(2);
const LONGEST_SILENCE: Duration = Duration::from_secs(30);
const REDRAW: Duration = Duration::from_millis(100);

/// Any thread may advance it. The bar leaves the screen when this is dropped.
pub struct Meter {
    bar: Option<ProgressBar>,
    began: Instant,
    state: Mutex<State>,
}

struct State {
    task: Task,
    done: u64,
    details: String,
    next_showing: Duration,
}

impl Meter {
    pub fn new(task: Task) -> Self {
        let bar = (is_interactive() && !is_quiet()).then(|| {
            let template =
                if wants_colour() { "{prefix} {bar:20.cyan} {wide_msg}" } else { "{prefix} {bar:20} {wide_msg}" };
            let style = ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar());
            BARS.add(ProgressBar::new(task.total).with_style(style).with_prefix(task.label))
        });
        let next_showing = if bar.is_some() { Duration::ZERO } else { FIRST_LINE };
        let state = State { task, done: task.done, details: String::new(), next_showing };
        Self { bar, began: Instant::now(), state: Mutex::new(state) }
    }
}

impl Progress for Meter {
    fn advance(&self, count: usize) {
        let mut state = self.state.lock().unwrap();
        state.done += count as u64;
        let elapsed = self.began.elapsed();
        if elapsed < state.next_showing {
            return;
        }
        let status = state.status(elapsed);
        if let Some(bar) = &self.bar {
            state.next_showing = elapsed + REDRAW;
            bar.set_position(state.done);
            bar.set_message(status);
        } else {
            state.next_showing = elapsed + elapsed.min(LONGEST_SILENCE);
            note(format!("{} {status}", state.task.label));
        }
    }

    fn describe(&self, details: String) {
        self.state.lock().unwrap().details = details;
    }
}

impl Drop for Meter {
    fn drop(&mut self) {
        if let Some(bar) = &self.bar {
            bar.finish_and_clear();
            BARS.remove(bar);
        }
    }
}

impl State {
    fn status(&self, elapsed: Duration) -> String {
        let Task { total, unit, .. } = self.task;
        let left = self.seconds_left(elapsed).map(|seconds| format!("{} left", clock(seconds)));
        let parts = [format!("{}/{total} {unit}", self.done), self.details.clone(), left.unwrap_or_default()];
        parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(", ")
    }

    fn seconds_left(&self, elapsed: Duration) -> Option<u64> {
        // What was already done at the start says nothing about the speed.
        let gained = self.done.checked_sub(self.task.done).filter(|&gained| gained > 0)?;
        let needed = elapsed.as_secs_f64() * self.task.total.saturating_sub(self.done) as f64 / gained as f64;
        let allowed = self.task.time_limit.map_or(f64::INFINITY, |limit| limit.saturating_sub(elapsed).as_secs_f64());
        Some(needed.min(allowed).ceil() as u64)
    }
}

fn clock(seconds: u64) -> String {
    match seconds {
        0..60 => format!("{seconds} s"),
        60..3600 => format!("{} min {} s", seconds / 60, seconds % 60),
        _ => format!("{} h {} min", seconds / 3600, seconds / 60 % 60),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn time_left_counts_only_new_work_and_respects_the_limit() {
        let task = Task { done: 500, ..Task::new("train", 1000, "steps") };
        let mut state = State { task, done: 510, details: "loss 3.1".into(), next_showing: Duration::ZERO };
        let status = |state: &State| state.status(Duration::from_secs(5));
        assert_eq!(status(&state), "510/1000 steps, loss 3.1, 4 min 5 s left");
        state.task.time_limit = Some(Duration::from_secs(60));
        assert_eq!(status(&state), "510/1000 steps, loss 3.1, 55 s left");
        state.done = 500;
        assert_eq!(status(&state), "500/1000 steps, loss 3.1");
    }
}
