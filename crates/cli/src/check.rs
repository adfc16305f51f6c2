//! `sentinel check`: reads a rule file, or a folder for Envoy, as a running service would.

use std::{error::Error, io::Write, path::PathBuf};

use tower_sentinel_config::{Format, RuleFile};
use tower_sentinel_core::rules::{RuleError, RuleKind, format::Reading};
use tower_sentinel_server::envoy::Config;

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
    /// The rule file, or a folder of envoyproxy/ratelimit's files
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
    if args.file.is_dir() {
        return check_folder(&args, out);
    }
    let reading = read(args.file, args.kind, args.format)?;
    check_warnings(args.strict, &reading.warnings)?;
    let summary = if args.print { reading.rules.to_json() } else { counted(reading.rules.len(), "rule") };
    Ok(writeln!(out, "{summary}")?)
}

fn check_folder(args: &Args, out: &mut impl Write) -> Result<(), Box<dyn Error>> {
    if args.print || args.kind.is_some() || args.format.is_some() {
        return Err("--kind, --format and --print are for a rule file, and this is a folder".into());
    }
    let config = Config::read(&args.file)?;
    config.warnings().iter().for_each(|warning| eprintln!("warning: {warning}"));
    check_warnings(args.strict, config.warnings())?;
    Ok(writeln!(out, "{} in {}", counted(config.limits(), "limit"), counted(config.domains(), "domain"))?)
}

fn check_warnings(strict: bool, warnings: &[RuleError]) -> Result<(), &'static str> {
    if strict && !warnings.is_empty() { Err("--strict allows no warnings") } else { Ok(()) }
}

fn counted(count: usize, thing: &str) -> String {
    format!("{count} {thing}{}", if count == 1 { "" } else { "s" })
}
