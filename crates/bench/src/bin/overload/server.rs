//! The server under load. Each run has a fresh one, in a process of its own.

use std::{
    io::{BufRead, BufReader, Read},
    net::{Ipv4Addr, SocketAddr},
    process::{Child, Command, Stdio},
    time::Duration,
};

use axum::serve::ListenerExt;
use rustix::{
    process::{Resource, Rlimit, getrlimit, setrlimit},
    time::{ClockId, clock_gettime},
};
use tokio::{net::TcpListener, runtime};

use crate::{Error, cells::Cell, protection::Protection, routes::routes};

pub(crate) struct Server {
    process: Child,
    address: SocketAddr,
    workers: usize,
}

impl Server {
    pub(crate) fn start(cell: &Cell, protection: Protection) -> Result<Self, Error> {
        let (workers, limit) = (cell.workers, cell.tuning().0.to_string());
        // An unprotected server has a second's worth of requests open at once.
        let files = getrlimit(Resource::Nofile);
        setrlimit(Resource::Nofile, Rlimit { current: files.maximum.or(files.current), ..files })?;
        let mut process = Command::new(std::env::current_exe()?)
            .args(["--serve", &workers.to_string(), "--protection", protection.name(), "--limit", &limit])
            .args(cell.is_spawned.then_some("--spawned"))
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
pub(crate) fn serve(workers: usize, protection: Protection, limit: usize, is_spawned: bool) -> Result<(), Error> {
    if workers == 1 {
        pin_to(0)?;
    }
    let runtime = runtime::Builder::new_multi_thread().worker_threads(workers).enable_all().build()?;
    let _context = runtime.enter();
    let app = protection.around(routes(), limit)?.with_state(());
    let listener = runtime.block_on(TcpListener::bind((Ipv4Addr::LOCALHOST, 0)))?;
    println!("{}", listener.local_addr()?.port());
    let serving = axum::serve(listener.tap_io(|stream| drop(stream.set_nodelay(true))), app);
    let orphaned = runtime.spawn_blocking(|| std::io::stdin().read_to_end(&mut Vec::new()));
    let serving = serving.with_graceful_shutdown(async { drop(orphaned.await) }).into_future();
    Ok(if is_spawned { runtime.block_on(runtime.spawn(serving))? } else { runtime.block_on(serving) }?)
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
