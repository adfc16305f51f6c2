//! The handlers under load.

use std::{
    sync::{
        LazyLock,
        atomic::{AtomicU32, AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use axum::{Router, extract::Path, routing::get};
use rustix::time::ClockId;
use tokio::{sync::Semaphore, task::spawn_blocking};
use tower_sentinel::{Blocked, Sentinel};

use crate::server::cpu_time;

pub(crate) fn routes() -> Router {
    static CALLS: AtomicU64 = AtomicU64::new(1);
    static FIRST_CALL: LazyLock<Instant> = LazyLock::new(Instant::now);
    let one_in = |calls| CALLS.fetch_add(1, Relaxed).is_multiple_of(calls);
    let await_then_compute = async || {
        wait(20.0).await;
        compute(2.0);
    };
    Router::new()
        .route("/cpu", get(async || compute(2.0)))
        .route("/light", get(async || compute(0.1)))
        .route("/brief", get(async || compute(0.3)))
        .route("/pool", get(|| query(20.0)))
        .route("/await-then-cpu", get(await_then_compute))
        .route("/hash", get(|| hash(14.0)))
        .route("/slow-hash", get(|| hash(80.0)))
        .route("/database", get(database))
        .route("/mixed-pool", get(|| query(if fastrand::u8(..10) == 0 { 155.0 } else { 5.0 })))
        .route("/stalling-cpu", get(async move || compute(if one_in(400) { 150.0 } else { 2.0 })))
        .route("/slow", get(|| wait(300.0)))
        .route("/slowing", get(|| wait(if FIRST_CALL.elapsed().as_secs() < 3 { 20.0 } else { 100.0 })))
        .route("/quick", get(|| wait(5.0)))
        .route("/{key}", get(cached))
}

async fn wait(millis: f64) {
    tokio::time::sleep(Duration::from_secs_f64(millis / 1000.0)).await;
}

async fn query(millis: f64) {
    static POOL: Semaphore = Semaphore::const_new(10);
    let _connection = POOL.acquire().await;
    wait(millis).await;
}

/// One route, of which only the key `miss` needs the pool.
async fn cached(Path(key): Path<String>) -> Result<(), Blocked> {
    if key == "miss" {
        let _entry = Sentinel::global().call("query").enter().await?;
        query(60.0).await;
    }
    Ok(())
}

async fn hash(millis: f64) {
    spawn_blocking(move || compute(millis)).await.expect("it does not panic");
}

/// Runs 12 queries at full speed, and gets less done the more there are beyond that. It finishes those whose callers
/// leave.
async fn database() {
    static RUNNING: AtomicU32 = AtomicU32::new(0);
    let query = async {
        let crowding = f64::from(RUNNING.fetch_add(1, Relaxed) + 1) / 12.0;
        wait(15.0 * crowding.max(1.0).powf(1.3)).await;
        RUNNING.fetch_sub(1, Relaxed);
    };
    tokio::spawn(query).await.expect("it does not panic");
}

/// Goes by the thread's CPU time, so that time in which it was not running does not count as work.
fn compute(millis: f64) {
    let used = || cpu_time(ClockId::ThreadCPUTime);
    let until = used() + Duration::from_secs_f64(millis / 1000.0);
    while used() < until {}
}
