//! Chooses the input's format, by `--format` or by the first line that fits one, and reads each line by it.

use tower_sentinel_core::{Rules, rules::KeySource};

use super::{
    log::{Contents, LogReader, PRESETS, Proxies},
    prefix::without_prefix,
    record::Record,
    trace,
};

const TRACE: &str = "trace";

pub(super) struct Reader {
    /// The formats that the input may have. After the first good line there is one.
    candidates: Vec<Candidate>,
}

enum Candidate {
    Trace,
    Log(Box<LogReader>),
}

impl Reader {
    /// The end of an error about a line that does not fit.
    pub(super) const ADVICE: &str = "\nTo name the format, add --format with combined, main, envoy, caddy, trace, an nginx \
        log_format string, or JSON such as '{\"time\":\"$time_iso8601\",\"ip\":\"$remote_addr\",\"request\":\"$request\"}'";

    pub(super) fn new(format: Option<&str>, rules: &Rules, proxies: &Proxies) -> Result<Self, String> {
        let keys = rules.gateway_flow.iter().filter_map(|rule| Some(rule.key.as_ref()?.source.clone()));
        let keys: Vec<KeySource> = keys.collect();
        let candidate = |format| match format {
            TRACE => Ok(Candidate::Trace),
            _ => LogReader::new(format, &keys, proxies).map(|log| Candidate::Log(log.into())),
        };
        let detected = PRESETS.iter().filter(|preset| preset.is_detected).map(|preset| preset.name);
        let formats = format.map_or_else(|| [TRACE].into_iter().chain(detected).collect(), |format| vec![format]);
        let candidates = formats.into_iter().map(candidate).collect::<Result<_, _>>();
        Ok(Self { candidates: candidates.map_err(|cause| format!("--format: {cause}"))? })
    }

    pub(super) fn read(&mut self, line: &str) -> Result<Record, String> {
        // What looks like a prefix may be the format's own first field.
        match without_prefix(line) {
            Some(rest) => self.read_exactly(rest).or_else(|cause| self.read_exactly(line).map_err(|_| cause)),
            None => self.read_exactly(line),
        }
    }

    fn read_exactly(&mut self, line: &str) -> Result<Record, String> {
        match &mut self.candidates[..] {
            [Candidate::Trace] => trace::parse(line),
            [Candidate::Log(log)] => log.read(line).map_err(|cause| cause.unwrap_or_else(|| log.expectation())),
            _ => self.detect(line),
        }
    }

    fn detect(&mut self, line: &str) -> Result<Record, String> {
        let mut nearest = None;
        for (index, candidate) in self.candidates.iter_mut().enumerate() {
            match candidate.read(line) {
                Ok(record) => {
                    self.candidates = vec![self.candidates.swap_remove(index)];
                    return Ok(record);
                }
                Err(cause) => nearest = nearest.or(cause.filter(|_| candidate.may_be_meant_by(line))),
            }
        }
        Err(nearest.unwrap_or_else(|| "it is neither a trace nor a combined, Envoy or Caddy access log".into()))
    }

    /// What the lines so far have recorded, if they are those of a log.
    pub(super) fn log(&self) -> Option<&Contents> {
        match &self.candidates[..] {
            [Candidate::Log(log)] => Some(log.contents()),
            _ => None,
        }
    }
}

impl Candidate {
    /// The error has a cause if there is more to say than that the line has another shape.
    fn read(&mut self, line: &str) -> Result<Record, Option<String>> {
        match self {
            Self::Trace => trace::parse(line).map_err(Some),
            Self::Log(log) => log.read(line),
        }
    }

    /// A JSON syntax error would mislead someone whose file is no trace.
    fn may_be_meant_by(&self, line: &str) -> bool {
        match self {
            Self::Trace => line.starts_with(['{', '[']) && (line.contains("\"at\"") || line.contains("\"resource\"")),
            Self::Log(_) => !line.starts_with('{') || line.contains("\"ts\"") && line.contains("\"request\""),
        }
    }
}
