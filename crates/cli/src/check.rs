//! `sentinel check`: reads a rule file as a running service would.

use std::{error::Error, io::Write, path::PathBuf};

use tower_sentinel_config::{Format, RuleFile};
use tower_sentinel_core::rules::RuleKind;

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

pub(crate) fn run(args: Args, out: &mut impl Write) -> Result<(), Box<dyn Error>> {
    let file = args.kind.into_iter().fold(RuleFile::new(args.file), RuleFile::kind);
    let reading = args.format.into_iter().fold(file, RuleFile::format).read()?;
    for warning in &reading.warnings {
        eprintln!("warning: {warning}");
    }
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
