//! The lines of a file or of standard input, with progress on a terminal.

use std::{
    fmt::Display,
    fs::File,
    io::{self, BufRead, BufReader, Read},
    path::Path,
};

use encoding_rs_io::DecodeReaderBytesBuilder;
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};

const MAX_LINE_BYTES: usize = 1 << 20;

pub(super) struct Input {
    name: String,
    reader: BufReader<Box<dyn Read>>,
    line: String,
    number: u64,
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
        let source = progress(size, show_progress).wrap_read(source);
        let text = DecodeReaderBytesBuilder::new().encoding(Some(encoding_rs::UTF_8)).bom_override(true).build(source);
        Ok(Self { name, reader: BufReader::with_capacity(64 << 10, Box::new(text)), line: String::new(), number: 0 })
    }

    /// The next line that is not blank.
    pub(super) fn next_line(&mut self) -> Result<Option<&str>, String> {
        loop {
            self.line.clear();
            self.number += 1;
            match self.reader.by_ref().take(MAX_LINE_BYTES as u64 + 1).read_line(&mut self.line) {
                Ok(0) => return Ok(None),
                Ok(length) if length > MAX_LINE_BYTES => return Err(self.error("the line is longer than 1 MiB")),
                Ok(_) if self.line.trim_ascii().is_empty() => {}
                Ok(_) => return Ok(Some(self.line.trim_ascii())),
                Err(error) => return Err(self.error(error)),
            }
        }
    }

    /// An error about the line that was read last.
    pub(super) fn error(&self, cause: impl Display) -> String {
        format!("{}: line {}: {cause}", self.name, self.number)
    }
}

/// It draws only on a terminal, and is cleared when the input is dropped.
fn progress(size: Option<u64>, shown: bool) -> ProgressBar {
    let template = if size.is_some() { "replaying {wide_bar} {percent}%, {eta} left" } else { "replaying {bytes}" };
    let target = if shown { ProgressDrawTarget::stderr_with_hz(5) } else { ProgressDrawTarget::hidden() };
    ProgressBar::with_draw_target(size, target)
        .with_style(ProgressStyle::with_template(template).expect("the templates are valid"))
        .with_finish(ProgressFinish::AndClear)
}
