//! The lines of a file or of standard input, with progress on a terminal.

use std::{
    fmt::Display,
    fs::File,
    io::{self, BufRead, BufReader, ErrorKind, Read},
    mem,
    path::Path,
};

use encoding_rs_io::DecodeReaderBytesBuilder;
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};

use super::compression::unpacked;

const MAX_LINE_BYTES: u64 = 1 << 20;
/// Even a line that is skipped has to end, or a small gzip file could keep the reader busy for minutes.
const MAX_SKIPPED_BYTES: u64 = 64 << 20;

pub(super) enum Line<'a> {
    Text(&'a str),
    /// It cannot be read, for this reason, but the input can be read on.
    Bad(String),
}

pub(super) struct Input {
    pub(super) name: String,
    reader: BufReader<Box<dyn Read>>,
    line: String,
    number: u64,
    /// Whether the rest of an overlong line is still to be read.
    overlong: bool,
    /// Whether gzip data ended too early.
    pub(super) is_cut: bool,
}

impl Input {
    /// The path `-` is standard input.
    pub(super) fn open(path: &Path, show_progress: bool) -> Result<Self, String> {
        let (name, size, source): (_, _, Box<dyn Read>) = if path == Path::new("-") {
            ("standard input".to_owned(), None, Box::new(io::stdin().lock()))
        } else {
            let file = File::open(path).map_err(|error| format!("{}: {error}", path.display()))?;
            let size = file.metadata().ok().filter(|metadata| metadata.is_file()).map(|metadata| metadata.len());
            (path.display().to_string(), size, Box::new(file))
        };
        let source = unpacked(progress(size, show_progress).wrap_read(source));
        let source = source.map_err(|error| format!("{name}: {error}"))?;
        let text = DecodeReaderBytesBuilder::new().encoding(Some(encoding_rs::UTF_8)).bom_override(true).build(source);
        let reader = BufReader::with_capacity(64 << 10, Box::new(text) as Box<dyn Read>);
        Ok(Self { name, reader, line: String::new(), number: 0, overlong: false, is_cut: false })
    }

    /// The next line that is not blank.
    pub(super) fn next_line(&mut self) -> Result<Option<Line<'_>>, String> {
        if self.is_cut {
            return Ok(None);
        }
        match self.advance() {
            Ok(0) => Ok(None),
            Ok(_) if self.overlong => Ok(Some(Line::Bad("the line is longer than 1 MiB".into()))),
            Ok(_) => Ok(Some(Line::Text(trimmed(&self.line)))),
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => {
                self.is_cut = true;
                Ok(Some(Line::Bad(error.to_string())))
            }
            Err(error) => Err(self.error(error)),
        }
    }

    /// Reads on to a line that is not blank, and gives its length.
    fn advance(&mut self) -> io::Result<usize> {
        if mem::take(&mut self.overlong) {
            let mut rest = self.reader.by_ref().take(MAX_SKIPPED_BYTES - MAX_LINE_BYTES);
            rest.skip_until(b'\n')?;
            if rest.limit() == 0 {
                return Err(io::Error::other("the line is longer than 64 MiB, which is too long to skip"));
            }
        }
        loop {
            self.line.clear();
            self.number += 1;
            let mut start = self.reader.by_ref().take(MAX_LINE_BYTES + 1);
            let length = match start.read_line(&mut self.line) {
                // The text is UTF-8 by now, so this is the limit falling inside a character.
                Err(_) if start.limit() == 0 => MAX_LINE_BYTES as usize + 1,
                length => length?,
            };
            self.overlong = length as u64 > MAX_LINE_BYTES && !self.line.ends_with('\n');
            if length == 0 || self.overlong || !trimmed(&self.line).is_empty() {
                return Ok(length);
            }
        }
    }

    /// The number of the line that was read last.
    pub(super) fn number(&self) -> u64 {
        self.number
    }

    /// An error about the line that was read last.
    pub(super) fn error(&self, cause: impl Display) -> String {
        format!("{}: line {}: {cause}", self.name, self.number)
    }
}

/// Files that were joined have byte-order marks in the middle.
fn trimmed(line: &str) -> &str {
    line.strip_prefix('\u{feff}').unwrap_or(line).trim_ascii()
}

/// It draws only on a terminal, and is cleared when the input is dropped.
fn progress(size: Option<u64>, shown: bool) -> ProgressBar {
    let template = if size.is_some() { "replaying {wide_bar} {percent}%, {eta} left" } else { "replaying {bytes}" };
    let target = if shown { ProgressDrawTarget::stderr_with_hz(5) } else { ProgressDrawTarget::hidden() };
    ProgressBar::with_draw_target(size, target)
        .with_style(ProgressStyle::with_template(template).expect("the templates are valid"))
        .with_finish(ProgressFinish::AndClear)
}
