//! `sentinel replay`: runs recorded calls through the real engine on a manual clock.
//!
//! Lines become records, which are put in order of time and played. All of it streams, so memory stays flat.

mod blind_spots;
mod compression;
mod counters;
mod decisions;
mod input;
mod log;
mod order;
mod player;
mod prefix;
#[cfg(test)]
mod properties;
mod reader;
mod record;
mod records;
mod report;
mod routes;
mod timeline;
mod trace;

use std::{
    error::Error,
    io::{self, BufWriter, IsTerminal, Write},
    path::PathBuf,
};

use tower_sentinel_core::rules::RuleKind;

use self::{
    decisions::Decisions,
    input::Input,
    log::{Contents, Proxies},
    order::{Numbered, Order},
    player::Player,
    reader::Reader,
    records::Records,
    report::Report,
    routes::Routes,
};
use crate::check;

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// The rule file, in JSON, YAML or TOML
    #[arg(long, value_name = "FILE")]
    rules: PathBuf,
    /// The kind of a bare list of rules, as for `check`
    #[arg(long)]
    kind: Option<RuleKind>,
    /// A route of the application that no rule names, such as /users/me; may be repeated
    #[arg(long = "route", value_name = "TEMPLATE")]
    routes: Vec<String>,
    /// combined, main, envoy, caddy, trace, an nginx log_format string, or a JSON object of its variables
    /// [default: the one that the first line fits]
    #[arg(long, alias = "log-format")]
    format: Option<String>,
    #[command(flatten)]
    proxies: Proxies,
    /// Pass over lines that cannot be read, and count them in the report
    #[arg(long)]
    skip_bad_lines: bool,
    /// Print each call's decision instead of the report: pass, wait MILLISECONDS or block KIND
    #[arg(long)]
    decisions: bool,
    /// Print the report as JSON
    #[arg(long, conflicts_with = "decisions")]
    json: bool,
    /// An access log or a trace, plain or in gzip; - is standard input
    #[arg(default_value = "-")]
    calls: PathBuf,
}

pub(crate) fn run(args: Args, out: &mut impl Write) -> Result<(), Box<dyn Error>> {
    let (rules, out) = (check::read(args.rules, args.kind, None)?.rules, &mut BufWriter::new(out));
    let routes = Routes::new(&rules, &args.routes)?;

    let reader = Reader::new(args.format.as_deref(), &rules, &args.proxies)?;
    let input = Input::open(&args.calls, !(args.decisions && io::stdout().is_terminal()))?;
    let mut records = Records::new(input, reader, args.skip_bad_lines);
    // The first record settles the format, and with it the rules that can be played.
    let mut next = records.next()?;
    let log = records.reader.log();
    log.map_or(Ok(()), Contents::check_proxies)?;
    let mut order = Order::new(log.is_some());
    let mut player = Player::new(blind_spots::playable(rules.clone(), log), routes)?;
    let mut decisions = args.decisions.then(Decisions::default);
    let mut play = |records: Vec<Numbered>| {
        records.into_iter().try_for_each(|(number, record)| {
            let decision = player.play(number, record)?;
            decisions.iter_mut().try_for_each(|decisions| decisions.write(number, &decision, out))?;
            Ok::<_, Box<dyn Error>>(())
        })
    };

    while let Some((record, line_bytes)) = next {
        order.push(record, line_bytes).map_err(|cause| records.input.error(cause))?;
        std::iter::from_fn(|| order.pop_due()).try_for_each(&mut play)?;
        next = records.next()?;
    }
    std::iter::from_fn(|| order.pop()).try_for_each(&mut play)?;
    let (reader, skipped) = records.finish();

    let report = Report::new(&player, &rules, reader.log(), order.late, skipped);
    if args.decisions {
        report.warnings().for_each(|warning| eprintln!("warning: {warning}"));
    } else if args.json {
        writeln!(out, "{}", serde_json::to_string_pretty(&report)?)?;
    } else {
        write!(out, "{report}")?;
    }
    Ok(out.flush()?)
}
