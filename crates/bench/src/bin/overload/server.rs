//! The server under load. Each run has a fresh one, in a process of its own.

use std::{
    io::{BufRead, BufReader, Read},
    net::{Ipv4Addr, SocketAddr},
    process::{Child, Command, Stdio},
    sync::{
        LazyLock,
        atomic::{AtomicU64, Ordering},
    },
    time::{Duration, Instant},
};

use axum::{Router, routing::get, serve::ListenerExt};
use rustix::{
    process::{Resource, Rlimit, getrlimit, setrlimit},
    time::{ClockId, clock_gettime},
};
use tokio::{net::TcpListener, runtime, sync::Semaphore};

use crate::{Error, protection::Protection};

pub(crate) struct Server {
    process: Child,
    address: SocketAddr,
    workers: usize,
}

impl Server {
    pub(crate) fn start(workers: usize, protection: Protection) -> Result<Self, Error> {
        // An unprotected server has a second's worth of requests open at once.
        let files = getrlimit(Resource::Nofile);
        setrlimit(Resource::Nofile, Rlimit { current: files.maximum.or(files.current), ..files })?;
        let mut process = Command::new(std::env::current_exe()?)
            .args(["--serve", &workers.to_string(), "--protection", protection.name()])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        let mut port = String::new();
        BufReader::new(process.stdout.take().expect("it is piped")).read_line(&mut port)?;
        Ok(Self { process, address: (Ipv4Addr::LOCALHOST, port.trim().parse()?).into(), workers })
    }

    /// Runs `clients` on a thread of their own, and then stops the server.
    pub(crate) fn drive<T: Send, F>(mut self, clients: impl FnOnce(SocketAddr) -> F + Send) -> Result<T, Error>
    where
        F: Future<Output = Result<T, Error>>,
    {
        let drive = || {
            if self.workers == 1 {
                pin_to(1)?;
            }
            runtime::Builder::new_current_thread().enable_all().build()?.block_on(clients(self.address))
        };
        let result = std::thread::scope(|scope| scope.spawn(drive).join().expect("the clients do not panic"));
        self.process.kill()?;
        self.process.wait()?;
        result
    }
}

/// Prints the port, and serves for as long as the parent keeps standard input open.
pub(crate) fn serve(workers: usize, protection: Protection) -> Result<(), Error> {
    if workers == 1 {
        pin_to(0)?;
    }
    let runtime = runtime::Builder::new_multi_thread().worker_threads(workers).enable_all().build()?;
    let _context = runtime.enter();
    let app = protection.around(routes())?.with_state(());
    let listener = runtime.block_on(TcpListener::bind((Ipv4Addr::LOCALHOST, 0)))?;
    println!("{}", listener.local_addr()?.port());
    runtime.spawn(axum::serve(listener.tap_io(|stream| drop(stream.set_nodelay(true))), app).into_future());
    std::io::stdin().read_to_end(&mut Vec::new())?;
    Ok(())
}

fn routes() -> Router {
    static CALLS: AtomicU64 = AtomicU64::new(1);
    static FIRST_CALL: LazyLock<Instant> = LazyLock::new(Instant::now);
    let one_in = |calls| CALLS.fetch_add(1, Ordering::Relaxed).is_multiple_of(calls);
    let await_then_compute = async || {
        wait(20).await;
        compute(2);
    };
    Router::new()
        .route("/cpu", get(async || compute(2)))
        .route("/pool", get(|| query(20)))
        .route("/await-then-cpu", get(await_then_compute))
        .route("/mixed-pool", get(|| query(if fastrand::u8(..10) == 0 { 155 } else { 5 })))
        .route("/stalling-cpu", get(async move || compute(if one_in(400) { 150 } else { 2 })))
        .route("/slow", get(|| wait(300)))
        .route("/slowing", get(|| wait(if FIRST_CALL.elapsed().as_secs() < 3 { 20 } else { 100 })))
        .route("/quick", get(|| wait(5)))
}

async fn wait(millis: u64) {
    tokio::time::sleep(Duration::from_millis(millis)).await;
}

async fn query(millis: u64) {
    static POOL: Semaphore = Semaphore::const_new(10);
    let _connection = POOL.acquire().await;
    wait(millis).await;
}

/// Goes by the thread's CPU time, so that time in which it was not running does not count as work.
fn compute(millis: u64) {
    let used = || cpu_time(ClockId::ThreadCPUTime);
    let until = used() + Duration::from_millis(millis);
    while used() < until {}
}

pub(crate) fn cpu_time(clock: ClockId) -> Duration {
    Duration::try_from(clock_gettime(clock)).expect("CPU time is not negative")
}

/// Keeps this thread, and those that it starts, on the `nth` of the CPUs that it may use.
#[cfg(target_os = "linux")]
fn pin_to(nth: usize) -> Result<(), Error> {
    use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
    let (allowed, mut only) = (sched_getaffinity(None)?, CpuSet::new());
    only.set((0..CpuSet::MAX_CPU).filter(|cpu| allowed.is_set(*cpu)).nth(nth).ok_or("this needs two CPUs")?);
    Ok(sched_setaffinity(None, &only)?)
}

#[cfg(not(target_os = "linux"))]
fn pin_to(_: usize) -> Result<(), Error> {
    Ok(())
}
