//! `sentinel check`: reads a rule file as a running service would.

use std::{error::Error, io::Write, path::PathBuf};

use tower_sentinel_config::{Format, RuleFile};
use tower_sentinel_core::rules::{RuleError, RuleKind, format::Reading};

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// The kind of a bare list of rules: flow, degrade, authority, system, param-flow, gw-flow or gw-api-group
    #[arg(long)]
    kind: Option<RuleKind>,
    /// json, yaml or toml [default: what the extension names, or else json]
    #[arg(long)]
    format: Option<Format>,
    /// Print the rules as canonical JSON instead of their number
    #[arg(long)]
    print: bool,
    /// Fail if there is a warning
    #[arg(long)]
    strict: bool,
    /// The rule file
    file: PathBuf,
}

/// Reads a rule file, and prints its warnings.
pub(crate) fn read(path: PathBuf, kind: Option<RuleKind>, format: Option<Format>) -> Result<Reading, RuleError> {
    let file = kind.into_iter().fold(RuleFile::new(path), RuleFile::kind);
    let reading = format.into_iter().fold(file, RuleFile::format).read()?;
    reading.warnings.iter().for_each(|warning| eprintln!("warning: {warning}"));
    Ok(reading)
}

pub(crate) fn run(args: Args, out: &mut impl Write) -> Result<(), Box<dyn Error>> {
    let reading = read(args.file, args.kind, args.format)?;
    if args.strict && !reading.warnings.is_empty() {
        return Err("--strict allows no warnings".into());
    }
    match reading.rules.len() {
        _ if args.print => writeln!(out, "{}", reading.rules.to_json()),
        1 => writeln!(out, "1 rule"),
        count => writeln!(out, "{count} rules"),
    }?;
    Ok(())
}
