//! Puts records in order of time, holding back only so many that memory stays flat.

use std::collections::BTreeMap;

use super::record::{Millis, Record, Subject};

/// A record is held until one this much later has been read. A request is logged when it ends.
const HORIZON: Millis = 60_000;
/// A trace is meant to be in order already.
const MAX_TRACE_BYTES: usize = 4 << 20;
const MAX_LOG_BYTES: usize = 32 << 20;
/// A log's second can be spread evenly only once all of it has been read.
const MAX_SECOND_BYTES: usize = 256 << 20;
/// A stray slow request is late on its own. This many in a row are a second log, or a log in the wrong order.
const MAX_LATE_RUN: u32 = 100;

/// A record, and its place among those of the input.
pub(super) type Numbered = (u64, Record);

pub(super) struct Order {
    is_log: bool,
    /// Whether every record so far has given only its second.
    is_coarse: bool,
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
    pub(super) fn new(is_log: bool) -> Self {
        Self {
            is_log,
            is_coarse: true,
            held: BTreeMap::new(),
            held_bytes: 0,
            read: 0,
            last_read: 0,
            released: 0,
            late_run: 0,
            late: 0,
        }
    }

    /// `line_bytes` is the length of the record's line.
    pub(super) fn push(&mut self, record: Record, line_bytes: usize) -> Result<(), String> {
        if record.at >= self.released {
            self.late_run = 0;
        } else {
            // Many long requests can end together, as at a restart, and their lines are then in their right place.
            let is_misplaced = !self.is_log || record.at + record.rt < self.released;
            (self.late, self.late_run) = (self.late + 1, self.late_run + u32::from(is_misplaced));
            if self.late_run >= MAX_LATE_RUN {
                return Err(format!(
                    "{MAX_LATE_RUN} lines in a row are older than calls already replayed; sort the input by time"
                ));
            }
        }
        self.last_read = record.at;
        self.is_coarse &= record.is_coarse;
        let header_bytes = if let Subject::Request(request) = &record.subject { request.header_bytes() } else { 0 };
        let size = size_of::<Numbered>() + line_bytes + header_bytes;
        let (records, bytes) = self.held.entry(record.at).or_insert_with(|| (Vec::with_capacity(1), 0));
        records.push((self.read, record));
        *bytes += size;
        self.held_bytes += size;
        self.read += 1;
        Ok(())
    }

    /// The records of the earliest timestamp, if they have been held long enough.
    pub(super) fn pop_due(&mut self) -> Option<Vec<Numbered>> {
        let (at, _) = self.held.first_key_value()?;
        let room = match self.is_log {
            false => MAX_TRACE_BYTES,
            true if self.is_coarse && *at + 1000 >= self.last_read => MAX_SECOND_BYTES,
            true => MAX_LOG_BYTES,
        };
        let due = at + HORIZON < self.last_read || *at < self.released || self.held_bytes > room;
        if due { self.pop() } else { None }
    }

    /// The records of the earliest timestamp. If that is only a second, they are spread evenly over it.
    pub(super) fn pop(&mut self) -> Option<Vec<Numbered>> {
        let (at, (mut records, bytes)) = self.held.pop_first()?;
        self.held_bytes -= bytes;
        self.released = self.released.max(at);
        if self.is_coarse {
            let count = records.len() as Millis;
            (0..).zip(&mut records).for_each(|(index, (_, record))| record.at += index * 1000 / count);
        }
        Some(records)
    }
}
