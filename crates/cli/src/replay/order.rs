//! Puts records in order of time, holding back only so many that memory stays flat.

use std::collections::BTreeMap;

use super::record::{Millis, Record};

/// A record is held until one this much later has been read. Apache logs a request's start, when it ends.
const HORIZON: Millis = 60_000;
const MAX_HELD_BYTES: usize = 32 << 20;
/// A stray slow request is late on its own. This many in a row are a second log, or a log in the wrong order.
const MAX_LATE_RUN: u32 = 100;

/// A record, and its place among those of the input.
pub(super) type Numbered = (u64, Record);

#[derive(Default)]
pub(super) struct Order {
    /// The records of each timestamp, and about how much memory they take.
    held: BTreeMap<Millis, (Vec<Numbered>, usize)>,
    held_bytes: usize,
    read: u64,
    last_read: Millis,
    released: Millis,
    late_run: u32,
    /// The records that came after later ones had been released.
    pub(super) late: u64,
}

impl Order {
    /// `line_bytes` is the length of the record's line.
    pub(super) fn push(&mut self, record: Record, line_bytes: usize) -> Result<(), String> {
        if record.at >= self.released {
            self.late_run = 0;
        } else {
            (self.late, self.late_run) = (self.late + 1, self.late_run + 1);
            if self.late_run >= MAX_LATE_RUN {
                return Err(format!(
                    "{MAX_LATE_RUN} lines in a row are older than calls already replayed; sort the input by time"
                ));
            }
        }
        self.last_read = record.at;
        let (records, bytes) = self.held.entry(record.at).or_insert_with(|| (Vec::with_capacity(1), 0));
        records.push((self.read, record));
        *bytes += size_of::<Numbered>() + line_bytes;
        self.held_bytes += size_of::<Numbered>() + line_bytes;
        self.read += 1;
        Ok(())
    }

    /// The records of the earliest timestamp, if they have been held long enough.
    pub(super) fn pop_due(&mut self) -> Option<Vec<Numbered>> {
        let (at, _) = self.held.first_key_value()?;
        let due = at + HORIZON < self.last_read || *at < self.released || self.held_bytes > MAX_HELD_BYTES;
        if due { self.pop() } else { None }
    }

    /// The records of the earliest timestamp.
    pub(super) fn pop(&mut self) -> Option<Vec<Numbered>> {
        let (at, (records, bytes)) = self.held.pop_first()?;
        self.held_bytes -= bytes;
        self.released = self.released.max(at);
        Some(records)
    }
}
