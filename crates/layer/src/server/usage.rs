//! What a request has used: settling it, and telling the caller what is left.

use std::mem;

use http::{Response, StatusCode, request::Parts};
use tower_sentinel_core::{
    Blocked, Entry, Quota,
    adapter::{Receipt, Usage, set_ietf_rate_limit_headers, set_rate_limit_headers},
};

use super::{admit::Admitted, layer::Settings};

/// The handle that settles a request which a Layer has admitted. For any other, it does nothing.
pub fn usage(head: &mut Parts) -> Usage {
    head.extensions.get_mut::<Admitted>().map(|admitted| admitted.receipt.usage()).unwrap_or_default()
}

/// The extension by which a Layer tells those further out that the response has the headers of all their limits.
#[derive(Clone, Copy, Default)]
struct Described {
    rate_limit_headers: bool,
    ietf_headers: bool,
}

impl Settings {
    /// What this Layer and those further out have charged an admitted request.
    #[inline]
    pub(super) fn receipt(&self, head: &mut Parts, entry: &Entry) -> Receipt {
        let mut own = Receipt::default();
        let receipt = match head.extensions.get_mut::<Admitted>() {
            Some(admitted) if !self.is_outbound() => &mut admitted.receipt,
            _ => {
                entry.add_to(&mut own);
                &mut own
            }
        };
        if self.count_if.is_some() {
            receipt.usage();
        }
        receipt.clone()
    }

    pub(super) fn refund_unless_counted<B>(&self, receipt: &mut Receipt, entry: &Entry, response: &mut Response<B>) {
        let Some(counts) = &self.count_if else { return };
        let (mut head, ()) = Response::new(()).into_parts();
        (head.status, head.version) = (response.status(), response.version());
        (head.headers, head.extensions) = (mem::take(response.headers_mut()), mem::take(response.extensions_mut()));
        if !counts(&head) {
            receipt.usage().refund(entry);
        }
        (*response.headers_mut(), *response.extensions_mut()) = (head.headers, head.extensions);
    }

    /// A 429 of ours describes the limit that refused, whichever Layer or function that was.
    #[inline]
    pub(super) fn describe_quotas<B>(&self, receipt: &Receipt, response: &mut Response<B>, is_inner: bool) {
        let (done, blocked) = (
            response.extensions().get::<Described>().copied().unwrap_or_default(),
            response.extensions().get::<Blocked>(),
        );
        let refusal = blocked
            .map(Blocked::quota)
            .filter(|quota| quota.is_some() || response.status() == StatusCode::TOO_MANY_REQUESTS);
        let quotas = || {
            refusal.iter().flatten().cloned().chain(refusal.is_none().then(|| receipt.quotas()).into_iter().flatten())
        };
        if self.rate_limit_headers
            && !done.rate_limit_headers
            && let Some(quota) = Quota::tightest(quotas())
        {
            set_rate_limit_headers(&quota, response.headers_mut());
        }
        if self.ietf_headers && !done.ietf_headers {
            set_ietf_rate_limit_headers(quotas().collect(), response.headers_mut());
        }
        if is_inner {
            let (rate_limit_headers, ietf_headers) =
                (done.rate_limit_headers || self.rate_limit_headers, done.ietf_headers || self.ietf_headers);
            response.extensions_mut().insert(Described { rate_limit_headers, ietf_headers });
        }
    }
}
