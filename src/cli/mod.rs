//! The command line: one file per subcommand.

mod args;
mod bench;
mod completions;
mod config;
mod console;
mod crash;
mod devices;
mod eval;
mod export;
mod inspect;
mod preprocess;
mod progress;
mod signals;
mod synth;
#[cfg(test)]
mod tests;
mod train;
mod train_group;

use std::io::ErrorKind;
use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};

pub use self::crash::ALLOCATOR;
use crate::error::Problem;
use crate::observer::Stopped;
use crate::voice::recipe_table;
use crate::wording::shown;

const VERSION: &str = if cfg!(feature = "cuda") {
    concat!(env!("CARGO_PKG_VERSION"), " (CUDA built in)")
} else {
    concat!(env!("CARGO_PKG_VERSION"), " (CPU only, no CUDA)")
};

/// Trains neural vocoders, which turn mel spectrograms into speech
#[derive(Parser)]
#[command(name = "melwave", version = VERSION, max_term_width = 120, mut_subcommands = with_recipes, after_help = "Examples:
  melwave synth universal hello.npy --recipe hifigan --out hello.wav
  melwave train recordings --out models/voice
  melwave synth models/voice hello.wav --out copy.wav
  melwave train --help")]
struct Cli {
    #[command(subcommand)]
    command: Command,

    /// Show no progress or notes, only warnings, errors and the result
    #[arg(long, short, global = true, help_heading = "Output")]
    quiet: bool,
}

#[derive(Subcommand)]
enum Command {
    Preprocess(preprocess::Args),
    Train(train::Args),
    Synth(synth::Args),
    Eval(eval::Args),
    Export(export::Args),
    Inspect(inspect::Args),
    Bench(bench::Args),
    Devices(devices::Args),
    Config(config::Args),
    Completions(completions::Args),
}

/// Ends the help of a command that takes `--recipe` with the names to choose from.
fn with_recipes(command: clap::Command) -> clap::Command {
    if command.get_arguments().all(|argument| argument.get_long() != Some("recipe")) {
        return command;
    }
    let examples = command.get_after_help().map(|text| format!("{text}\n\n")).unwrap_or_default();
    command.after_help(format!("{examples}Recipes, by the system that makes the mels:\n{}", recipe_table()))
}

/// Runs melwave with the arguments of this process.
pub fn run() -> ExitCode {
    // On Windows no shell expands `*.npy`.
    let cli = Cli::try_parse_from(wild::args_os()).unwrap_or_else(|error| {
        // The message quotes arguments, whose control characters must not reach the terminal.
        let spelled_out = wild::args_os().map(|argument| shown(argument.as_ref()));
        Cli::try_parse_from(spelled_out).err().unwrap_or(error).exit()
    });
    console::set_quiet(cli.quiet);
    crash::catching_panics(|| dispatch(cli.command)).unwrap_or_else(|error| explain(&error))
}

fn dispatch(command: Command) -> Result<ExitCode> {
    signals::listen()?;
    match command {
        Command::Preprocess(args) => preprocess::run(args)?,
        Command::Train(args) => return train::run(args),
        Command::Synth(args) => synth::run(args)?,
        Command::Eval(args) => eval::run(args)?,
        Command::Export(args) => export::run(args)?,
        Command::Inspect(args) => inspect::run(args)?,
        Command::Bench(args) => bench::run(args)?,
        Command::Devices(args) => devices::run(args)?,
        Command::Config(args) => config::run(args)?,
        Command::Completions(args) => completions::run(args, Cli::command())?,
    }
    Ok(ExitCode::SUCCESS)
}

/// The one way out for errors.
fn explain(error: &anyhow::Error) -> ExitCode {
    if error.is::<Stopped>() {
        signals::end();
    }
    // Whoever read the result has seen enough. An error with context is about some other pipe or socket.
    let bare = error.chain().next().and_then(|outermost| outermost.downcast_ref::<std::io::Error>());
    if bare.is_some_and(|error| error.kind() == ErrorKind::BrokenPipe) {
        return ExitCode::SUCCESS;
    }
    let problem = error.downcast_ref::<Problem>();
    let remedy = problem.map(|problem| problem.remedy.clone()).or_else(crash::remedy);
    console::print_error(&format!("{error:#}"), remedy.as_deref());
    ExitCode::from(problem.map_or(1, |problem| problem.exit_status))
}
