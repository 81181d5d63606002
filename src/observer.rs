//! How the library tells its caller what is going on, and hears that it should stop. It never prints.

use std::time::Duration;

pub use melwave_core::error::Stopped;

/// Any thread may call it. Every method does nothing unless it is implemented.
pub trait Observer: Sync {
    /// Something that helps to follow the work.
    fn note(&self, _message: &str) {}

    /// A fault that the user should know of, though the result is right.
    fn warn(&self, _message: &str) {}

    /// Long work begins. It ends when the result is dropped.
    fn begin(&self, _task: Task) -> Box<dyn Progress> {
        Box::new(Silent)
    }

    /// Asked often during long work, which an error ends with nothing half written.
    fn go_on(&self) -> Result<(), Stopped> {
        Ok(())
    }
}

/// Reads as `label done/total unit`.
#[derive(Clone, Copy, Debug)]
pub struct Task {
    pub label: &'static str,
    pub unit: &'static str,
    pub total: u64,
    /// What an earlier command had finished.
    pub done: u64,
    /// The work ends after this long at the latest.
    pub time_limit: Option<Duration>,
}

impl Task {
    pub fn new(label: &'static str, total: usize, unit: &'static str) -> Self {
        Self { label, unit, total: total as u64, done: 0, time_limit: None }
    }
}

/// How far a [`Task`] has come.
pub trait Progress: Send + Sync {
    fn advance(&self, _count: usize) {}

    /// Current figures, such as the loss.
    fn describe(&self, _details: String) {}
}

/// Hears nothing and never stops the work.
pub struct Silent;

impl Observer for Silent {}

impl Progress for Silent {}

/// Passes everything on to an observer, and also stops the work once the condition is false.
pub struct While<'a, F>(pub &'a dyn Observer, pub F);

impl<F: Fn() -> bool + Sync> Observer for While<'_, F> {
    fn note(&self, message: &str) {
        self.0.note(message);
    }

    fn warn(&self, message: &str) {
        self.0.warn(message);
    }

    fn begin(&self, task: Task) -> Box<dyn Progress> {
        self.0.begin(task)
    }

    fn go_on(&self) -> Result<(), Stopped> {
        if self.1() { self.0.go_on() } else { Err(Stopped) }
    }
}
