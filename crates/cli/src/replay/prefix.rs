//! Takes off what container tools put before each line of a program's output.

/// `line` without its prefixes, if it has any.
pub(super) fn without_prefix(line: &str) -> Option<&str> {
    let named = after_service(line).or_else(|| after_pod(line));
    after_timestamp(named.unwrap_or(line)).or(named)
}

/// `docker compose logs` writes `web-1  | `, in colour if it thinks that it has a terminal.
fn after_service(line: &str) -> Option<&str> {
    let line = after_colour(line);
    let name = line.bytes().take_while(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(byte)).count();
    let rest = line[name..].strip_prefix(' ')?.trim_ascii_start().strip_prefix('|')?;
    Some(after_colour(rest.trim_ascii_start()).trim_ascii_start())
}

fn after_colour(text: &str) -> &str {
    text.strip_prefix("\x1b[").and_then(|code| code.split_once('m')).map_or(text, |(_, rest)| rest)
}

/// `kubectl logs --prefix` writes `[pod/web-1/nginx] `.
fn after_pod(line: &str) -> Option<&str> {
    Some(line.strip_prefix("[pod/")?.split_once("] ")?.1)
}

/// With `--timestamps`, both write the time to the nanosecond.
fn after_timestamp(line: &str) -> Option<&str> {
    const SHAPE: &str = "0000-00-00T00:00:00.000000000Z ";
    let (start, rest) = line.split_at_checked(SHAPE.len())?;
    let fits = |(byte, shape): (u8, u8)| if shape == b'0' { byte.is_ascii_digit() } else { byte == shape };
    start.bytes().zip(SHAPE.bytes()).all(fits).then_some(rest)
}
