//! One replica's part: publishing, and obeying.

use std::{collections::HashMap, pin::pin, sync::Arc, time::Duration};

use futures::future;
use tower_sentinel_core::{Sentinel, adapter::WeakSentinel};

use crate::{Fleet, Membership, Order, Requests, Store, order::Issued, summarize::Summarizer};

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
        // A pause makes a breaker with no change of rules, so each second is worth one try.
        let mut retry = true;
        loop {
            let is_done = orders.obey(&weak.upgrade()?, std::mem::take(&mut retry));
            let left = due.saturating_sub(clock.now());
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
    /// By their stored text. None until the fleet has first been heard from.
    known: Option<HashMap<String, Known>>,
    /// Whether the last answer had a new order from another replica, which may be older than one given here since.
    had_news: bool,
    rules_version: u64,
}

struct Known {
    order: Order,
    is_due: bool,
}

impl Orders {
    fn update(&mut self, current: &[String], own: &str) {
        let (is_first, had_news) = (self.known.is_none(), std::mem::take(&mut self.had_news));
        let mut before = self.known.take().unwrap_or_default();
        let read = |text: &String| {
            let known = match before.remove(text) {
                Some(known) => Known { is_due: known.is_due && known.order.stands(), ..known },
                None => {
                    let Issued { order, by, .. } = Issued::read(text)?;
                    self.had_news |= by != own;
                    Known { is_due: (by != own || had_news) && (order.stands() || !is_first), order }
                }
            };
            Some((text.clone(), known))
        };
        self.known = Some(current.iter().filter_map(read).collect());
    }

    /// Obeys those that are due, if it is time to `retry` or the rules have changed. Says whether none is left.
    fn obey(&mut self, sentinel: &Sentinel, retry: bool) -> bool {
        let version = sentinel.rules_version();
        let has_reloaded = std::mem::replace(&mut self.rules_version, version) != version;
        let mut is_done = true;
        for Known { order, is_due } in self.known.iter_mut().flat_map(HashMap::values_mut) {
            // A reload may have replaced the breaker that was forced.
            *is_due |= has_reloaded && order.stands() && matches!(order, Order::Breaker { .. });
            if *is_due && (retry || has_reloaded) {
                *is_due = !order.obey(sentinel);
            }
            is_done &= !*is_due;
        }
        is_done
    }
}
