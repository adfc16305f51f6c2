//! The `sentinel` command.

mod check;
mod replay;
mod serve;

use std::{
    error::Error,
    io::{self, Write},
    process::ExitCode,
};

use clap::{Parser, Subcommand};
use tower_sentinel_core::rules::{RuleKind, format::json_schema};

/// Tools for tower-sentinel's rule files, and a server of limits.
#[derive(Debug, Parser)]
#[command(name = "sentinel", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, Subcommand)]
enum Command {
    /// Validate a rule file or a folder for Envoy, and warn of rules that cannot do what they seem to
    Check(check::Args),
    /// Show what a rule file would have done to recorded calls
    Replay(replay::Args),
    /// Serve limits to Envoy and to Java Sentinel's token clients
    Serve(serve::Args),
    /// Print a JSON Schema of rule files, for editors
    Schema {
        /// Describe a bare list of this kind instead of a whole document
        #[arg(long)]
        kind: Option<RuleKind>,
    },
}

fn main() -> ExitCode {
    match run(Cli::parse().command, &mut io::stdout().lock()) {
        Ok(()) => ExitCode::SUCCESS,
        // The reader, such as `head`, has all that it wants.
        Err(error)
            if error.downcast_ref().is_some_and(|error: &io::Error| error.kind() == io::ErrorKind::BrokenPipe) =>
        {
            ExitCode::SUCCESS
        }
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

fn run(command: Command, out: &mut impl Write) -> Result<(), Box<dyn Error>> {
    match command {
        Command::Check(args) => check::run(args, out),
        Command::Replay(args) => replay::run(args, out),
        Command::Serve(args) => serve::run(args, out),
        Command::Schema { kind } => Ok(writeln!(out, "{}", json_schema(kind))?),
    }
}
