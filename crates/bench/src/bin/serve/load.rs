//! gRPC requests from one thread, over a connection for each of Envoy's workers.

use std::{
    error::Error,
    net::Ipv4Addr,
    time::{Duration, Instant},
};

use bytes::Bytes;
use futures::future::try_join_all;
use h2::client::SendRequest;
use prost::Message;
use tokio::{net::TcpStream, task::JoinSet};
use tower_sentinel_server::envoy::messages::{Descriptor, Pair, RateLimitRequest, SHOULD_RATE_LIMIT};

const CONNECTIONS: usize = 4;
const IN_FLIGHT: usize = 256;
const LENGTH: Duration = Duration::from_secs(2);

type Outcome<T> = Result<T, Box<dyn Error + Send + Sync>>;

pub(crate) struct Load {
    port: u16,
    messages: Vec<Bytes>,
}

impl Load {
    pub(crate) fn new(port: u16, key: &str, values: u32) -> Self {
        let message = |value| {
            let entries = vec![Pair { key: key.into(), value: Ipv4Addr::from_bits((10 << 24) + value).to_string() }];
            let descriptors = vec![Descriptor { entries, ..Default::default() }];
            let body = RateLimitRequest { domain: "bench".into(), descriptors, hits_addend: 0 }.encode_to_vec();
            [&[0], &(body.len() as u32).to_be_bytes()[..], &body].concat().into()
        };
        Self { port, messages: (0..values).map(message).collect() }
    }

    async fn connect(&self) -> Outcome<Vec<SendRequest<Bytes>>> {
        let connect = async |_| -> Outcome<_> {
            let socket = TcpStream::connect((Ipv4Addr::LOCALHOST, self.port)).await?;
            socket.set_nodelay(true)?;
            // By default h2 takes some 130 unread answers for a flood and hangs up. A stall leaves more than that.
            let (sender, connection) = h2::client::Builder::new().data_frame_budget(1 << 30).handshake(socket).await?;
            tokio::spawn(connection);
            Ok(sender)
        };
        try_join_all((0..CONNECTIONS).map(connect)).await
    }

    fn any_message(&self) -> Bytes {
        self.messages[fastrand::usize(..self.messages.len())].clone()
    }

    /// The requests a second, when each is sent as another is answered.
    pub(crate) async fn saturate(&self) -> Outcome<f64> {
        let (connections, start) = (self.connect().await?, Instant::now());
        let keep_asking = async |sender: &SendRequest<Bytes>| -> Outcome<u32> {
            let mut answered = 0;
            while start.elapsed() < LENGTH {
                ask(sender.clone(), self.any_message()).await?;
                answered += 1;
            }
            Ok(answered)
        };
        let answered = try_join_all(connections.iter().cycle().take(IN_FLIGHT).map(keep_asking)).await?;
        Ok(f64::from(answered.iter().sum::<u32>()) / start.elapsed().as_secs_f64())
    }

    /// In milliseconds, from when each request was due, whether or not others have been answered.
    pub(crate) async fn p99_at(&self, rate: f64) -> Outcome<f64> {
        let (connections, mut requests, mut times) = (self.connect().await?, JoinSet::new(), Vec::new());
        let (mut ticks, per_tick) = (tokio::time::interval(Duration::from_millis(1)), (rate / 1000.0).round() as usize);
        for _ in 0..LENGTH.as_millis() {
            let due = ticks.tick().await;
            for sender in connections.iter().cycle().take(per_tick) {
                let answer = ask(sender.clone(), self.any_message());
                requests.spawn(async move { answer.await.map(|()| due.elapsed().as_secs_f64() * 1000.0) });
            }
            times.extend(std::iter::from_fn(|| requests.try_join_next()));
        }
        times.extend(requests.join_all().await.into_iter().map(Ok));
        let mut times = times.into_iter().map(|time| time?).collect::<Outcome<Vec<_>>>()?;
        times.sort_by(f64::total_cmp);
        Ok(times[times.len() * 99 / 100])
    }
}

async fn ask(sender: SendRequest<Bytes>, message: Bytes) -> Outcome<()> {
    let uri = http::Uri::builder().scheme("http").authority("localhost").path_and_query(SHOULD_RATE_LIMIT).build()?;
    let request =
        http::Request::post(uri).header("content-type", "application/grpc").header("te", "trailers").body(())?;
    let (response, mut body) = sender.ready().await?.send_request(request, false)?;
    body.send_data(message, true)?;
    let mut answer = response.await?.into_body();
    while let Some(data) = answer.data().await {
        answer.flow_control().release_capacity(data?.len())?;
    }
    let succeeded = answer.trailers().await?.is_some_and(|trailers| trailers["grpc-status"] == "0");
    if succeeded { Ok(()) } else { Err("a request failed".into()) }
}

pub(crate) fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}
