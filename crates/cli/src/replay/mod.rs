//! `sentinel replay`: runs recorded calls through the real engine on a manual clock.

mod decisions;
mod input;
mod order;
mod record;
mod timeline;
mod trace;

use std::{
    error::Error,
    io::{self, BufWriter, IsTerminal, Write},
    path::PathBuf,
};

use tower_sentinel_config::RuleFile;
use tower_sentinel_core::{ManualClock, Sentinel, SystemSample};

use self::{
    decisions::Decisions,
    input::Input,
    order::{Numbered, Order},
    record::Details,
    timeline::{Run, Timeline},
};

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// The rule file
    #[arg(long, value_name = "FILE")]
    rules: PathBuf,
    /// Print each call's decision instead of the report
    #[arg(long)]
    decisions: bool,
    /// A JSON Lines trace, or - for standard input
    #[arg(default_value = "-")]
    calls: PathBuf,
}

pub(crate) fn run(args: Args, out: &mut impl Write) -> Result<(), Box<dyn Error>> {
    let out = &mut BufWriter::new(out);
    let clock = ManualClock::new();
    let sentinel = Sentinel::builder().clock(clock.clone()).system_sampler(SystemSample::default).build();
    sentinel.load_rules(RuleFile::new(args.rules).read()?.rules)?;
    let (mut timeline, mut decisions, mut order) = (Timeline::new(clock), Decisions::default(), Order::default());
    let mut play = |records: Vec<Numbered>| -> Result<(), Box<dyn Error>> {
        for (number, record) in records {
            timeline.advance_to(record.at);
            let Details::Traced { entrance, count, prioritized, inbound, args } = record.details;
            let mut call = sentinel.call(&record.resource).count(count).args(args);
            call = record.origin.into_iter().fold(call, |call, origin| call.origin(origin));
            call = entrance.iter().fold(call, |call, entrance| call.entrance(entrance));
            call = if prioritized { call.prioritized() } else { call };
            call = if inbound { call.inbound() } else { call };
            let decision = timeline.follow(call.admit(), Run { number, rt: record.rt, failed: record.failed })?;
            decisions.write(number, &decision, out)?;
        }
        Ok(())
    };
    let mut input = Input::open(&args.calls, !(args.decisions && io::stdout().is_terminal()))?;
    while let Some(line) = input.next_line()? {
        trace::parse(line).and_then(|record| order.push(record, line.len())).map_err(|cause| input.error(cause))?;
        std::iter::from_fn(|| order.pop_due()).try_for_each(&mut play)?;
    }
    std::iter::from_fn(|| order.pop()).try_for_each(&mut play)?;
    Ok(out.flush()?)
}
