//! `melwave completions`.

use std::io::Write;

use anyhow::Result;

/// Print a script that completes melwave's commands in a shell
#[derive(clap::Args)]
#[command(after_help = "Examples:
  source <(melwave completions bash)
  melwave completions fish > ~/.config/fish/completions/melwave.fish")]
pub struct Args {
    shell: clap_complete::Shell,
}

pub fn run(args: Args, mut command: clap::Command) -> Result<()> {
    // The generator panics on a failed write, as to a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut command, "melwave", &mut script);
    Ok(std::io::stdout().write_all(&script)?)
}
