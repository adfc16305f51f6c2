//! The facts that a line can hold, and the variables that stand for them.

use std::borrow::Cow;

use super::escape::unescaped;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Field {
    /// The client, as the server that wrote the log understood it.
    Client,
    /// The other end of the connection, where that server also looked behind proxies.
    Peer,
    Ident,
    User,
    LocalTime,
    EndTime,
    StartTime,
    Seconds,
    Millis,
    Micros,
    Nanos,
    UpstreamSeconds,
    RequestLine,
    Method,
    Target,
    Path,
    Query,
    Host,
    ServerName,
    Status,
}

const FIELDS: usize = Field::Status as usize + 1;

impl Field {
    pub(super) fn of(variable: &str) -> Option<Self> {
        Some(match variable {
            "remote_addr" => Self::Client,
            "realip_remote_addr" => Self::Peer,
            "remote_ident" => Self::Ident,
            "remote_user" => Self::User,
            "time_local" => Self::LocalTime,
            "time_iso8601" | "msec" => Self::EndTime,
            "start_time" => Self::StartTime,
            "request_time" => Self::Seconds,
            "duration_ms" => Self::Millis,
            "duration_us" => Self::Micros,
            "duration_ns" => Self::Nanos,
            "upstream_response_time" => Self::UpstreamSeconds,
            "request" => Self::RequestLine,
            "request_method" => Self::Method,
            "request_uri" => Self::Target,
            "uri" | "document_uri" => Self::Path,
            "args" | "query_string" => Self::Query,
            "host" | "http_host" => Self::Host,
            "server_name" => Self::ServerName,
            "status" => Self::Status,
            _ => return None,
        })
    }
}

/// Where a variable's text is kept.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Slot {
    Field(Field),
    /// A header or a cookie, by its place in [`Keys`](super::keys::Keys).
    Key(usize),
}

/// The slots that a layout has, or that lines have filled.
#[derive(Clone, Default)]
pub(super) struct Slots {
    fields: u32,
    keys: Vec<usize>,
}

impl Slots {
    pub(super) fn insert(&mut self, slot: Slot) {
        match slot {
            Slot::Field(field) => self.fields |= 1 << field as u32,
            Slot::Key(key) if !self.keys.contains(&key) => self.keys.push(key),
            Slot::Key(_) => {}
        }
    }

    pub(super) fn extend(&mut self, values: &Values<'_>) {
        self.fields |= values.found;
        values.keys.iter().for_each(|(key, _)| self.insert(Slot::Key(*key)));
    }

    pub(super) fn has_any(&self, fields: &[Field]) -> bool {
        fields.iter().any(|field| self.fields & 1 << *field as u32 != 0)
    }

    pub(super) fn has_key(&self, key: usize) -> bool {
        self.keys.contains(&key)
    }
}

/// The fields of one line, as they are written there.
pub(super) struct Values<'a> {
    fields: [&'a str; FIELDS],
    found: u32,
    /// A header can have several values.
    keys: Vec<(usize, &'a str)>,
    pub(super) has_escapes: bool,
}

impl<'a> Values<'a> {
    pub(super) fn new(has_escapes: bool) -> Self {
        Self { fields: [""; FIELDS], found: 0, keys: Vec::new(), has_escapes }
    }

    /// Of two variables for one field, the first that has a value counts.
    pub(super) fn set(&mut self, slot: Slot, text: &'a str) {
        // Servers write a dash for what a request did not have.
        let text = if text == "-" { "" } else { text };
        match slot {
            Slot::Key(key) => self.keys.push((key, text)),
            Slot::Field(field) if self.fields[field as usize].is_empty() => {
                self.fields[field as usize] = text;
                self.found |= 1 << field as u32;
            }
            Slot::Field(_) => {}
        }
    }

    /// Whether the line has the field at all, even with no value.
    pub(super) fn has(&self, field: Field) -> bool {
        self.found & 1 << field as u32 != 0
    }

    pub(super) fn get(&self, field: Field) -> Option<&'a str> {
        Some(self.fields[field as usize]).filter(|text| !text.is_empty())
    }

    /// The field as the server received it.
    pub(super) fn text(&self, field: Field) -> Option<Cow<'a, str>> {
        self.get(field).map(|text| self.decoded(text))
    }

    /// The headers and cookies that have a value, as the server received them.
    pub(super) fn keys(&self) -> impl Iterator<Item = (usize, Cow<'a, str>)> {
        self.keys.iter().filter(|(_, text)| !text.is_empty()).map(|(key, text)| (*key, self.decoded(text)))
    }

    fn decoded(&self, text: &'a str) -> Cow<'a, str> {
        if self.has_escapes { unescaped(text) } else { text.into() }
    }
}
