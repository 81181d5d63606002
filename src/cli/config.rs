//! `melwave config`.

use std::io::Write;

use anyhow::Result;

use crate::config::{BUILT_IN, built_in, built_in_names, suggestion};
use crate::error::usage;

/// Print a built-in config with its comments, or list them all
#[derive(clap::Args)]
#[command(after_help = "Examples:
  melwave config
  melwave config wavenet-base > my.toml")]
pub struct Args {
    /// The config to print
    name: Option<String>,
}

pub fn run(args: Args) -> Result<()> {
    let mut stdout = std::io::stdout();
    let Some(name) = args.name else {
        let width = BUILT_IN.iter().map(|(name, _)| name.len()).max().unwrap_or(0);
        for (name, text) in BUILT_IN {
            writeln!(stdout, "{name:<width$}  {}", text.lines().next().unwrap_or_default().trim_start_matches("# "))?;
        }
        return Ok(());
    };
    let unknown = || usage(format!("there is no built-in config {name}"), suggestion(&name, &built_in_names()));
    Ok(stdout.write_all(built_in(&name).ok_or_else(unknown)?.as_bytes())?)
}
