//! When a logged request arrived, and how long it took.

use jiff::Timestamp;

use super::{
    fields::{Field, Values},
    quoted,
};
use crate::replay::record::{MAX_RT, MAX_TIME, Millis};

/// The fields that give a duration, best first, each with the milliseconds in its unit.
const DURATIONS: [(Field, f64); 5] = [
    (Field::Seconds, 1e3),
    (Field::Millis, 1.0),
    (Field::Micros, 1e-3),
    (Field::Nanos, 1e-6),
    (Field::UpstreamSeconds, 1e3),
];
/// The clock cannot be set to less.
const MIN_TIME: Millis = 1000;

pub(super) struct Timing {
    pub(super) at: Millis,
    /// Whether `at` is only the start of the second in which the request arrived.
    pub(super) is_coarse: bool,
    pub(super) rt: Option<Millis>,
}

#[derive(Default)]
pub(super) struct Times {
    /// The last timestamp, as text and as a time. Most lines repeat it.
    last: (String, Millis),
    /// Some servers leave out a fraction of zero, so one line that has a fraction speaks for the rest.
    has_fractions: bool,
}

impl Times {
    pub(super) fn read(&mut self, values: &Values<'_>) -> Result<Timing, String> {
        let start = values.get(Field::StartTime);
        let text = start.or(values.get(Field::EndTime)).or(values.get(Field::LocalTime));
        let (time, rt) = (self.parse(text.ok_or("the line has no time")?)?, duration(values)?);
        let at = match rt.filter(|_| start.is_none()) {
            None => time,
            Some(rt) if self.has_fractions => time.saturating_sub(rt),
            // The best guess at the request's end is the middle of the logged second.
            Some(rt) => (time + 500).saturating_sub(rt) / 1000 * 1000,
        };
        Ok(Timing { at: at.max(MIN_TIME), is_coarse: !self.has_fractions, rt })
    }

    fn parse(&mut self, text: &str) -> Result<Millis, String> {
        if self.last.0 != text {
            let time = timestamp(text).filter(|time| (MIN_TIME..=MAX_TIME).contains(time)).ok_or_else(|| {
                let examples = "`10/Oct/2026:13:55:36 -0700`, `2026-10-10T20:55:36.5Z` or `1791665736.5`";
                format!("the time {} should look like {examples}, and be after 1970", quoted(text))
            })?;
            self.has_fractions |= time % 1000 != 0 || text.contains('.');
            self.last.0.replace_range(.., text);
            self.last.1 = time;
        }
        Ok(self.last.1)
    }
}

fn timestamp(text: &str) -> Option<Millis> {
    if let Ok(number) = text.parse::<f64>() {
        // What is too late to be in seconds is in milliseconds.
        return Some(if number * 1e3 > MAX_TIME as f64 { number } else { number * 1e3 }.round() as Millis);
    }
    let time = if text.contains('/') { Timestamp::strptime("%d/%b/%Y:%H:%M:%S %z", text) } else { text.parse() };
    time.ok()?.as_millisecond().try_into().ok()
}

fn duration(values: &Values<'_>) -> Result<Option<Millis>, String> {
    let Some((field, text, unit)) = DURATIONS.iter().find_map(|(field, unit)| Some((field, values.get(*field)?, unit)))
    else {
        return Ok(None);
    };
    let number = if *field == Field::UpstreamSeconds {
        // nginx lists the time of each server that it tried.
        text.split([',', ':']).map(str::trim).filter(|time| *time != "-").map(str::parse::<f64>).sum()
    } else {
        text.parse()
    };
    match number.map(|number: f64| number * unit) {
        Ok(millis) if (0.0..=MAX_RT as f64).contains(&millis) => Ok(Some(millis.round() as Millis)),
        _ => Err(format!("the duration {} is not a number between zero and a year", quoted(text))),
    }
}
