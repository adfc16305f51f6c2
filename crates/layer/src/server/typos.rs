//! Warns, once traffic shows it, of a Layer's settings that match nothing.

use std::{
    cell::LazyCell,
    sync::atomic::{AtomicU32, Ordering::Relaxed},
};

use http::request::Parts;

use super::{layer::Settings, once::Once};

/// The settings are looked at when the number of requests reaches each power of two in this range.
const FIRST_LOOK: u32 = 8;
const LAST_LOOK: u32 = 1 << 20;
/// A source that has found no origin in this many requests is reported even if no header is like its own.
const WITHOUT_ORIGIN: u32 = 128;

pub(super) struct Typos {
    requests: AtomicU32,
    /// Each is spent once its setting has matched a request, or has been reported.
    pub(super) origin: Once,
    pub(super) excluded: Box<[Once]>,
}

impl Typos {
    pub(super) fn new(settings: &Settings) -> Self {
        let (origin, excluded) = (Once::default(), settings.excluded.iter().map(|_| Once::default()).collect());
        if !settings.origin.is_set() {
            origin.spend();
        }
        Self { requests: AtomicU32::new(0), origin, excluded }
    }

    #[inline]
    pub(super) fn note_request(&self, settings: &Settings, head: &Parts) {
        if self.requests.load(Relaxed) < LAST_LOOK {
            self.count(settings, head);
        }
    }

    #[cold]
    fn count(&self, settings: &Settings, head: &Parts) {
        if self.origin.is_spent() && self.excluded.iter().all(Once::is_spent) {
            return self.requests.store(LAST_LOOK, Relaxed);
        }
        let requests = self.requests.fetch_add(1, Relaxed) + 1;
        if requests < FIRST_LOOK || !requests.is_power_of_two() {
            return;
        }
        let headers = || head.headers.keys().map(|name| name.as_str());
        let nearest = settings.origin.headers().find_map(|wanted| near(wanted, headers())).map(tracing::field::debug);
        if (nearest.is_some() || requests >= WITHOUT_ORIGIN) && self.origin.spend() {
            let source = &settings.origin;
            tracing::warn!(target: "tower_sentinel", ?source, nearest, "no request has had an origin, so all are one caller");
        }
        // A route that nobody has called yet is no fault, so only a name like one in use is reported.
        let resources = LazyCell::new(|| settings.sentinel.resources());
        for (route, once) in settings.excluded.iter().zip(&self.excluded).filter(|(_, once)| !once.is_spent()) {
            if let Some(nearest) = near(route, resources.iter().map(|resource| resource.name()))
                && once.spend()
            {
                tracing::warn!(target: "tower_sentinel", ?route, ?nearest, "an excluded route has matched nothing so far");
            }
        }
    }
}

/// The nearest of `names` that is a slip or two away from `wanted`.
fn near<'a>(wanted: &str, names: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let most = (wanted.len() / 3).clamp(1, 3);
    let names = names.filter(|name| name.len().abs_diff(wanted.len()) <= most).take(1000);
    let distances = names.map(|name| (strsim::osa_distance(wanted, name), name));
    distances.filter(|(distance, _)| (1..=most).contains(distance)).min().map(|(_, name)| name)
}
