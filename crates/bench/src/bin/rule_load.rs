//! Times reading and loading large rule sets while another thread makes calls.

use std::{
    sync::atomic::{AtomicBool, Ordering},
    thread,
    time::{Duration, Instant},
};

use clap::Parser;
use tower_sentinel::{
    Sentinel,
    config::{Format, RuleFile, RuleSink},
    rules::{FlowRule, Rules},
};

/// Times reading and loading large rule sets while another thread makes calls.
#[derive(Parser)]
struct Args {
    /// The numbers of rules
    #[arg(default_values_t = [10_000, 100_000])]
    sizes: Vec<u32>,
    /// The runs to take the median of
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    runs: u32,
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let args = Args::parse();
    let folder = tempfile::tempdir()?;
    let runtime = tokio::runtime::Builder::new_current_thread().build()?;
    println!("| Rules | Format | Read, ms | First load, ms | Load over live rules, ms | Longest call, ms |");
    println!("|---|---|---|---|---|---|");
    for size in args.sizes {
        for format in [Format::Json, Format::Yaml, Format::Toml] {
            let file = RuleFile::new(folder.path().join("rules")).format(format);
            runtime.block_on(file.writable().save(&rules(size, 100), None))?;
            let runs: Vec<_> = (0..args.runs).map(|_| run(&file, size)).collect();
            let [read, first, again, call] = std::array::from_fn(|column| median(runs.iter().map(|run| run[column])));
            println!("| {size} | {format:?} | {read:.1} | {first:.1} | {again:.1} | {call:.2} |");
        }
    }
    Ok(())
}

fn name(route: u32) -> String {
    format!("/api/items{route}/{{id}}")
}

fn rules(size: u32, count: u32) -> Rules {
    (0..size).map(|route| FlowRule::qps(name(route), count)).collect()
}

/// The times to read the file, to load it, to change every rule once each resource has been called, and of the longest call.
fn run(file: &RuleFile, size: u32) -> [Duration; 4] {
    let (sentinel, done, changed) = (Sentinel::new(), AtomicBool::new(false), rules(size, 200));
    thread::scope(|scope| {
        let caller = scope.spawn(|| {
            let resource = sentinel.resource(&name(0));
            let calls = std::iter::repeat_with(|| timed(|| resource.try_enter().is_ok()).1);
            calls.take_while(|_| !done.load(Ordering::Relaxed)).max().unwrap_or_default()
        });
        let (reading, read) = timed(|| file.read().expect("the file is valid"));
        let ((), first) = timed(|| sentinel.load_rules(reading.rules).expect("the rules are valid"));
        (0..size).for_each(|route| drop(sentinel.resource(&name(route)).try_enter()));
        let ((), again) = timed(|| sentinel.load_rules(changed).expect("the rules are valid"));
        done.store(true, Ordering::Relaxed);
        [read, first, again, caller.join().expect("calls do not panic")]
    })
}

fn timed<T>(work: impl FnOnce() -> T) -> (T, Duration) {
    let start = Instant::now();
    (work(), start.elapsed())
}

fn median(times: impl Iterator<Item = Duration>) -> f64 {
    let mut times: Vec<_> = times.collect();
    times.sort();
    times[times.len() / 2].as_secs_f64() * 1000.0
}
