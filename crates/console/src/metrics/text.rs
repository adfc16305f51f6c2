//! Prometheus's text format, version 0.0.4.
//!
//! A scrape can have 200,000 lines, so labels and bucket bounds are formatted once and then copied to each line.
//! prometheus-client formats them anew for each, and takes about twice as long.

use std::fmt::Write;

pub(super) const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

/// Writes `name="value"`.
pub(super) fn label(name: &str, value: &str) -> String {
    format!("{name}=\"{}\"", value.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n"))
}

pub(super) trait Number {
    fn write_to(self, out: &mut String);
}

impl Number for u64 {
    fn write_to(self, out: &mut String) {
        out.push_str(itoa::Buffer::new().format(self));
    }
}

impl Number for f64 {
    fn write_to(self, out: &mut String) {
        write!(out, "{self}").expect("a string takes any text");
    }
}

pub(super) struct Exposition(pub(super) String);

impl Exposition {
    pub(super) fn counter(&mut self, name: &'static str, help: &str) -> Family<'_> {
        self.family(name, "counter", help)
    }

    pub(super) fn gauge(&mut self, name: &'static str, help: &str) -> Family<'_> {
        self.family(name, "gauge", help)
    }

    pub(super) fn histogram(&mut self, name: &'static str, help: &str) -> Family<'_> {
        self.family(name, "histogram", help)
    }

    fn family(&mut self, name: &'static str, kind: &str, help: &str) -> Family<'_> {
        self.0.extend(["# HELP ", name, " ", help, "\n# TYPE ", name, " ", kind, "\n"]);
        Family { out: &mut self.0, name }
    }
}

/// The samples of one metric, which must be written together.
pub(super) struct Family<'a> {
    out: &'a mut String,
    name: &'static str,
}

impl Family<'_> {
    pub(super) fn sample(&mut self, labels: &[&str], value: impl Number) {
        self.suffixed("", labels, value);
    }

    pub(super) fn suffixed(&mut self, suffix: &str, labels: &[&str], value: impl Number) {
        self.out.extend([self.name, suffix]);
        for (index, label) in labels.iter().enumerate() {
            self.out.push(if index == 0 { '{' } else { ',' });
            self.out.push_str(label);
        }
        self.out.push_str(if labels.is_empty() { " " } else { "} " });
        value.write_to(self.out);
        self.out.push('\n');
    }
}
