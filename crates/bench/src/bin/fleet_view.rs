//! Times the console's fleet view, and what publishing costs each replica and Redis.
//!
//! `cargo run --release -p tower-sentinel-bench --features console,redis --bin fleet_view -- redis://127.0.0.1:6379`

use std::{
    env, fs,
    io::{Read, Write},
    net::{SocketAddr, TcpStream},
    time::{Duration, Instant},
};

use tower_sentinel::{Rules, Sentinel, console::Console, redis::Redis, rules::FlowRule};

type Error = Box<dyn std::error::Error>;

const REPLICAS: usize = 50;
const RESOURCES: usize = 1000;
const SECONDS: u32 = 10;

#[tokio::main]
async fn main() -> Result<(), Error> {
    let url = env::args().nth(1).ok_or("give the URL of a Redis on this machine that nothing else uses")?;
    let server = url.trim_start_matches("redis://").parse()?;
    let names: Vec<_> = (0..RESOURCES).map(|index| format!("/api/v1/things-{index}/{{id}}")).collect();
    let mut fleet = Vec::new();
    for _ in 0..REPLICAS {
        let sentinel = Sentinel::new();
        sentinel
            .load_rules(names.iter().step_by(10).map(|name| FlowRule::qps(name, 2)).fold(Rules::new(), Rules::with))?;
        Redis::open(&url)?.limits("bench").start(&sentinel)?;
        fleet.push(sentinel);
    }
    let console = Console::new(fleet[0].clone()).start_on("127.0.0.1:0").await?.addr();
    let mut ticks = tokio::time::interval(Duration::from_secs(1));
    let mut keep_busy = async |seconds| {
        for _ in 0..seconds {
            ticks.tick().await;
            for (sentinel, name) in fleet.iter().flat_map(|sentinel| names.iter().map(move |name| (sentinel, name))) {
                ["a", "b", "c"]
                    .into_iter()
                    .for_each(|origin| drop(sentinel.call(name).inbound().origin(origin).try_enter()));
            }
        }
    };
    // Until every resource has a full minute of history.
    keep_busy(60).await;

    let read = || Ok::<_, Error>([publishing()?, info(server, "used_cpu_")?, info(server, "total_net_input_bytes")?]);
    let before = read()?;
    keep_busy(SECONDS).await;
    let [replicas, redis, bytes] = std::array::from_fn::<_, 3, _>({
        let after = read()?;
        move |index| (after[index] - before[index]) / f64::from(SECONDS)
    });
    println!("publishing: {:.2}% of a core on each replica", 100.0 * replicas / REPLICAS as f64);
    println!(
        "Redis: {:.1}% of a core, {:.0} kB a second from each replica",
        100.0 * redis,
        bytes / 1e3 / REPLICAS as f64
    );
    println!("Redis: {:.1} MB in use", info(server, "used_memory:")? / 1e6);

    for path in ["status?", "inbound?", "resources?sort=passed&", "origins?"] {
        let mut times = Vec::new();
        for _ in 0..7 {
            // So that no answer comes from the last one's reading.
            keep_busy(1).await;
            let (start, request) =
                (Instant::now(), format!("GET /api/{path}scope=fleet HTTP/1.0\r\nhost: localhost\r\n\r\n"));
            let answer = exchange(console, &request)?;
            times.push(start.elapsed());
            answer.contains(" 200 ").then_some(()).ok_or(answer)?;
        }
        times.sort();
        println!("{path}: median {:.0?}, slowest {:.0?}", times[3], times[6]);
    }
    Ok(())
}

fn exchange(server: SocketAddr, request: &str) -> Result<String, Error> {
    let (mut stream, mut answer) = (TcpStream::connect(server)?, String::new());
    stream.write_all(request.as_bytes())?;
    stream.read_to_string(&mut answer)?;
    Ok(answer)
}

/// The sum of Redis's figures whose lines start with `prefix`, but for those of its threads and children.
fn info(server: SocketAddr, prefix: &str) -> Result<f64, Error> {
    let info = exchange(server, "INFO\r\nQUIT\r\n")?;
    let lines =
        info.lines().filter(|line| line.starts_with(prefix) && !line.contains("thread") && !line.contains("children"));
    Ok(lines.filter_map(|line| line.split_once(':')?.1.parse::<f64>().ok()).sum())
}

/// The CPU seconds that the publishing threads have used. It needs Linux.
fn publishing() -> Result<f64, Error> {
    let mut nanos = 0.0;
    for thread in fs::read_dir("/proc/self/task")? {
        let thread = thread?.path();
        if fs::read_to_string(thread.join("comm")).is_ok_and(|name| name.trim() == "sentinel-fleet") {
            nanos +=
                fs::read_to_string(thread.join("schedstat"))?.split(' ').next().unwrap_or_default().parse::<f64>()?;
        }
    }
    Ok(nanos / 1e9)
}
