//! The ways in which servers read one path.
//!
//! They disagree: axum takes `/admin/../x` to be below `/admin`, and nginx takes it to be `/x`. So no single normal
//! form is safe in front of an unknown server, and a path is matched in each.

use percent_encoding::percent_decode_str;

/// The other readings of `path`. An ordinary path has none, and costs no allocation.
pub(super) fn spellings(path: &str) -> Vec<String> {
    let is_odd = |pair: &[u8]| matches!(pair, [_, b'%' | b';' | b'\\'] | [b'/', b'/' | b'.']);
    let mut found = Vec::new();
    if !path.as_bytes().windows(2).any(is_odd) && (path.len() < 2 || !path.ends_with('/')) {
        return found;
    }
    let decode = |text| percent_decode_str(text).decode_utf8_lossy();
    let path = path.strip_prefix('/').unwrap_or(path);
    let (whole, each): (_, Vec<_>) = (decode(path), path.split('/').map(decode).collect());
    let split_first: Vec<&str> = each.iter().map(AsRef::as_ref).collect();
    let decoded_first: Vec<&str> = whole.split(['/', '\\']).collect();
    let bare = path.split('/').map(|segment| decode(segment.split_once(';').map_or(segment, |(name, _)| name)));
    let bare: Vec<_> = bare.collect();

    for segments in [split_first, decoded_first, bare.iter().map(AsRef::as_ref).collect()] {
        let merged = merge(&segments);
        for reading in [resolve(&merged), merge(&resolve(&segments)), merged] {
            let text = format!("/{}", reading.join("/"));
            // A pattern may itself end in a slash.
            let closed = (segments.last() == Some(&"") && !reading.is_empty()).then(|| format!("{text}/"));
            for text in std::iter::once(text).chain(closed) {
                if !found.contains(&text) {
                    found.push(text);
                }
            }
        }
    }
    found
}

fn merge<'a>(segments: &[&'a str]) -> Vec<&'a str> {
    segments.iter().copied().filter(|segment| !segment.is_empty()).collect()
}

fn resolve<'a>(segments: &[&'a str]) -> Vec<&'a str> {
    let mut kept = Vec::new();
    for segment in segments {
        match *segment {
            "." => {}
            ".." => drop(kept.pop()),
            _ => kept.push(*segment),
        }
    }
    kept
}
