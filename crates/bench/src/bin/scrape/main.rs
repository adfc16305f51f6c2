//! How long a Prometheus scrape takes, and how much one a second slows calls.
//!
//! `cargo run --release -p tower-sentinel-bench --features console --bin scrape`

use std::{
    error::Error,
    io::{self, Read, Write},
    net::{SocketAddr, TcpStream},
    thread,
    time::{Duration, Instant},
};

use clap::Parser;
use tower_sentinel::{
    Resource, Rules, Sentinel,
    console::Console,
    rules::{DegradeRule, FlowRule},
};

const WINDOW: Duration = Duration::from_secs(1);
const METRICS: &str = "/metrics";
/// What the console's first page asks for each second.
const OVERVIEW: [&str; 3] = ["/api/status", "/api/inbound", "/api/resources?sort=minutePassed&limit=50"];

#[derive(Parser)]
struct Options {
    /// Each has a flow rule and a breaker.
    #[arg(long, default_value_t = 5000)]
    resources: usize,
    /// Pairs of seconds, one with a scrape and one without, for each number of threads.
    #[arg(long, default_value_t = 15, value_parser = clap::value_parser!(u32).range(1..))]
    pairs: u32,
    /// The numbers of threads that call flat out.
    #[arg(long, value_delimiter = ',', default_value = "1,2")]
    threads: Vec<usize>,
}

fn main() -> Result<(), Box<dyn Error>> {
    let options = Options::parse();
    let sentinel = Sentinel::new();
    let names: Vec<_> = (0..options.resources).map(|index| format!("/service/{index}/items/{{id}}")).collect();
    let rules: Rules = names.iter().map(|name| FlowRule::qps(name, 1e9)).collect();
    sentinel.load_rules(rules.with(DegradeRule::error_ratio("*", 0.5, Duration::from_secs(10))))?;
    let resources: Vec<_> = names.iter().map(|name| sentinel.resource(name)).collect();

    let runtime = tokio::runtime::Runtime::new()?;
    let addr = runtime.block_on(Console::new(sentinel).start_on("127.0.0.1:0"))?.addr();
    call_until(&resources, Instant::now() + WINDOW);

    let (_, bytes) = get(addr, METRICS)?;
    let idle = (0..20).map(|_| Ok(get(addr, METRICS)?.0)).collect::<io::Result<_>>()?;
    println!("{} resources, {:.1} MB a scrape, over loopback HTTP\n", resources.len(), bytes as f64 / 1e6);
    println!("| Calling threads | Scrape, ms | Slowdown of calls, % |\n|---|---|---|\n| 0 | {} | |", spread(idle));
    for &threads in &options.threads {
        let (times, slowdowns) = under_load(&resources, addr, threads, options.pairs)?;
        println!("| {threads} | {} | {} |", spread(times), spread(slowdowns));
    }
    let refresh = |_| OVERVIEW.iter().map(|path| Ok(get(addr, path)?.0)).sum::<io::Result<f64>>();
    println!("\nA refresh of the console's overview, ms: {}", spread((0..20).map(refresh).collect::<Result<_, _>>()?));
    println!("Each figure is the median, and then the least and the most.");
    Ok(())
}

/// Each scrape's milliseconds, and the share of calls that its second lost beside the quiet second of its pair.
fn under_load(
    resources: &[Resource],
    addr: SocketAddr,
    threads: usize,
    pairs: u32,
) -> io::Result<(Vec<f64>, Vec<f64>)> {
    // The first pair of seconds warms the threads up. The order within a pair alternates, which cancels drift.
    let (start, seconds) = (Instant::now(), 2 * (pairs + 1));
    let scraped = |pair: u32| 2 * pair + pair % 2;
    thread::scope(|scope| {
        let call = || (1..=seconds).map(|second| call_until(resources, start + WINDOW * second)).collect::<Vec<_>>();
        let callers: Vec<_> = (0..threads).map(|_| scope.spawn(call)).collect();
        let mut times = Vec::new();
        for pair in 1..=pairs {
            let due = start + WINDOW * scraped(pair) + WINDOW / 4;
            while let Some(wait) = due.checked_duration_since(Instant::now()) {
                thread::park_timeout(wait);
            }
            times.push(get(addr, METRICS)?.0);
        }
        let counts: Vec<_> = callers.into_iter().map(|caller| caller.join().expect("a caller panicked")).collect();
        let calls = |second: u32| counts.iter().map(|counts| counts[second as usize]).sum::<usize>() as f64;
        let slowdowns = (1..=pairs).map(|pair| 100.0 * (1.0 - calls(scraped(pair)) / calls(scraped(pair) ^ 1)));
        Ok((times, slowdowns.collect()))
    })
}

/// Calls each resource in turn, and counts the calls that pass.
fn call_until(resources: &[Resource], end: Instant) -> usize {
    let batches = resources.chunks(500).cycle().take_while(|_| Instant::now() < end);
    batches.flatten().filter(|resource| resource.try_enter().is_ok()).count()
}

/// The milliseconds to the last byte, and the bytes.
fn get(addr: SocketAddr, path: &str) -> io::Result<(f64, u64)> {
    let start = Instant::now();
    let mut socket = TcpStream::connect(addr)?;
    socket.write_all(format!("GET {path} HTTP/1.1\r\nhost: localhost\r\nconnection: close\r\n\r\n").as_bytes())?;
    let mut status = [0; 12];
    socket.read_exact(&mut status)?;
    if &status != b"HTTP/1.1 200" {
        return Err(io::Error::other(format!("{path}: {}", status.escape_ascii())));
    }
    let bytes = io::copy(&mut io::BufReader::with_capacity(1 << 16, socket), &mut io::sink())?;
    Ok((start.elapsed().as_secs_f64() * 1e3, bytes))
}

fn spread(mut values: Vec<f64>) -> String {
    values.sort_by(f64::total_cmp);
    format!("{:.1} ({:.1} to {:.1})", values[values.len() / 2], values[0], values[values.len() - 1])
}
