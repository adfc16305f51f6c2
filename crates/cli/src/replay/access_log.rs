//! Reads one line of an access log in the combined or the common format of nginx and Apache.

use std::net::IpAddr;

use http::{HeaderName, header, request::Parts};
use jiff::Timestamp;
use smol_str::SmolStr;
use tower_sentinel_core::Origin;

use super::record::{MAX_TIME, Millis, Record, Subject};

/// The headers that the combined format has, in its order.
pub(super) const HEADERS: [HeaderName; 2] = [header::REFERER, header::USER_AGENT];

const SHAPE: &str = r#"expected `address - user [time] "request" status size`, as in a combined access log"#;

pub(super) struct Request {
    pub(super) method: SmolStr,
    /// The path and the query.
    target: SmolStr,
    /// The rest of the line, after the status.
    tail: Box<str>,
}

impl Request {
    pub(super) fn path(&self) -> &str {
        self.target.split_once('?').map_or(&self.target, |(path, _)| path)
    }

    /// As much of the request's head as the log has.
    pub(super) fn head(&self) -> Parts {
        let (mut head, ()) = http::Request::new(()).into_parts();
        head.uri = self.target.parse().unwrap_or_default();
        let mut rest = &*self.tail;
        for name in HEADERS {
            let Some((value, after)) = rest.split_once('"').and_then(|(_, opened)| until_quote(opened)) else { break };
            head.headers.extend(value.parse().ok().filter(|_| value != "-").map(|value| (name, value)));
            rest = after;
        }
        head
    }
}

#[derive(Default)]
pub(super) struct LogReader {
    /// The last timestamp, as text and as a time. Most lines repeat it.
    last: Option<(String, Millis)>,
}

impl LogReader {
    pub(super) fn parse(&mut self, line: &str) -> Result<Record, String> {
        // The client chooses the user's name, which may hold brackets but no bare quote.
        let (before, rest) = line.split_once("] \"").ok_or(SHAPE)?;
        let (who, time) = before.rsplit_once('[').ok_or(SHAPE)?;
        let (request, rest) = until_quote(rest).ok_or(SHAPE)?;
        let (status, tail) = rest.trim_ascii_start().split_once(' ').ok_or(SHAPE)?;
        // Apache writes a dash if it never got as far as a status.
        let status: u16 = if status == "-" { 0 } else { status.parse().map_err(|_| SHAPE)? };

        // Servers also log what was no request at all. That matches no route.
        let mut words = request.split_ascii_whitespace();
        let (method, target) = (words.next().unwrap_or_default(), words.next().unwrap_or_default());
        Ok(Record {
            at: self.time(time)?,
            origin: Some(client(who).ok_or(SHAPE)?),
            rt: 0,
            failed: status >= 500,
            subject: Subject::Request(Request {
                method: method.into(),
                target: without_host(target).into(),
                tail: tail.into(),
            }),
        })
    }

    fn time(&mut self, text: &str) -> Result<Millis, String> {
        if let Some((_, time)) = self.last.as_ref().filter(|(last, _)| last == text) {
            return Ok(*time);
        }
        let time = Timestamp::strptime("%d/%b/%Y:%H:%M:%S %z", text).ok();
        let time = time.and_then(|time| Millis::try_from(time.as_millisecond()).ok());
        let time = time.filter(|time| (1000..=MAX_TIME).contains(time));
        let time = time.ok_or("the time should look like `[10/Oct/2026:13:55:36 -0700]`, and be after 1970")?;
        self.last = Some((text.into(), time));
        Ok(time)
    }
}

/// The client, from the fields before the time.
fn client(fields: &str) -> Option<Origin> {
    // A list of forwarded addresses starts with the client's.
    let address = |field: &str| field.trim_end_matches(',').parse::<IpAddr>().ok().map(Origin::from);
    let (first, rest) = fields.split_once(' ')?;
    address(first).or_else(|| {
        // Apache's `vhost_combined` puts the server's name and port first.
        let second = rest.split(' ').next()?;
        let has_port = first.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok());
        address(second).or_else(|| Some(if has_port && second != "-" { second } else { first }.into()))
    })
}

/// Splits at the first quote that no backslash escapes.
fn until_quote(text: &str) -> Option<(&str, &str)> {
    let is_bare = |end: &usize| text[..*end].bytes().rev().take_while(|byte| *byte == b'\\').count() % 2 == 0;
    let end = text.match_indices('"').map(|(end, _)| end).find(is_bare)?;
    Some((&text[..end], &text[end + 1..]))
}

/// A request to a proxy names the whole URL.
fn without_host(target: &str) -> &str {
    if target.starts_with('/') {
        return target;
    }
    target.split_once("://").map_or(target, |(_, rest)| rest.find('/').map_or("/", |path| &rest[path..]))
}
