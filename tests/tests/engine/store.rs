//! A token service that counts in memory, on tokio's clock, written from the docs of `TokenService`.

use std::{
    collections::{BTreeMap, HashMap},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use parking_lot::Mutex;
use tokio::time::{Instant, sleep};
use tower_sentinel::{
    Clock, Rules, Sentinel,
    cluster::{Algorithm, ClusterOptions, ServiceError, TokenGrant, TokenRequest, TokenService},
};

/// It keeps windows only.
pub(crate) struct Store {
    epoch: Instant,
    round_trip: Duration,
    /// What it takes to answer each request. It answers one at a time.
    work: Duration,
    turn: tokio::sync::Mutex<()>,
    pub(crate) is_down: AtomicBool,
    counters: Mutex<HashMap<Arc<str>, BTreeMap<u64, u64>>>,
    replicas: Mutex<HashMap<u64, Instant>>,
}

/// One replica's way to the store.
struct Client(Arc<Store>, u64);

impl Store {
    pub(crate) fn new(round_trip: Duration, work: Duration) -> Arc<Self> {
        let (turn, is_down, counters, replicas) = Default::default();
        Arc::new(Self { epoch: Instant::now(), round_trip, work, turn, is_down, counters, replicas })
    }

    /// Replicas that have had the time to hear of each other.
    pub(crate) async fn fleet<const N: usize>(self: &Arc<Self>, rules: &Rules) -> [Sentinel; N] {
        let fleet = [(); N].map(|()| {
            let sentinel = Sentinel::builder().clock(Clock::tokio()).build();
            sentinel.load_rules(rules.clone()).unwrap();
            let client = Client(self.clone(), fastrand::u64(..));
            tokio::spawn(sentinel.run_token_service(client, ClusterOptions::default()).unwrap());
            sentinel
        });
        sleep(Duration::from_secs(2)).await;
        fleet
    }

    pub(crate) fn total(&self) -> u64 {
        self.counters.lock().values().flat_map(BTreeMap::values).sum()
    }

    async fn travel(&self) -> Result<(), ServiceError> {
        sleep(self.round_trip / 2).await;
        if self.is_down.load(Relaxed) { Err("the store is down".into()) } else { Ok(()) }
    }

    fn decide(&self, request: &TokenRequest) -> Result<TokenGrant, ServiceError> {
        let Algorithm::Window { buckets } = request.algorithm else { return Err("an unknown algorithm".into()) };
        let (length, now) = (request.interval / buckets, self.epoch.elapsed());
        let period_at = |time: Duration| (time.as_nanos() / length.as_nanos()) as u64;
        let (mut counters, period) = (self.counters.lock(), period_at(now));
        let counts = counters.entry(request.counter.clone()).or_default();
        for (period, amount) in &request.refunds {
            counts.entry(*period).and_modify(|count| *count = count.saturating_sub(*amount));
        }
        for (age, amount) in &request.reports {
            let count = counts.entry(period_at(now.saturating_sub(*age))).or_default();
            *count = count.saturating_add_signed(*amount);
        }
        counts.retain(|other, _| other + u64::from(buckets) > period && !request.reset);

        let (room, mut grant) = (request.limit.saturating_sub(counts.values().sum()), TokenGrant::default());
        if room >= request.least {
            let needed = request.need.min(room);
            grant.granted = needed + request.spare.min((room - needed).div_ceil(4));
            *counts.entry(period).or_default() += grant.granted;
        }
        (grant.period, grant.valid_for) = (period, length * (period as u32 + 1) - now);
        grant.counts = counts.iter().map(|(period, count)| (*period, *count)).collect();
        Ok(grant)
    }
}

impl TokenService for Client {
    type Connection = ();

    fn counter(&self, rule: &str, value: Option<&str>) -> Arc<str> {
        format!("{rule} {value:?}").into()
    }

    async fn connect(&self) -> Result<(), ServiceError> {
        self.0.travel().await
    }

    async fn heartbeat(&self, _: &(), lifetime: Duration) -> Result<u32, ServiceError> {
        self.0.travel().await?;
        self.0.replicas.lock().insert(self.1, Instant::now() + lifetime);
        let live = self.0.replicas.lock().values().filter(|until| **until > Instant::now()).count();
        self.0.travel().await.map(|()| live as u32)
    }

    async fn acquire(&self, _: &(), requests: &[TokenRequest]) -> Result<Vec<TokenGrant>, ServiceError> {
        self.0.travel().await?;
        let turn = self.0.turn.lock().await;
        sleep(self.0.work * requests.len() as u32).await;
        let grants = requests.iter().map(|request| self.0.decide(request)).collect();
        drop(turn);
        self.0.travel().await.and(grants)
    }
}
