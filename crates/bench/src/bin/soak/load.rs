//! The clients. Each makes one kind of call at a capped rate, so the load is bounded in count and in time.

use std::{error::Error, net::SocketAddr, sync::Arc, time::Duration};

use reqwest::Client;
use tokio::{
    task::JoinSet,
    time::{Instant, MissedTickBehavior, interval},
};
use tower_sentinel::Sentinel;

use crate::{
    Finding,
    app::CALLER,
    meters::{Meters, Rate},
};

#[derive(Clone, Copy, Debug)]
enum Kind {
    Limited,
    Function,
    GreedyOrigin,
    NewOrigin,
    HotKey,
    NewKey,
    NewPath,
    NewResource,
    Flaky,
    Quota,
    /// A route that takes time, and whether the client leaves before the end.
    Slow(&'static str, bool),
    Panic(&'static str),
}

/// Each kind of client, how many of it there are, and the milliseconds between the calls of one.
const CLIENTS: [(Kind, u64, u64); 24] = [
    (Kind::Limited, 4, 2),
    (Kind::Function, 4, 2),
    (Kind::GreedyOrigin, 2, 2),
    (Kind::NewOrigin, 4, 1),
    (Kind::HotKey, 2, 2),
    (Kind::NewKey, 4, 1),
    (Kind::NewPath, 2, 2),
    (Kind::NewResource, 2, 1),
    (Kind::Flaky, 2, 5),
    (Kind::Slow("/slow", false), 4, 50),
    (Kind::Slow("/slow", true), 2, 70),
    (Kind::Slow("/stream", false), 4, 60),
    (Kind::Slow("/stream", true), 2, 70),
    (Kind::Slow("/paced", false), 2, 40),
    (Kind::Slow("/paced", true), 2, 70),
    (Kind::Slow("/queued", false), 4, 40),
    (Kind::Slow("/queued", true), 2, 70),
    (Kind::Slow("/adaptive", false), 2, 20),
    (Kind::Slow("/adaptive", true), 2, 70),
    (Kind::Quota, 2, 5),
    (Kind::Panic("handler"), 2, 100),
    (Kind::Panic("slot"), 2, 100),
    (Kind::Panic("listener"), 2, 100),
    (Kind::Panic("block-handler"), 2, 100),
];

/// In place of a status: the request was broken off.
const BROKEN: u16 = 0;

#[derive(Clone)]
pub(crate) struct Load {
    address: SocketAddr,
    sentinel: Sentinel,
    meters: Arc<Meters>,
}

impl Load {
    pub(crate) fn new(address: SocketAddr, sentinel: Sentinel, meters: Arc<Meters>) -> Self {
        Self { address, sentinel, meters }
    }

    pub(crate) async fn run(self, duration: Duration) -> Result<Finding, Box<dyn Error>> {
        let (end, mut clients) = (Instant::now() + duration, JoinSet::new());
        for (kind, count, gap) in CLIENTS {
            for index in 0..count {
                let builder = Client::builder().no_proxy().timeout(Duration::from_secs(10));
                let client = if index % 2 == 0 { builder } else { builder.http2_prior_knowledge() }.build()?;
                let serials = (index..).step_by(count as usize);
                clients.spawn(self.clone().repeat(client, kind, serials, Duration::from_millis(gap), end));
            }
        }
        let counts = clients.join_all().await;
        let (calls, wrong) = counts.iter().fold((0, 0), |sum, count| (sum.0 + count.0, sum.1 + count.1));
        Ok(Finding { holds: wrong == 0, text: format!("load: {calls} calls, {wrong} with an unexpected answer") })
    }

    /// Returns how many calls were made, and how many of them were answered wrongly.
    async fn repeat(
        self,
        client: Client,
        kind: Kind,
        serials: impl Iterator<Item = u64>,
        gap: Duration,
        end: Instant,
    ) -> (u64, u64) {
        let (mut ticks, mut calls, mut wrong) = (interval(gap), 0, 0);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
        for serial in serials.take_while(|_| Instant::now() < end) {
            ticks.tick().await;
            let status = self.call(&client, kind, serial).await;
            calls += 1;
            if !kind.expects(status) {
                wrong += 1;
                if wrong == 1 {
                    println!("{kind:?} got the status {status}");
                }
            }
        }
        (calls, wrong)
    }

    async fn call(&self, client: &Client, kind: Kind, serial: u64) -> u16 {
        let (meters, regular) = (&*self.meters, || "regular".to_owned());
        let (path, caller, meter): (String, String, Option<&Rate>) = match kind {
            Kind::Limited => ("/limited".into(), format!("visitor-{serial}"), Some(&meters.route)),
            Kind::Function => ("/function".into(), regular(), Some(&meters.function)),
            Kind::GreedyOrigin => ("/per-origin".into(), regular(), Some(&meters.origin)),
            Kind::NewOrigin => ("/per-origin".into(), format!("visitor-{serial}"), None),
            Kind::HotKey => ("/items/hot".into(), regular(), Some(&meters.key)),
            Kind::NewKey => (format!("/items/{serial}"), regular(), None),
            Kind::NewPath => (format!("/nowhere/{serial}"), regular(), None),
            Kind::Flaky => (format!("/flaky/{serial}"), regular(), None),
            Kind::Quota => {
                ("/quota".into(), if serial.is_multiple_of(2) { regular() } else { format!("visitor-{serial}") }, None)
            }
            Kind::Slow(path, _) => (path.into(), regular(), None),
            Kind::Panic(place) => (format!("/panic/{place}"), regular(), None),
            Kind::NewResource => {
                let entered = self.sentinel.call(&format!("job-{serial}")).try_enter();
                return entered.map_or_else(|blocked| blocked.status().as_u16(), |_| 200);
            }
        };
        let mut request = client.get(format!("http://{}{path}", self.address)).header(CALLER, caller);
        if let Kind::Slow(_, true) = kind {
            request = request.timeout(Duration::from_millis(5 + serial % 20));
        }
        let sent = self.sentinel.clock().now();
        let Ok(response) = request.send().await else { return BROKEN };
        let status = response.status().as_u16();
        if let (200, Some(meter)) = (status, meter) {
            meter.record(sent, self.sentinel.clock().now());
        }
        response.bytes().await.map_or(BROKEN, |_| status)
    }
}

impl Kind {
    fn expects(self, status: u16) -> bool {
        let expected: &[u16] = match self {
            Self::Limited | Self::Function | Self::GreedyOrigin | Self::HotKey | Self::Quota | Self::Slow(_, false) => {
                &[200, 429]
            }
            Self::NewOrigin | Self::NewKey | Self::NewResource | Self::Panic("listener") => &[200],
            Self::NewPath => &[404],
            Self::Flaky => &[200, 500, 503],
            Self::Slow(_, true) => &[200, 429, BROKEN],
            Self::Panic(_) => &[BROKEN],
        };
        expected.contains(&status)
    }
}
