//! Decides one of Envoy's requests.

use std::sync::Arc;

use arc_swap::ArcSwap;
use futures::future::join_all;
use smallvec::SmallVec;
use tonic::Status;
use tower_sentinel_core::{Admission, Call, Outcome, Sentinel, rules::RuleError};

use super::{
    Config,
    config::{Limit, Rate, push_entry},
    messages::{Code, Descriptor, DescriptorStatus, Pair, RateLimit, RateLimitRequest, RateLimitResponse, Seconds},
    overrides::Overrides,
    overspent::Overspent,
};
use crate::owner::Owner;

const MAX_DESCRIPTORS: usize = 256;
const MAX_ENTRIES: usize = 64;

pub(crate) struct Limiter {
    sentinel: Sentinel,
    is_shared: bool,
    config: ArcSwap<Config>,
    overrides: Arc<Overrides>,
    overspent: Overspent,
}

/// What one descriptor asks of its limit.
struct Hit {
    limit: Arc<Limit>,
    origin: String,
    /// Zero only looks.
    cost: u32,
    has_own_cost: bool,
    admission: Option<Admission>,
    is_over: bool,
}

impl Limiter {
    pub(crate) fn new(sentinel: Sentinel, is_shared: bool) -> Self {
        Self {
            sentinel,
            is_shared,
            config: ArcSwap::default(),
            overrides: Arc::default(),
            overspent: Overspent::default(),
        }
    }

    pub(crate) fn load(&self, config: Config) -> Result<(), RuleError> {
        let rules = config.limits.iter().filter_map(|limit| limit.rule(self.is_shared));
        Owner::EnvoyConfig.load(&self.sentinel, rules.collect())?;
        config.warnings().iter().for_each(|warning| tracing::warn!(target: "tower_sentinel", "{warning}"));
        self.config.store(Arc::new(config));
        self.overspent.clear();
        Ok(())
    }

    pub(super) async fn decide(&self, request: RateLimitRequest) -> Result<RateLimitResponse, Status> {
        validate(&request).map_err(Status::invalid_argument)?;
        let now = self.sentinel.clock().now().as_secs();
        let mut hits = SmallVec::<[_; 4]>::new();
        for descriptor in &request.descriptors {
            hits.push(self.find(&request, descriptor, now).await?);
        }
        let replaced: Vec<_> = hits.iter().flatten().flat_map(|hit| hit.limit.replaces.iter().cloned()).collect();
        hits.iter_mut().for_each(|hit| _ = hit.take_if(|hit| replaced.contains(&hit.limit.name)));

        for hit in hits.iter_mut().flatten().filter(|hit| hit.limit.rate.is_some() && hit.cost > 0) {
            hit.set(self.call(hit).admit());
        }
        // Redis is asked only for a request that nothing here has refused.
        if !is_refused(&hits) && hits.iter().flatten().any(Hit::is_undecided) {
            join_all(hits.iter_mut().flatten().map(|hit| self.wait(hit, now))).await;
        }
        let is_refused = is_refused(&hits);
        hits.iter_mut().flatten().for_each(|hit| self.finish(hit, is_refused, now));

        let retry_after =
            hits.iter().flatten().filter(|hit| hit.refuses()).filter_map(|hit| hit.retry_after(now)).max();
        let retry_after = retry_after.filter(|_| is_refused);
        let header = retry_after.map(|seconds| Pair { key: "retry-after".into(), value: seconds.to_string() });
        Ok(RateLimitResponse {
            overall_code: code(is_refused),
            statuses: hits.iter().map(|hit| self.status(hit.as_ref(), now)).collect(),
            response_headers_to_add: header.into_iter().collect(),
        })
    }

    async fn find(&self, request: &RateLimitRequest, descriptor: &Descriptor, now: u64) -> Result<Option<Hit>, Status> {
        let found = match &descriptor.limit {
            Some(limit) if self.config.load().has_domain(&request.domain) => {
                let rate = Rate::new(limit.requests_per_unit, limit.unit());
                let rate = rate.ok_or_else(|| Status::invalid_argument("a descriptor's limit has no known unit"))?;
                let mut origin = String::new();
                push_entry("domain", &request.domain, &mut origin);
                descriptor.entries.iter().for_each(|entry| push_entry(&entry.key, &entry.value, &mut origin));
                match self.overrides.get(rate, now) {
                    Some(limit) => Some((limit, origin)),
                    None => Some((self.overrides.add(rate, now, &self.sentinel, self.is_shared).await?, origin)),
                }
            }
            _ => self.config.load().find(&request.domain, &descriptor.entries),
        };
        let cost = match descriptor.hits_addend {
            _ if descriptor.is_negative_hits => 0,
            Some(cost) => cost.try_into().unwrap_or(u32::MAX),
            None => request.hits_addend.max(1),
        };
        let has_own_cost = descriptor.hits_addend.is_some();
        Ok(found.map(|(limit, origin)| Hit { limit, origin, cost, has_own_cost, admission: None, is_over: false }))
    }

