//! The headers and cookies that a replay needs. No others are kept, which saves time and memory.

use http::{HeaderName, header::COOKIE};
use tower_sentinel_core::rules::KeySource;

use super::fields::{Field, Slot};

/// The place of the header in which proxies name the client.
pub(super) const FORWARDED: usize = 0;

#[derive(Clone)]
pub(super) struct Key {
    /// The variable that records it, such as `http_user_agent`.
    variable: String,
    pub(super) header: HeaderName,
    /// The name of the one cookie that the variable holds.
    pub(super) cookie: Option<String>,
    /// The gateway keys that can be found in it.
    pub(super) sources: Vec<KeySource>,
}

#[derive(Clone)]
pub(super) struct Keys {
    pub(super) all: Vec<Key>,
    pub(super) needs_host: bool,
}

impl Keys {
    pub(super) fn new(sources: &[KeySource], forwarded: &HeaderName) -> Self {
        let mut keys = Self { all: Vec::new(), needs_host: sources.iter().any(is_host) };
        keys.add(forwarded.clone(), None, None);
        for source in sources.iter().filter(|source| !is_host(source)) {
            match source {
                KeySource::Header(name) => name.parse().into_iter().for_each(|name| keys.add(name, None, Some(source))),
                KeySource::Cookie(name) => {
                    keys.add(COOKIE, None, Some(source));
                    keys.add(COOKIE, Some(name), Some(source));
                }
                KeySource::ClientIp | KeySource::Host | KeySource::Query(_) => {}
            }
        }
        keys
    }

    fn add(&mut self, header: HeaderName, cookie: Option<&str>, source: Option<&KeySource>) {
        let variable = match cookie {
            Some(name) => format!("cookie_{}", name.to_ascii_lowercase()),
            None => format!("http_{}", header.as_str().replace('-', "_")),
        };
        match self.all.iter_mut().find(|key| key.variable == variable) {
            Some(key) => key.sources.extend(source.cloned()),
            None => {
                let (cookie, sources) = (cookie.map(Into::into), source.into_iter().cloned().collect());
                self.all.push(Key { variable, header, cookie, sources });
            }
        }
    }

    /// Where the text of `variable`, which is in lower case, is kept, if it is needed.
    pub(super) fn slot(&self, variable: &str) -> Option<Slot> {
        // It is the header with the peer added, which is where the walk through the proxies starts in any case.
        let variable = if variable == "proxy_add_x_forwarded_for" { "http_x_forwarded_for" } else { variable };
        let key = || self.all.iter().position(|key| key.variable == variable).map(Slot::Key);
        Field::of(variable).map(Slot::Field).or_else(key)
    }
}

/// Logs keep the host apart from the other headers.
pub(super) fn is_host(source: &KeySource) -> bool {
    *source == KeySource::Host || matches!(source, KeySource::Header(name) if name.eq_ignore_ascii_case("host"))
}
