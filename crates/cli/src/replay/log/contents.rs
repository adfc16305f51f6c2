//! What a log has turned out to record, which decides the rules that it can judge.

use tower_sentinel_core::rules::KeySource;

use super::{
    fields::{Field, Slots, Values},
    keys::{FORWARDED, Keys, is_host},
    proxies::Proxies,
};

pub(in crate::replay) struct Contents {
    keys: Keys,
    proxies: Proxies,
    /// Those of the layout that the first line has.
    expected: Option<Slots>,
    /// Those that any line has. A JSON line can lack some that its format names.
    found: Slots,
    pub(in crate::replay) has_durations: bool,
    pub(in crate::replay) has_lines_without_client: bool,
}

impl Contents {
    pub(super) fn new(keys: &Keys, proxies: &Proxies) -> Self {
        let (keys, proxies, found) = (keys.clone(), proxies.clone(), Slots::default());
        Self { keys, proxies, expected: None, found, has_durations: false, has_lines_without_client: false }
    }

    pub(super) fn note(&mut self, layout: &Slots, values: &Values<'_>, has_duration: bool, has_client: bool) {
        self.expected.get_or_insert_with(|| layout.clone());
        self.found.extend(values);
        self.has_durations |= has_duration;
        self.has_lines_without_client |= !has_client;
    }

    /// Whether the format has a place for the key. That is known from the first line on.
    pub(in crate::replay) fn expects(&self, source: &KeySource) -> bool {
        self.expected.as_ref().is_some_and(|slots| self.holds(slots, source))
    }

    /// Whether a line has had that place as well.
    pub(in crate::replay) fn has_key(&self, source: &KeySource) -> bool {
        self.expects(source) && self.holds(&self.found, source)
    }

    pub(in crate::replay) fn has_statuses(&self) -> bool {
        self.found.has_any(&[Field::Status])
    }

    /// `--trusted-proxy` would silently do nothing on a format that does not have the proxies' header.
    pub(in crate::replay) fn check_proxies(&self) -> Result<(), String> {
        if !self.proxies.are_named() || self.expected.as_ref().is_none_or(|slots| slots.has_key(FORWARDED)) {
            return Ok(());
        }
        Err(format!(
            "--trusted-proxy needs the header {}, which this format does not have\n\
            Name the format with --format: main is a combined log with X-Forwarded-For at the end",
            self.proxies.header()
        ))
    }

    fn holds(&self, slots: &Slots, source: &KeySource) -> bool {
        match source {
            KeySource::ClientIp => slots.has_any(&[Field::Client, Field::Peer]) || slots.has_key(FORWARDED),
            KeySource::Query(_) => slots.has_any(&[Field::RequestLine, Field::Target, Field::Query]),
            _ if is_host(source) => slots.has_any(&[Field::Host, Field::ServerName]),
            _ => self.keys.all.iter().enumerate().any(|(key, of)| slots.has_key(key) && of.sources.contains(source)),
        }
    }
}
