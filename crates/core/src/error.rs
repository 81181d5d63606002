//! Errors that a user can act on: a one-line cause, a remedy and an exit status.

mod interface;
mod text;

use std::fmt::{self, Display};
use std::ops::RangeInclusive;

pub use self::interface::Interface;
pub use self::text::{json_path, printable, shown, with_slashes};

/// Travels inside an [`anyhow::Error`]; the command line prints it as `error:` and `help:` lines.
#[derive(Debug)]
pub struct Problem {
    pub cause: String,
    /// In the words of the command line, from which [`Interface`] derives a library's.
    pub remedy: String,
    pub exit_status: u8,
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.cause)
    }
}

impl std::error::Error for Problem {}

/// The command or its config is wrong: exit status 2.
pub fn usage(cause: impl Into<String>, remedy: impl Into<String>) -> anyhow::Error {
    Problem { cause: cause.into(), remedy: remedy.into(), exit_status: 2 }.into()
}

/// The command made sense but could not be carried out: exit status 1.
pub fn failure(cause: impl Into<String>, remedy: impl Into<String>) -> anyhow::Error {
    Problem { cause: cause.into(), remedy: remedy.into(), exit_status: 1 }.into()
}

/// A config key has a value that breaks `rule`.
pub fn refusal(key: &str, value: impl Display, rule: &str) -> anyhow::Error {
    usage(format!("{key} is {value}, but must be {rule}"), format!("change it, as in --set {key}=VALUE"))
}

pub fn within<T: PartialOrd + Display>(key: &str, value: T, range: RangeInclusive<T>) -> anyhow::Result<()> {
    if range.contains(&value) {
        return Ok(());
    }
    Err(refusal(key, value, &format!("from {} to {}", range.start(), range.end())))
}

/// The error of work that its caller ended.
#[derive(Clone, Copy, Debug)]
pub struct Stopped;

impl fmt::Display for Stopped {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the work was stopped")
    }
}

impl std::error::Error for Stopped {}

/// Why a vocoder failed. It reads as the command line's `error:` line would.
#[derive(Debug)]
pub struct Error {
    kind: ErrorKind,
    help: Option<String>,
    #[doc(hidden)]
    pub inner: anyhow::Error,
}

/// What a program can do about an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The model, recipe or device that was asked for does not exist, or they do not fit together.
    Usage,
    /// The mel or the samples have the wrong shape, values that are not finite, or another recipe's scale.
    Input,
    /// The caller asked for the work to end.
    Stopped,
    /// The process cannot get the memory that the call needs.
    OutOfMemory,
    /// A file is damaged, or the model or the device failed.
    Failed,
}

impl Error {
    #[doc(hidden)]
    pub fn new(kind: ErrorKind, inner: anyhow::Error) -> Self {
        Self { kind, help: remedy_in(Interface::Rust, &inner), inner }
    }

    #[doc(hidden)]
    pub fn input(inner: anyhow::Error) -> Self {
        Self::new(ErrorKind::Input, inner)
    }

    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// The remedy, in the words of a Rust program.
    pub fn help(&self) -> Option<&str> {
        self.help.as_deref()
    }

    /// The remedy, for a binding to another language.
    pub fn help_in(&self, interface: Interface) -> Option<String> {
        remedy_in(interface, &self.inner)
    }
}

fn remedy_in(interface: Interface, error: &anyhow::Error) -> Option<String> {
    interface.reword(&error.downcast_ref::<Problem>()?.remedy)
}

#[doc(hidden)]
impl From<anyhow::Error> for Error {
    fn from(inner: anyhow::Error) -> Self {
        let inner = match inner.downcast::<Self>() {
            Ok(error) => return error,
            Err(inner) => inner,
        };
        let is_usage = inner.downcast_ref::<Problem>().is_some_and(|problem| problem.exit_status == 2);
        let otherwise = if inner.is::<Stopped>() { ErrorKind::Stopped } else { ErrorKind::Failed };
        Self::new(if is_usage { ErrorKind::Usage } else { otherwise }, inner)
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#}", self.inner)
    }
}

impl std::error::Error for Error {}
