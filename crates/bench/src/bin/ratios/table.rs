//! The ratio table, in Markdown.

pub(crate) fn header() {
    println!("| Work | Threads | Ours | Peer | Peer's | Ratio | Target | Goal |");
    println!("|---|--:|--:|---|--:|--:|---|---|");
}

/// The most that a ratio may be, and the most that we would like it to be.
#[derive(Clone, Copy, Default)]
pub(crate) struct Bounds(pub(crate) Option<f64>, pub(crate) Option<f64>);

pub(crate) fn target(most: f64) -> Bounds {
    Bounds(Some(most), None)
}

impl Bounds {
    pub(crate) fn goal(self, most: f64) -> Self {
        Self(self.0, Some(most))
    }
}

pub(crate) fn verdict(figure: f64, most: Option<f64>) -> String {
    most.map_or(String::new(), |most| format!("{most} {}", if figure <= most { "met" } else { "missed" }))
}

pub(crate) fn row(work: &str, threads: usize, unit: &str, ours: f64, (peer, theirs): (&str, f64), bounds: Bounds) {
    let ratio = ours / theirs;
    let (target, goal) = (verdict(ratio, bounds.0), verdict(ratio, bounds.1));
    println!(
        "| {work} | {threads} | {ours:.1} {unit} | {peer} | {theirs:.1} {unit} | {ratio:.2} | {target} | {goal} |"
    );
}
