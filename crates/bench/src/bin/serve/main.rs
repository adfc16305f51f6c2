//! The rate-limit service beside a gRPC handler that does nothing, and beside envoyproxy/ratelimit, on one Redis.
//!
//! `cargo run --release -p tower-sentinel-bench --features serve --bin serve -- [PATH OF ratelimit]`

mod load;
#[path = "../../../../redis/tests/redis/server.rs"]
#[allow(dead_code, reason = "the tests use the rest")]
mod redis_server;
mod servers;

use std::{env, error::Error};

use self::{
    load::{Load, median},
    servers::Contender,
};

const ROUNDS: usize = 5;

fn main() -> Result<(), Box<dyn Error + Send + Sync>> {
    let args: Vec<_> = env::args().skip(1).collect();
    if let [role, folder, redis, port] = &args[..] {
        return servers::serve(role, folder, redis, port.parse()?);
    }
    let (redis, folder) = (redis_server::Server::start(), servers::config()?);
    let mut contenders = vec![
        Contender::own("nothing", folder.path(), redis.port)?,
        Contender::own("sentinel serve", folder.path(), redis.port)?,
    ];
    for (name, window) in [("ratelimit", "0"), ("ratelimit, pipelined", "150us")] {
        contenders.extend(
            args.first().map(|path| Contender::peer(name, path, window, folder.path(), redis.port)).transpose()?,
        );
    }

    println!(
        "| Work | Server | Requests a second | Of `sentinel serve` | p99 at half of that |\n|---|---|--:|--:|--:|"
    );
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    for (work, key, values) in
        [("One hot key", "plenty", 1), ("100,000 keys", "plenty", 100_000), ("One key, refused", "spent", 1)]
    {
        let loads: Vec<_> = contenders.iter().map(|contender| Load::new(contender.port, key, values)).collect();
        // The servers take turns, so that a slow spell of the machine falls on all of them.
        let (mut rates, mut tails) = (vec![Vec::new(); loads.len()], vec![Vec::new(); loads.len()]);
        for _ in 0..ROUNDS {
            for (load, (rates, tails)) in loads.iter().zip(rates.iter_mut().zip(&mut tails)) {
                let rate = runtime.block_on(load.saturate())?;
                tails.push(runtime.block_on(load.p99_at(rate / 2.0))?);
                rates.push(rate);
            }
        }
        let rates: Vec<_> = rates.into_iter().map(median).collect();
        for ((contender, rate), tails) in contenders.iter().zip(&rates).zip(tails) {
            println!("| {work} | {} | {rate:.0} | {:.2} | {:.1} ms |", contender.name, rate / rates[1], median(tails));
        }
    }
    Ok(())
}
