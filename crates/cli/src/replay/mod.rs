//! `sentinel replay`: runs recorded calls through the real engine on a manual clock.
//!
//! Lines become records, which are put in order of time and played. All of it streams, so memory stays flat.

mod access_log;
mod blind_spots;
mod counters;
mod decisions;
mod input;
mod order;
mod player;
#[cfg(test)]
mod properties;
mod record;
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
    access_log::LogReader,
    decisions::Decisions,
    input::Input,
    order::{Numbered, Order},
    player::Player,
    record::Format,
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
    /// Print each call's decision instead of the report: pass, wait MILLISECONDS or block KIND
    #[arg(long)]
    decisions: bool,
    /// Print the report as JSON
    #[arg(long, conflicts_with = "decisions")]
    json: bool,
    /// A JSON Lines trace, or an access log of nginx or Apache; - is standard input
    #[arg(default_value = "-")]
    calls: PathBuf,
}

pub(crate) fn run(args: Args, out: &mut impl Write) -> Result<(), Box<dyn Error>> {
    let (rules, out) = (check::read(args.rules, args.kind, None)?.rules, &mut BufWriter::new(out));
    let routes = Routes::new(&rules, &args.routes)?;

    let mut input = Input::open(&args.calls, !(args.decisions && io::stdout().is_terminal()))?;
    let mut line = input.next_line()?;
    let format = line.map_or(Format::Trace, Format::of);
    let mut player = Player::new(blind_spots::playable(rules.clone(), format), routes)?;
    let mut decisions = args.decisions.then(Decisions::default);
    let mut play = |records: Vec<Numbered>| {
        records.into_iter().try_for_each(|(number, record)| {
            let decision = player.play(number, record)?;
            decisions.iter_mut().try_for_each(|decisions| decisions.write(number, &decision, out))?;
            Ok::<_, Box<dyn Error>>(())
        })
    };

    let (mut order, mut log) = (Order::new(format), LogReader::default());
    while let Some(text) = line {
        let record = if format == Format::Trace { trace::parse(text) } else { log.parse(text) };
        record.and_then(|record| order.push(record, text.len())).map_err(|cause| input.error(cause))?;
        std::iter::from_fn(|| order.pop_due()).try_for_each(&mut play)?;
        line = input.next_line()?;
    }
    std::iter::from_fn(|| order.pop()).try_for_each(&mut play)?;
    drop(input);

    let report = Report::new(&player, &rules, format, order.late);
    if args.decisions {
        report.warnings().for_each(|warning| eprintln!("warning: {warning}"));
    } else if args.json {
        writeln!(out, "{}", serde_json::to_string_pretty(&report)?)?;
    } else {
        write!(out, "{report}")?;
    }
    Ok(out.flush()?)
}
