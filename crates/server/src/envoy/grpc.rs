//! The gRPC port: the rate-limit service, and the standard health service.

use std::{convert::Infallible, error::Error, io::Cursor, pin::pin, sync::Arc, time::Duration};

use hyper::{Request, body::Incoming, server::conn::http2};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use tokio::{
    io::AsyncReadExt,
    net::{TcpListener, TcpStream},
    time::timeout,
};
use tokio_util::sync::CancellationToken;
use tonic::{Response, Status, server::Grpc};
use tonic_health::{
    ServingStatus,
    pb::health_server::HealthServer,
    server::{HealthReporter, HealthService},
};
use tonic_prost::ProstCodec;
use tower::{ServiceExt, service_fn};

use super::{
    Limiter,
    messages::{RateLimitRequest, RateLimitResponse, SHOULD_RATE_LIMIT},
};
use crate::port::Ports;

const MAX_CONNECTIONS: usize = 10_000;
const MAX_STREAMS: u32 = 1024;
const MAX_MESSAGE_BYTES: usize = 256 << 10;
/// How long a client has to open HTTP/2, to send a request's message, and to answer a ping.
const DEADLINE: Duration = Duration::from_secs(10);
const PING_INTERVAL: Duration = Duration::from_secs(60);
/// The second is the name that envoyproxy/ratelimit's health checks ask for.
const SERVICE_NAMES: [&str; 3] = ["", "ratelimit", "envoy.service.ratelimit.v3.RateLimitService"];

pub(crate) fn serve(ports: &Ports, listener: TcpListener, limiter: Arc<Limiter>) {
    ports.open(listener, MAX_CONNECTIONS, move |socket, closing| {
        let limiter = limiter.clone();
        serve_connection(socket, closing, move |request| {
            let limiter = limiter.clone();
            async move { limiter.decide(request).await }
        })
    });
}

/// Serves gRPC on `socket`, with `decide` as the rate-limit service, until the client leaves or `closing` is cancelled.
pub async fn serve_connection<F>(
    socket: TcpStream,
    closing: CancellationToken,
    decide: impl Fn(RateLimitRequest) -> F + Clone + Send + Sync + 'static,
) -> Result<(), Box<dyn Error + Send + Sync>>
where
    F: Future<Output = Result<RateLimitResponse, Status>> + Send + 'static,
{
    // hyper waits for the client's preface without a deadline.
    let ((mut reader, writer), mut preface) = (socket.into_split(), [0; 24]);
    let Some(read) = closing.run_until_cancelled(timeout(DEADLINE, reader.read_exact(&mut preface))).await else {
        return Ok(());
    };
    read??;
    let socket = TokioIo::new(tokio::io::join(Cursor::new(preface).chain(reader), writer));

    let reporter = HealthReporter::new();
    report(&reporter, ServingStatus::Serving).await;
    let health = HealthServer::new(HealthService::from_health_reporter(reporter.clone()))
        .max_decoding_message_size(MAX_MESSAGE_BYTES);
    let route = hyper::service::service_fn(move |request: Request<Incoming>| {
        let (decide, health) = (decide.clone(), (request.uri().path() != SHOULD_RATE_LIMIT).then(|| health.clone()));
        async move {
            if let Some(health) = health {
                return health.oneshot(request).await;
            }
            let method = service_fn(|request: tonic::Request<_>| {
                let answer = decide(request.into_inner());
                async { answer.await.map(Response::new) }
            });
            let mut grpc = Grpc::new(ProstCodec::default()).max_decoding_message_size(MAX_MESSAGE_BYTES);
            let answer = timeout(DEADLINE, grpc.unary(method, request)).await;
            Ok::<_, Infallible>(
                answer.unwrap_or_else(|_| Status::deadline_exceeded("the request is incomplete").into_http()),
            )
        }
    });

    let mut http = http2::Builder::new(TokioExecutor::new());
    http.timer(TokioTimer::new()).keep_alive_interval(PING_INTERVAL).keep_alive_timeout(DEADLINE);
    let mut connection = pin!(http.max_concurrent_streams(MAX_STREAMS).serve_connection(socket, route));
    if let Some(ended) = closing.run_until_cancelled(&mut connection).await {
        return Ok(ended?);
    }
    report(&reporter, ServingStatus::NotServing).await;
    connection.as_mut().graceful_shutdown();
    Ok(connection.await?)
}

async fn report(reporter: &HealthReporter, status: ServingStatus) {
    for name in SERVICE_NAMES {
        reporter.set_service_status(name, status).await;
    }
}
