//! Reads access logs.
//!
//! Every format, presets included, is written in nginx's variables. It is compiled to layouts, which find the text of each
//! field in a line. One reader then makes a record of the fields, wherever they stood.

mod client;
mod contents;
mod directive;
mod escape;
mod fields;
mod format;
mod json;
mod keys;
mod presets;
mod proxies;
mod request;
mod text;
mod time;

use tower_sentinel_core::rules::KeySource;

pub(super) use self::{contents::Contents, presets::PRESETS, proxies::Proxies, request::Request};
use self::{
    fields::{Field, Values},
    format::Format,
    keys::Keys,
    time::Times,
};
use super::record::{Record, Subject};

pub(super) struct LogReader {
    format: Format,
    keys: Keys,
    proxies: Proxies,
    times: Times,
    contents: Contents,
}

impl LogReader {
    /// `format` is a preset's name or a template. `sources` are the keys that gateway rules read.
    pub(super) fn new(format: &str, sources: &[KeySource], proxies: &Proxies) -> Result<Self, String> {
        let keys = Keys::new(sources, proxies.header());
        let (format, contents) = (Format::new(format, &keys)?, Contents::new(&keys, proxies));
        Ok(Self { format, keys, proxies: proxies.clone(), times: Times::default(), contents })
    }

    /// The error has a cause if the line has the format's shape, and a field that is wrong.
    pub(super) fn read(&mut self, line: &str) -> Result<Record, Option<String>> {
        let mut first_cause = None;
        for layout in &self.format.layouts {
            let mut values = Values::new(self.format.has_escapes);
            if !layout.find(line, &mut values) {
                continue;
            }
            let read = self.times.read(&values).and_then(|timing| {
                let (failed, request) = (has_failed(&values)?, Request::new(&values, &self.keys)?);
                let origin = client::origin(&values, layout.fields(), &self.proxies)?;
                Ok((timing, failed, request, origin))
            });
            match read {
                Ok((timing, failed, request, origin)) => {
                    self.contents.note(layout.fields(), &values, timing.rt.is_some(), origin.is_some());
                    let (at, rt, is_coarse) = (timing.at, timing.rt.unwrap_or(0), timing.is_coarse);
                    return Ok(Record { at, is_coarse, origin, rt, failed, subject: Subject::Request(request) });
                }
                Err(cause) => first_cause = first_cause.or(Some(cause)),
            }
        }
        Err(first_cause)
    }

    pub(super) fn expectation(&self) -> String {
        format!("expected {}", self.format.description)
    }

    pub(super) fn contents(&self) -> &Contents {
        &self.contents
    }
}

fn has_failed(values: &Values<'_>) -> Result<bool, String> {
    // Apache writes a dash, and Envoy and Caddy write 0, if they never got as far as a status.
    let Some(status) = values.get(Field::Status).filter(|status| *status != "0") else { return Ok(false) };
    let code = status.parse::<u16>().ok().filter(|_| status.len() == 3);
    code.map(|code| code >= 500).ok_or_else(|| format!("the status {} is not three digits", quoted(status)))
}

/// The start of a field, made safe to show on a terminal.
fn quoted(text: &str) -> String {
    let start = &text[..text.floor_char_boundary(60)];
    format!("{start:?}{}", if start.len() < text.len() { "..." } else { "" })
}
