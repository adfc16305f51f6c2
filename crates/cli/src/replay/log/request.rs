//! What a log says of a request's head.

use http::{HeaderName, HeaderValue, header::HOST, request::Parts};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use smol_str::{SmolStr, format_smolstr};

use super::{
    fields::{Field, Values},
    keys::Keys,
};

/// Far more than the Layer reads of one key.
const MAX_HEADER_VALUES: usize = 100;
/// Servers log these as they came, but a `Uri` holds them only encoded.
const NOT_IN_URI: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'<').add(b'>').add(b'`');

pub(in crate::replay) struct Request {
    pub(in crate::replay) method: SmolStr,
    /// The path and the query.
    target: SmolStr,
    /// Those that gateway rules read.
    headers: Box<[(HeaderName, HeaderValue)]>,
}

impl Request {
    pub(super) fn new(values: &Values<'_>, keys: &Keys) -> Result<Self, String> {
        let (method, target) = if values.has(Field::RequestLine) {
            // Servers also log what was no request at all. That matches no route.
            let line = values.text(Field::RequestLine).unwrap_or_default();
            let mut words = line.split_ascii_whitespace();
            (words.next().unwrap_or_default().into(), without_host(words.next().unwrap_or_default()).into())
        } else if values.has(Field::Method) {
            (values.text(Field::Method).unwrap_or_default().into(), target(values).ok_or("the line has no path")?)
        } else {
            return Err("the line has no request method".into());
        };
        Ok(Self { method, target, headers: headers(values, keys) })
    }

    pub(in crate::replay) fn path(&self) -> &str {
        self.target.split_once('?').map_or(&self.target, |(path, _)| path)
    }

    /// About how much memory its headers take beyond their text.
    pub(in crate::replay) fn header_bytes(&self) -> usize {
        size_of_val(&*self.headers)
    }

    /// As much of the request's head as the rules need.
    pub(in crate::replay) fn head(&self) -> Parts {
        let (mut head, ()) = http::Request::new(()).into_parts();
        head.uri = utf8_percent_encode(&self.target, NOT_IN_URI).to_string().parse().unwrap_or_default();
        head.headers.extend(self.headers.iter().cloned());
        head
    }
}

fn target(values: &Values<'_>) -> Option<SmolStr> {
    let field = [Field::Target, Field::Path].into_iter().find(|field| values.has(*field))?;
    let path = values.text(field).unwrap_or_default();
    Some(match values.text(Field::Query).filter(|_| !path.contains('?')) {
        Some(query) => format_smolstr!("{}?{}", without_host(&path), query.trim_start_matches('?')),
        None => without_host(&path).into(),
    })
}

/// A request to a proxy names the whole URL.
fn without_host(target: &str) -> &str {
    if target.starts_with('/') {
        return target;
    }
    target.split_once("://").map_or(target, |(_, rest)| rest.find('/').map_or("/", |path| &rest[path..]))
}

fn headers(values: &Values<'_>, keys: &Keys) -> Box<[(HeaderName, HeaderValue)]> {
    let mut headers = Vec::new();
    let mut add = |name: &HeaderName, text: &str| {
        // `from_str` would refuse what is not ASCII.
        headers.extend(HeaderValue::from_bytes(text.as_bytes()).map(|value| (name.clone(), value)));
    };
    if keys.needs_host {
        values.text(Field::Host).or_else(|| values.text(Field::ServerName)).inspect(|host| add(&HOST, host));
    }
    for (key, text) in values.keys().filter(|(key, _)| !keys.all[*key].sources.is_empty()).take(MAX_HEADER_VALUES) {
        let key = &keys.all[key];
        match &key.cookie {
            Some(name) => add(&key.header, &format!("{name}={text}")),
            None => add(&key.header, &text),
        }
    }
    headers.into()
}
