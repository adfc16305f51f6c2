//! The limits that requests bring with them. Each becomes a rule when it is first seen.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use parking_lot::RwLock;
use tokio::sync::Mutex;
use tonic::Status;
use tower_sentinel_config::adapter::unblocked;
use tower_sentinel_core::Sentinel;

use super::config::{Limit, Rate};
use crate::owner::{OVERRIDE, Owner};

const MAX_RATES: usize = 4096;

#[derive(Default)]
pub(super) struct Overrides {
    limits: RwLock<HashMap<Rate, Arc<Override>>>,
    /// Held while a rule is added.
    adding: Mutex<()>,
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
        &self,
        rate: Rate,
        now: u64,
        sentinel: &Sentinel,
        is_shared: bool,
    ) -> Result<Arc<Limit>, Status> {
        let _adding = self.adding.lock().await;
        if let Some(limit) = self.get(rate, now) {
            return Ok(limit);
        }
        let mut limits = self.limits.read().clone();
        if limits.len() >= MAX_RATES {
            limits.retain(|_, kept| kept.needed_until.load(Relaxed) > now);
        }
        if limits.len() >= MAX_RATES {
            return Err(Status::resource_exhausted(format!(
                "{MAX_RATES} different overrides are in use, which is the limit"
            )));
        }
        let resource = format!("{OVERRIDE}{}/{:?}", rate.count, rate.unit).to_lowercase();
        let limit = Arc::new(Limit { resource, rate: Some(rate), is_per_value: true, ..Limit::default() });
        limits.insert(rate, Arc::new(Override { limit: limit.clone(), needed_until: rate.window_end(now).into() }));

        let (sentinel, rules) =
            (sentinel.clone(), limits.values().filter_map(|each| each.limit.rule(is_shared)).collect());
        let load = move || Owner::Overrides.load(&sentinel, rules);
        unblocked(load).await.map_err(|error| Status::internal(error.to_string()))?;
        *self.limits.write() = limits;
        Ok(limit)
    }
}
