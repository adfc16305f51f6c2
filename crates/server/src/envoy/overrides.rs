//! The limits that requests bring with them. Each becomes a rule when it is first seen.

use std::{
    collections::{HashMap, HashSet},
    mem,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use parking_lot::{Mutex, RwLock};
use tonic::Status;
use tower_sentinel_config::adapter::unblocked;
use tower_sentinel_core::{Sentinel, rules::RuleError};

use super::config::{Limit, Rate};
use crate::owner::{OVERRIDE, Owner};

const MAX_RATES: usize = 4096;

#[derive(Default)]
pub(super) struct Overrides {
    limits: RwLock<HashMap<Rate, Arc<Override>>>,
    /// The rates asked for since the last load. One load adds them all, since it takes time in proportion to all rules.
    wanted: Mutex<HashSet<Rate>>,
    /// Held while rules are added.
    adding: Arc<tokio::sync::Mutex<()>>,
}

struct Override {
    limit: Arc<Limit>,
    /// The end of the last window in which it was used. After that its rule holds no count.
    needed_until: AtomicU64,
}

impl Overrides {
    pub(super) fn get(&self, rate: Rate, now: u64) -> Option<Arc<Limit>> {
        let limits = self.limits.read();
        let found = limits.get(&rate)?;
        found.needed_until.store(rate.window_end(now), Relaxed);
        Some(found.limit.clone())
    }

    pub(super) async fn add(
        self: &Arc<Self>,
        rate: Rate,
        now: u64,
        sentinel: &Sentinel,
        is_shared: bool,
    ) -> Result<Arc<Limit>, Status> {
        self.wanted.lock().insert(rate);
        let turn = self.adding.clone().lock_owned().await;
        if let Some(limit) = self.get(rate, now) {
            return Ok(limit);
        }
        // Envoy may give up on the request meanwhile. The load then still ends, and only then passes the turn on.
        let (this, sentinel) = (self.clone(), sentinel.clone());
        let load = move || this.load(rate, now, &sentinel, is_shared).map(|()| turn);
        let _turn = unblocked(load).await.map_err(|error| Status::internal(error.to_string()))?;
        let full =
            || Status::resource_exhausted(format!("{MAX_RATES} different overrides are in use, which is the limit"));
        self.get(rate, now).ok_or_else(full)
    }

    /// Adds `first`, and then as many of the wanted rates as fit.
    fn load(&self, first: Rate, now: u64, sentinel: &Sentinel, is_shared: bool) -> Result<(), RuleError> {
        let (wanted, mut limits) = (mem::take(&mut *self.wanted.lock()), self.limits.read().clone());
        if limits.len() + wanted.len() >= MAX_RATES {
            limits.retain(|_, kept| kept.needed_until.load(Relaxed) > now);
        }
        if limits.len() >= MAX_RATES {
            return Ok(());
        }
        for rate in [first].into_iter().chain(wanted) {
            if limits.len() < MAX_RATES {
                limits.entry(rate).or_insert_with(|| Override::new(rate, now));
            }
        }
        Owner::Overrides.load(sentinel, limits.values().filter_map(|each| each.limit.rule(is_shared)).collect())?;
        *self.limits.write() = limits;
        Ok(())
    }
}

impl Override {
    fn new(rate: Rate, now: u64) -> Arc<Self> {
        let resource = format!("{OVERRIDE}{}/{:?}", rate.count, rate.unit).to_lowercase();
        let limit = Arc::new(Limit { resource, rate: Some(rate), is_per_value: true, ..Limit::default() });
        Arc::new(Self { limit, needed_until: rate.window_end(now).into() })
    }
}
