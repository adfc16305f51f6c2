//! Overloads a real axum server over loopback, under each protection, and reports what its clients saw.
//!
//! `cargo run --release -p tower-sentinel-bench --features overload-peers --bin overload`

mod cells;
mod client;
mod cost;
mod load;
mod plot;
mod protection;
mod results;
mod routes;
mod server;

use std::{fs, path::PathBuf};

use clap::Parser;
use rustix::time::ClockId;

use crate::{
    cells::Cell,
    protection::Protection,
    results::{Results, Run},
    server::{Server, cpu_time},
};

type Error = Box<dyn std::error::Error + Send + Sync>;

#[derive(Parser)]
struct Args {
    /// Runs only the cells whose `name/protection` contains one of these, such as `pool-10x/` or `/sentinel`.
    /// `cost` times the rule on a healthy service.
    filters: Vec<String>,
    /// Runs each cell until the results hold this many runs of it.
    #[arg(long, default_value_t = 3)]
    runs: usize,
    /// Keeps the runs in this file, and goes on from those that it has.
    #[arg(long)]
    results: Option<PathBuf>,
    /// Stops after this many new runs.
    #[arg(long)]
    at_most: Option<usize>,
    /// Writes the plot to this SVG file.
    #[arg(long)]
    plot: Option<PathBuf>,
    /// Is the server of a run, with this many workers.
    #[arg(long, hide = true)]
    serve: Option<usize>,
    #[arg(long, hide = true, default_value = "none")]
    protection: Protection,
    #[arg(long, hide = true, default_value_t = 0)]
    limit: usize,
    #[arg(long, hide = true)]
    spawned: bool,
}

fn main() -> Result<(), Error> {
    let args = Args::parse();
    if let Some(workers) = args.serve {
        return server::serve(workers, args.protection, args.limit, args.spawned);
    }
    let (cells, mut results) = (cells::all(), Results::open(args.results)?);
    let selected = |cell: &Cell, protection: Protection| {
        let name = format!("{}/{}", cell.name, protection.name());
        protection.is_built() && (args.filters.is_empty() || args.filters.iter().any(|filter| name.contains(filter)))
    };
    // A cell's runs are spread over the whole benchmark, so that one noisy spell cannot take its median.
    let due: Vec<_> = (0..args.runs)
        .flat_map(|round| cells.iter().map(move |cell| (round, cell)))
        .flat_map(|(round, cell)| cell.protections().iter().map(move |protection| (round, cell, *protection)))
        .filter(|(round, cell, protection)| selected(cell, *protection) && results.count(cell, *protection) <= *round)
        .take(args.at_most.unwrap_or(usize::MAX))
        .collect();

    for (round, cell, protection) in due {
        let capacity = match results.capacity(cell) {
            Some(capacity) => capacity,
            None => Server::start(cell, Protection::None)?.drive(|server| load::capacity(server, cell))?,
        };
        let seed = round as u64;
        let before = cpu_time(ClockId::ProcessCPUTime);
        let calls = Server::start(cell, protection)?.drive(|server| load::send(server, cell, capacity, seed))?;
        let run = Run::of(cell, protection, capacity, &calls);
        let generator = (cpu_time(ClockId::ProcessCPUTime) - before).as_secs_f64() / Cell::SECONDS;
        eprintln!("{run}; the generator used {generator:.2} cores");
        results.add(run)?;
    }
    print!("{}", results.tables(&cells));
    if args.filters.is_empty() || args.filters.iter().any(|filter| filter == "cost") {
        print!("\n{}", cost::table()?);
    }
    if let Some(path) = args.plot {
        fs::write(path, plot::svg(&results, &cells))?;
    }
    Ok(())
}
