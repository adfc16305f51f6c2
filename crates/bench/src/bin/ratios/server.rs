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
    layer::{ROUTE, bare, governor_for_all, idle_layer, ours},
    peers::PLENTY,
};

const CONNECTIONS: usize = 32;
const ROUNDS: usize = 128;
const ROUND: Duration = Duration::from_millis(40);

fn runtime() -> Runtime {
    Builder::new_current_thread().enable_all().build().expect("a runtime starts")
}

/// Serves all the routers from one thread, until the process ends.
fn serve<const N: usize>(routers: [Router; N]) -> [SocketAddr; N] {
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
    let (governor, ours) = (governor_for_all(Duration::from_nanos(1), PLENTY), ours([FlowRule::qps(ROUTE, PLENTY)]));
    let addresses = serve([bare(), ours, governor, idle_layer()]);
    let rounds = runtime().block_on(async {
        let mut rounds = [[0.0; 4]; ROUNDS];
        // Where a connection's buffers lie is worth a percent or two, so connections are renewed, in changing order.
        for (turn, rounds) in rounds.chunks_mut(4).enumerate() {
            let mut servers = Vec::new();
            for index in (0..4).map(|index| (index + turn) % 4) {
                let connections = join_all((0..CONNECTIONS).map(|_| TcpStream::connect(addresses[index]))).await;
                servers
                    .push((index, connections.into_iter().collect::<Result<Vec<_>, _>>().expect("the server is up")));
            }
            for round in rounds {
                for (index, connections) in &mut servers {
                    round[*index] = time(connections).await;
                }
            }
        }
        rounds
    });
    println!("\n| Over real connections | Throughput, as a share of the bare server's |\n|---|--:|");
    for (index, name) in (1..).zip(["Our Layer", "tower_governor", "A layer that does nothing"]) {
        let mut shares = rounds.map(|round| 100.0 * round[0] / round[index]);
        shares.sort_by(f64::total_cmp);
        println!("| {name} | {:.1}% |", shares[ROUNDS / 2]);
    }
}
