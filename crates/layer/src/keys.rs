//! The parts of a request that key gateway rules.

use std::{borrow::Cow, net::IpAddr};

use http::{
    header::{COOKIE, HOST},
    request::Parts,
};
use percent_encoding::percent_decode;
use tower_sentinel_core::{Arg, GatewayRequest, rules::KeySource};

/// A request may repeat a key this often. Each value takes a place in the rule's table.
const MAX_VALUES: usize = 16;
/// The names of a request that are looked through for one like a rule's.
const MAX_NAMES: usize = 50;

/// A request, as gateway rules read it.
pub(crate) struct Keys<'a> {
    pub(crate) head: &'a Parts,
    pub(crate) client: &'a (dyn Fn() -> Option<IpAddr> + Sync),
}

impl GatewayRequest for Keys<'_> {
    /// Nobody knows which of several values the application will read, so each is limited.
    fn value(&self, source: &KeySource) -> Arg<'_> {
        if *source == KeySource::ClientIp {
            // Callers with no address share one limit.
            return (self.client)().map_or_else(|| "unknown".into(), Arg::from);
        }
        key_in(self.head, source)
    }

    fn visit_names(&self, source: &KeySource, visit: &mut dyn FnMut(&str)) {
        let Parts { headers, uri, .. } = self.head;
        let cookies = || headers.get_all(COOKIE).iter().flat_map(|line| line.as_bytes().split(|byte| *byte == b';'));
        let query = || form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes());
        match source {
            KeySource::Header(_) => headers.keys().take(MAX_NAMES).for_each(|name| visit(name.as_str())),
            KeySource::Query(_) => query().take(MAX_NAMES).for_each(|(name, _)| visit(&name)),
            KeySource::Cookie(_) => cookies().filter_map(cookie).take(MAX_NAMES).for_each(|(name, _)| visit(&name)),
            KeySource::ClientIp | KeySource::Host => {}
        }
    }
}

/// The key that `source` names, other than the client's address.
pub fn key_in<'a>(head: &'a Parts, source: &KeySource) -> Arg<'a> {
    let (mut first, mut rest) = (None, Vec::new());
    visit_values(head, source, |value| if first.is_none() { first = Some(value) } else { rest.push(value) });
    if rest.is_empty() {
        return first.into();
    }
    rest.extend(first);
    rest.sort_unstable();
    rest.dedup();
    Arg::list(rest)
}

/// Whether the request repeats the key more often than is allowed.
pub(crate) fn is_crowded(head: &Parts, source: &KeySource) -> bool {
    let count = |text: &[u8], separator| text.iter().filter(|byte| **byte == separator).count() + 1;
    // Nearly all requests are cleared by a bound that decodes nothing.
    let at_most = match source {
        KeySource::Host | KeySource::Header(_) => head.headers.len() - head.headers.keys_len() + 2,
        KeySource::Query(_) => count(head.uri.query().unwrap_or_default().as_bytes(), b'&'),
        KeySource::Cookie(_) => head.headers.get_all(COOKIE).iter().map(|line| count(line.as_bytes(), b';')).sum(),
        _ => 0,
    };
    let mut values = 0;
    if at_most > MAX_VALUES {
        visit_values(head, source, |_| values += 1);
    }
    values > MAX_VALUES
}

/// Visits the key's values, up to one more than is allowed.
#[inline]
fn visit_values<'a>(head: &'a Parts, source: &KeySource, visit: impl FnMut(Cow<'a, str>)) {
    const MOST: usize = MAX_VALUES + 1;
    let lines = |name: &str| head.headers.get_all(name).into_iter().map(|line| line.as_bytes());
    match source {
        KeySource::Host => {
            let target = head.uri.authority().map(|authority| authority.as_str());
            let hosts = lines(HOST.as_str()).filter_map(|line| str::from_utf8(line).ok());
            target.into_iter().chain(hosts).map(host_name).take(MOST).for_each(visit);
        }
        KeySource::Header(name) => lines(name).map(String::from_utf8_lossy).take(MOST).for_each(visit),
        KeySource::Query(name) => {
            let pairs = form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes());
            pairs.filter(|(key, _)| key == name).map(|(_, value)| value).take(MOST).for_each(visit);
        }
        KeySource::Cookie(name) => {
            let pairs = lines(COOKIE.as_str()).flat_map(|line| line.split(|byte| *byte == b';')).filter_map(cookie);
            pairs.filter(|(key, _)| key == name).map(|(_, value)| value).take(MOST).for_each(visit);
        }
        // The client's address is not in the head.
        _ => {}
    }
}

/// A host without its port, final dot or capitals, any of which a caller could vary.
fn host_name(authority: &str) -> Cow<'_, str> {
    let host = authority.rsplit_once('@').map_or(authority, |(_, host)| host);
    let host = host.rsplit_once(':').filter(|(_, port)| !port.contains(']')).map_or(host, |(name, _)| name);
    let host = host.trim_end_matches('.');
    if host.bytes().any(|byte| byte.is_ascii_uppercase()) { host.to_ascii_lowercase().into() } else { host.into() }
}

/// Cookie libraries drop quotes and decode percent signs, so those spellings are one value.
fn cookie(pair: &[u8]) -> Option<(Cow<'_, str>, Cow<'_, str>)> {
    let (name, value) = pair.split_at(pair.iter().position(|byte| *byte == b'=')?);
    let value = value[1..].trim_ascii();
    let value = value.strip_prefix(b"\"").and_then(|value| value.strip_suffix(b"\"")).unwrap_or(value);
    Some((percent_decode(name.trim_ascii()).decode_utf8_lossy(), percent_decode(value).decode_utf8_lossy()))
}
