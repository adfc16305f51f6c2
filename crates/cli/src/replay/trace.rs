//! Reads one line of a JSON Lines trace.

use std::borrow::Cow;

use serde::Deserialize;
use serde_json::Value;
use smol_str::SmolStr;
use tower_sentinel_core::{Arg, Call, ManualClock};

use super::record::{MAX_RT, MAX_TIME, Millis, Record, Subject};

/// What a trace says of a call, beyond what every record has.
pub(super) struct Traced {
    pub(super) resource: SmolStr,
    entrance: Option<SmolStr>,
    count: u32,
    prioritized: bool,
    inbound: bool,
    args: Vec<Arg<'static>>,
}

impl Traced {
    pub(super) fn describe<'a>(&'a mut self, call: Call<'a>) -> Call<'a> {
        let mut call = call.count(self.count).args(self.args.drain(..));
        if let Some(entrance) = &self.entrance {
            call = call.entrance(entrance);
        }
        if self.prioritized {
            call = call.prioritized();
        }
        if self.inbound { call.inbound() } else { call }
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with `at` and `resource`")]
struct Line<'a> {
    at: Millis,
    #[serde(borrow)]
    resource: Cow<'a, str>,
    #[serde(default)]
    rt: Millis,
    #[serde(default)]
    error: bool,
    #[serde(default, borrow)]
    origin: Cow<'a, str>,
    #[serde(default, borrow)]
    context: Cow<'a, str>,
    count: Option<u32>,
    #[serde(default)]
    prioritized: bool,
    #[serde(default)]
    inbound: bool,
    #[serde(default)]
    args: Vec<Value>,
}

pub(super) fn parse(text: &str) -> Result<Record, String> {
    // The parser sees one line at a time, so its own line number would always be 1.
    let line: Line<'_> =
        serde_json::from_str(text).map_err(|error| error.to_string().replace(" at line 1 column ", " at column "))?;
    for (field, value, most) in [("at", line.at, MAX_TIME), ("rt", line.rt, MAX_RT)] {
        if value > most {
            return Err(format!("`{field}` is in milliseconds, and can be {most} at most"));
        }
    }
    if line.resource.is_empty() {
        return Err("`resource` is empty".into());
    }
    Ok(Record {
        at: ManualClock::START.as_millis() as Millis + line.at,
        is_coarse: false,
        origin: (!line.origin.is_empty()).then(|| (*line.origin).into()),
        rt: line.rt,
        failed: line.error,
        subject: Subject::Traced(Traced {
            resource: line.resource.into(),
            entrance: (!line.context.is_empty()).then(|| line.context.into()),
            count: line.count.unwrap_or(1),
            prioritized: line.prioritized,
            inbound: line.inbound,
            args: line.args.into_iter().map(arg).collect::<Result<_, _>>()?,
        }),
    })
}

fn arg(value: Value) -> Result<Arg<'static>, String> {
    Ok(match value {
        Value::Null => Arg::missing(),
        Value::Bool(flag) => flag.into(),
        Value::Number(number) => Arg::display(number),
        Value::String(text) => text.into(),
        Value::Array(elements) => Arg::list(elements.into_iter().map(arg).collect::<Result<Vec<_>, _>>()?),
        Value::Object(_) => return Err("an element of `args` is an object; use a string, a number or a list".into()),
    })
}
