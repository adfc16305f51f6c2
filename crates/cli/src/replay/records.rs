//! The records of an input: what its lines are read as, and what becomes of the bad ones.

use serde::Serialize;

use super::{
    input::{Input, Line},
    reader::Reader,
    record::Record,
};

/// If skipping finds no good line among this many, the format is wrong.
const MAX_LEADING_BAD_LINES: u64 = 100_000;

/// The bad lines that were passed over.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Skipped {
    pub(super) skipped_lines: u64,
    pub(super) first_skipped: Option<BadLine>,
    pub(super) input_is_cut: bool,
}

#[derive(Serialize)]
pub(super) struct BadLine {
    pub(super) line: u64,
    pub(super) cause: String,
}

pub(super) struct Records {
    pub(super) input: Input,
    pub(super) reader: Reader,
    skips: bool,
    skipped: Skipped,
    has_good_line: bool,
}

impl Records {
    pub(super) fn new(input: Input, reader: Reader, skips: bool) -> Self {
        Self { input, reader, skips, skipped: Skipped::default(), has_good_line: false }
    }

    /// The next record, and the length of its line.
    pub(super) fn next(&mut self) -> Result<Option<(Record, usize)>, String> {
        while let Some(line) = self.input.next_line()? {
            let (cause, advice) = match line {
                Line::Bad(cause) => (cause, ""),
                Line::Text(text) => match self.reader.read(text) {
                    Ok(record) => {
                        self.has_good_line = true;
                        return Ok(Some((record, text.len())));
                    }
                    Err(cause) => (cause, Reader::ADVICE),
                },
            };
            if !self.skips {
                let rest = if self.input.is_cut { "replay what is there" } else { "pass over such lines" };
                return Err(self.input.error(format!("{cause}{advice}\nTo {rest}, add --skip-bad-lines")));
            }
            self.skipped.skipped_lines += 1;
            self.skipped.first_skipped.get_or_insert(BadLine { line: self.input.number(), cause });
            if !self.has_good_line && self.skipped.skipped_lines >= MAX_LEADING_BAD_LINES {
                break;
            }
        }
        // An empty report would read as "the rules block nothing".
        match &self.skipped.first_skipped {
            Some(BadLine { line, cause }) if !self.has_good_line => {
                let (name, count, advice) = (&self.input.name, self.skipped.skipped_lines, Reader::ADVICE);
                Err(format!("{name}: line {line}: {cause}\nEvery line that was read is bad ({count}){advice}"))
            }
            _ => Ok(None),
        }
    }

    /// Closes the input, which clears its progress bar.
    pub(super) fn finish(self) -> (Reader, Skipped) {
        (self.reader, Skipped { input_is_cut: self.input.is_cut, ..self.skipped })
    }
}
