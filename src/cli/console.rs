//! Messages on stderr. A closed stderr loses them and harms nothing.

use std::fmt::Display;
use std::io::{IsTerminal, Write};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, Ordering};

use indicatif::MultiProgress;

use super::progress::Meter;
use crate::observer::{Observer, Progress, Stopped, Task};
use crate::wording::printable;

/// The observer of the command line.
pub struct Console;

impl Observer for Console {
    fn note(&self, message: &str) {
        note(message);
    }

    fn warn(&self, message: &str) {
        warn(message);
    }

    fn begin(&self, task: Task) -> Box<dyn Progress> {
        Box::new(Meter::new(task))
    }

    fn go_on(&self) -> Result<(), Stopped> {
        super::signals::go_on()
    }
}

static QUIET: AtomicBool = AtomicBool::new(false);

/// Every bar on the screen, so that a message can be printed above them.
pub(super) static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

/// Hides progress and notes. Warnings and errors still show.
pub fn set_quiet(quiet: bool) {
    QUIET.store(quiet, Ordering::Relaxed);
}

pub(super) fn is_quiet() -> bool {
    QUIET.load(Ordering::Relaxed)
}

/// Whether stderr is a screen that can be redrawn, rather than a log.
pub(super) fn is_interactive() -> bool {
    std::io::stderr().is_terminal() && anstyle_query::term_supports_color()
}

pub(super) fn wants_colour() -> bool {
    is_interactive() && !anstyle_query::no_color() && anstyle_query::windows::enable_ansi_colors().unwrap_or(true)
}

pub fn note(message: impl Display) {
    if !is_quiet() {
        emit(&printable_lines(&message.to_string()));
    }
}

pub fn warn(message: impl Display) {
    emit(&format!("{} {}", label("warning:", YELLOW), printable_lines(&message.to_string())));
}

/// The cause takes one line; the remedy may go on with a table.
pub fn print_error(cause: &str, remedy: Option<&str>) {
    let help = remedy.map(|remedy| format!("\n{} {}", label("help:", CYAN), printable_lines(remedy)));
    emit(&format!("{} {}{}", label("error:", RED), printable(cause), help.unwrap_or_default()));
}

const RED: u8 = 31;
const YELLOW: u8 = 33;
const CYAN: u8 = 36;

fn label(word: &str, colour: u8) -> String {
    if wants_colour() { format!("\x1b[1;{colour}m{word}\x1b[0m") } else { word.into() }
}

fn printable_lines(text: &str) -> String {
    text.split('\n').map(printable).collect::<Vec<_>>().join("\n")
}

/// One write, so that the lines of several ranks do not mix.
fn emit(text: &str) {
    let _ = BARS.suspend(|| std::io::stderr().write_all(format!("{text}\n").as_bytes()));
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wording::rounded;

    #[test]
    fn numbers_keep_three_figures() {
        assert_eq!([812.4, 51_234.0, 1_076_000.0].map(rounded), ["812", "51.2k", "1.08M"]);
    }

    #[test]
    fn control_characters_are_spelled_out_and_other_scripts_kept() {
        assert_eq!(printable("声\x1b[2J\r\né\\"), "声\\u{1b}[2J\\r\\né\\");
        assert_eq!(printable_lines("a\x07\nb"), "a\\u{7}\nb");
    }
}
