//! The ratio table, in Markdown.

pub(crate) fn header() {
    println!("| Work | Threads | Ours | Peer | Peer's | Ratio |");
    println!("|---|--:|--:|---|--:|--:|");
}

pub(crate) fn row(work: &str, threads: usize, unit: &str, ours: f64, (peer, theirs): (&str, f64)) {
    println!("| {work} | {threads} | {ours:.1} {unit} | {peer} | {theirs:.1} {unit} | {:.2} |", ours / theirs);
}
