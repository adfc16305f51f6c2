//! `--decisions`: one line for each call, in the order of the input.

use std::{
    collections::VecDeque,
    io::{self, Write},
};

use tower_sentinel_core::rules::Rule;

use super::{record::Millis, timeline::Decision};

#[derive(Clone, Copy)]
enum Line {
    Pass,
    Wait(Millis),
    Block(&'static str),
}

#[derive(Default)]
pub(super) struct Decisions {
    written: u64,
    /// From the first line not yet written. Calls are decided in order of time, which may leave gaps for a while.
    pending: VecDeque<Option<Line>>,
}

impl Decisions {
    pub(super) fn write(&mut self, number: u64, decision: &Decision, out: &mut impl Write) -> io::Result<()> {
        let index = (number - self.written) as usize;
        self.pending.resize(self.pending.len().max(index + 1), None);
        self.pending[index] = Some(match decision {
            Decision::Pass => Line::Pass,
            Decision::Wait(wait) => Line::Wait(*wait),
            Decision::Block(blocked) => {
                Line::Block(blocked.rule().map(Rule::kind).map_or(blocked.kind().as_str(), |kind| kind.key()))
            }
        });
        while let Some(line) = self.pending.pop_front_if(|line| line.is_some()).flatten() {
            self.written += 1;
            match line {
                Line::Pass => out.write_all(b"pass\n"),
                Line::Wait(wait) => writeln!(out, "wait {wait}"),
                Line::Block(kind) => writeln!(out, "block {kind}"),
            }?;
        }
        Ok(())
    }
}
