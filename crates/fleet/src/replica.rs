//! One replica's part: publishing, and obeying.

use std::{collections::HashSet, pin::pin, sync::Arc, time::Duration};

use futures::future;
use tower_sentinel_core::{Sentinel, adapter::WeakSentinel};

use crate::{Fleet, Membership, Requests, Store, order::Issued, summarize::Summarizer};

/// How soon an order is tried again whose breaker does not exist yet, as when the rules are still being loaded.
const RETRY: Duration = Duration::from_millis(50);

/// Makes `sentinel` a replica of the fleet in `store`, for as long as the future is polled.
///
/// The future reads every resource once a second, so give it a thread of its own. It ends with the `Sentinel`.
pub fn join<S: Store>(sentinel: &Sentinel, store: S) -> impl Future<Output = ()> + Send + use<S> {
    let fleet = Fleet { store: Arc::new(store), replica: format!("{:016x}", fastrand::u64(..)) };
    let fleet = sentinel.extension::<Membership>().0.get_or_init(|| fleet).clone();
    let (weak, ended) = WeakSentinel::new(sentinel);
    async move { _ = future::select(pin!(ended), pin!(run(weak, fleet))).await }
}

async fn run(weak: WeakSentinel, fleet: Fleet) -> Option<()> {
    let (clock, mut summarizer) = (weak.upgrade()?.clock().clone(), Summarizer::new(fleet.replica.clone()));
    // Soon after each second ends, so that replicas report the same one, but not all at the same instant.
    let phase = Duration::from_millis(fastrand::u64(20..220));
    let (mut requests, mut orders, mut was_failing) = (Requests::default(), Orders::default(), false);
    loop {
        let due = Duration::from_secs(clock.now().as_secs() + 1) + phase;
        let summary = summarizer.summarize(&weak.upgrade()?, &requests.watched).encode();
        match fleet.store.publish(&fleet.replica, &summary).await {
            Ok(asked) => {
                orders.update(&asked.orders, &fleet.replica);
                (requests, was_failing) = (asked, false);
            }
            Err(error) if !std::mem::replace(&mut was_failing, true) => {
                tracing::warn!(target: "tower_sentinel", %error, "cannot publish to the fleet");
            }
            Err(_) => {}
        }
        loop {
            let (is_done, left) = (orders.obey(&weak)?, due.saturating_sub(clock.now()));
            if left.is_zero() {
                break;
            }
            clock.sleep(if is_done { left } else { left.min(RETRY) }).await;
        }
    }
}

/// Each order is obeyed once, so that an operator can still steer one replica apart.
#[derive(Default)]
struct Orders {
    /// None until the fleet has first been heard from.
    seen: Option<HashSet<String>>,
    pending: Vec<(String, Issued)>,
    /// The version of the rules with which the pending orders were last tried.
    tried: Option<u64>,
}

impl Orders {
    fn update(&mut self, current: &[String], own: &str) {
        self.pending.retain(|(text, issued)| current.contains(text) && issued.order.stands());
        let unseen = current.iter().filter(|text| self.seen.as_ref().is_none_or(|seen| !seen.contains(*text)));
        for (text, issued) in unseen.filter_map(|text| Some((text.clone(), Issued::read(text)?))) {
            if issued.by != own && (issued.order.stands() || self.seen.is_some()) {
                self.pending.push((text, issued));
            }
        }
        // A pause makes a breaker with no change of rules, so each second is worth a try.
        (self.seen, self.tried) = (Some(current.iter().cloned().collect()), None);
    }

    /// Says whether none is left.
    fn obey(&mut self, weak: &WeakSentinel) -> Option<bool> {
        let sentinel = weak.upgrade()?;
        let version = Some(sentinel.rules_version());
        if std::mem::replace(&mut self.tried, version) != version {
            self.pending.retain(|(_, issued)| !issued.order.obey(&sentinel));
        }
        Some(self.pending.is_empty())
    }
}
