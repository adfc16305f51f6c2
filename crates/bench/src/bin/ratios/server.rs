//! What the Layer costs a hello-world server over real connections, on loopback.

use std::{
    net::SocketAddr,
    thread,
    time::{Duration, Instant},
};

use axum::{Router, serve::ListenerExt};
use futures::future::join_all;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    runtime::{Builder, Runtime},
};
use tower_sentinel::rules::FlowRule;

use crate::{
    layer::{ROUTE, bare, ours},
    peers::PLENTY,
    table::verdict,
};

const CONNECTIONS: usize = 32;
const ROUNDS: usize = 41;
const ROUND: Duration = Duration::from_millis(100);

fn runtime() -> Runtime {
    Builder::new_current_thread().enable_all().build().expect("a runtime starts")
}

/// Serves both routers from one thread, until the process ends.
fn serve(routers: [Router; 2]) -> [SocketAddr; 2] {
    let runtime = runtime();
    let addresses = routers.map(|router| {
        let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).expect("loopback has a free port");
        let address = listener.local_addr().expect("it is bound");
        let listener = listener.tap_io(|stream| stream.set_nodelay(true).expect("it is a TCP socket"));
        runtime.spawn(axum::serve(listener, router).into_future());
        address
    });
    thread::spawn(move || runtime.block_on(std::future::pending::<()>()));
    addresses
}

/// Nanoseconds for each request, while every connection sends one after another.
async fn time(connections: &mut [TcpStream]) -> f64 {
    let start = Instant::now();
    let counts = join_all(connections.iter_mut().map(async |connection| {
        let (mut count, mut response) = (0, Vec::with_capacity(256));
        while start.elapsed() < ROUND {
            connection.write_all(b"GET /users/7 HTTP/1.1\r\nhost: bench\r\n\r\n").await.expect("the server is up");
            response.clear();
            while !response.ends_with(b"hello") {
                assert!(connection.read_buf(&mut response).await.expect("the server is up") > 0);
                assert!(response.starts_with(b"HTTP/1.1 200"));
            }
            count += 1;
        }
        count
    }));
    let requests: u32 = counts.await.into_iter().sum();
    start.elapsed().as_nanos() as f64 / f64::from(requests)
}

pub(crate) fn throughput() {
    let addresses = serve([ours([FlowRule::qps(ROUTE, PLENTY)]), bare()]);
    let mut rounds = runtime().block_on(async {
        let connect = async |address| {
            let connections = join_all((0..CONNECTIONS).map(|_| TcpStream::connect(address))).await;
            connections.into_iter().collect::<Result<Vec<_>, _>>().expect("the server is up")
        };
        let (mut ours, mut bare) = (connect(addresses[0]).await, connect(addresses[1]).await);
        let mut rounds = Vec::new();
        for _ in 0..ROUNDS {
            rounds.push((time(&mut ours).await, time(&mut bare).await));
        }
        rounds
    });
    rounds.sort_by(|a, b| (a.0 / a.1).total_cmp(&(b.0 / b.1)));
    let (ours, bare) = rounds[ROUNDS / 2];
    // 98% of the throughput is 1.02 times the time.
    let (ratio, goal) = (ours / bare, verdict(ours / bare, Some(1.02)));
    println!("| A request over a connection | 1 | {ours:.0} ns | no Layer | {bare:.0} ns | {ratio:.3} | | {goal} |");
}
