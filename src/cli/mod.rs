//! The command line: one file per subcommand.

use std::process::ExitCode;

/// Runs melwave with the arguments of this process.
pub fn run() -> ExitCode {
    ExitCode::FAILURE
}