    fn call(&self, hit: &Hit) -> Call<'static> {
        self.sentinel.call(&hit.limit.resource).origin(&hit.origin).cost(hit.cost).inbound()
    }

    async fn wait(&self, hit: &mut Hit, now: u64) {
        match hit.admission.take() {
            Some(Admission::Waiting(waiting)) => {
                hit.set(waiting.await.map_or_else(Admission::Blocked, Admission::Admitted))
            }
            None if hit.is_undecided() => {
                // This brings the count up to date. Without Redis, the last that was heard is the best there is.
                self.call(hit).quotas().await.ok();
                hit.is_over = self.overspent.contains((&hit.limit.resource, &hit.origin), now);
            }
            decided => hit.admission = decided,
        }
    }

    /// Ends the call. If the request is refused, what the call has taken goes back.
    fn finish(&self, hit: &mut Hit, is_refused: bool, now: u64) {
        match (&mut hit.admission, hit.limit.rate) {
            (Some(Admission::Blocked(_)), Some(rate)) if hit.has_own_cost || hit.cost > 1 => {
                self.overspent.insert((&hit.limit.resource, &hit.origin), rate.window_end(now), now);
            }
            (Some(Admission::Admitted(entry)), _) if is_refused => {
                entry.settle(0);
                entry.set_outcome(Outcome::Cancelled);
            }
            _ => {}
        }
        hit.admission.take_if(|admission| !matches!(admission, Admission::Blocked(_)));
    }

    fn status(&self, hit: Option<&Hit>, now: u64) -> DescriptorStatus {
        let unlimited = |limit_remaining| DescriptorStatus { code: code(false), limit_remaining, ..Default::default() };
        let Some(hit) = hit else { return unlimited(0) };
        let Some(rate) = hit.limit.rate else { return unlimited(u32::MAX) };
        // The console may have changed the threshold.
        let (limit, remaining) =
            self.call(hit).quota().map_or((rate.count.into(), 0), |quota| (quota.limit, quota.remaining));
        let saturated = |number: u64| number.try_into().unwrap_or(u32::MAX);
        DescriptorStatus {
            code: code(hit.refuses()),
            current_limit: Some(RateLimit {
                requests_per_unit: saturated(limit),
                unit: rate.unit.into(),
                name: hit.limit.name.clone(),
            }),
            limit_remaining: if hit.is_over { 0 } else { saturated(remaining) },
            duration_until_reset: Some(Seconds { seconds: rate.window_end(now) - now }),
        }
    }
}

impl Hit {
    fn set(&mut self, admission: Admission) {
        self.is_over = matches!(admission, Admission::Blocked(_));
        self.admission = Some(admission);
    }

    fn is_undecided(&self) -> bool {
        matches!(self.admission, Some(Admission::Waiting(_))) || self.cost == 0 && self.limit.rate.is_some()
    }

    fn refuses(&self) -> bool {
        self.is_over && !self.limit.shadow_mode
    }

    /// In whole seconds. It is before the window's end if only this server's share is used up.
    fn retry_after(&self, now: u64) -> Option<u64> {
        let until_reset = self.limit.rate?.window_end(now) - now;
        let Some(Admission::Blocked(blocked)) = &self.admission else { return Some(until_reset) };
        Some(blocked.retry_after().map_or(until_reset, |delay| (delay.as_secs_f64().ceil() as u64).min(until_reset)))
    }
}

/// Any limit refuses a request alone, except that those in quota mode do so only together.
fn is_refused(hits: &[Option<Hit>]) -> bool {
    let of_mode = |quota_mode| {
        hits.iter().flatten().filter(move |hit| hit.limit.rate.is_some() && hit.limit.quota_mode == quota_mode)
    };
    of_mode(false).any(Hit::refuses) || of_mode(true).next().is_some() && of_mode(true).all(Hit::refuses)
}

fn code(is_refused: bool) -> i32 {
    if is_refused { Code::OverLimit } else { Code::Ok }.into()
}

fn validate(request: &RateLimitRequest) -> Result<(), String> {
    if request.domain.is_empty() {
        Err("the domain is empty".into())
    } else if !(1..=MAX_DESCRIPTORS).contains(&request.descriptors.len()) {
        Err(format!("a request has from 1 to {MAX_DESCRIPTORS} descriptors"))
    } else if request.descriptors.iter().any(|descriptor| descriptor.entries.len() > MAX_ENTRIES) {
        Err(format!("a descriptor has at most {MAX_ENTRIES} entries"))
    } else {
        Ok(())
    }
}
