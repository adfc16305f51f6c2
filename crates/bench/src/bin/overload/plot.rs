//! Bars of goodput and of latency, for each protection in each overload.

use crate::{
    cells::{Cell, Table},
    protection::Protection,
    results::Results,
};

const ROW: usize = 20;
/// The left edge of each panel, and the length of a full bar.
const GOODPUT: usize = 190;
const LATENCY: usize = 540;
const FULL: f64 = 240.0;

pub(crate) fn svg(results: &Results, cells: &[Cell]) -> String {
    let cells: Vec<_> = cells.iter().filter(|cell| cell.table != Table::Healthy).collect();
    let height_of = |cell: &Cell| (cell.protections().len() + 1) * ROW + 10;
    let (width, height) = (860, 40 + cells.iter().copied().map(height_of).sum::<usize>());
    let mut lines = vec![
        format!(r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}""#),
        r##"  font-family="sans-serif" font-size="13" fill="#1f2328">"##.into(),
        "<title>Goodput and latency under overload</title>".into(),
        format!(r#"<rect width="{width}" height="{height}" fill="white"/>"#),
        heading(GOODPUT, 24, "Goodput / bystander served (higher is better)"),
        heading(LATENCY, 24, "p99 of successes (lower is better)"),
    ];
    let mut top = 50;
    for cell in cells {
        lines.push(heading(12, top, &cell.name));
        for (row, protection) in cell.protections().iter().copied().enumerate() {
            let Some(figures) = results.median(cell, protection) else { continue };
            let (y, colour) =
                (top + (row + 1) * ROW, if protection == Protection::Sentinel { "#0969da" } else { "#afb8c1" });
            let (p99, label) = figures.p99.map_or((0.0, "no successes".into()), |p99| (p99, format!("{p99:.0} ms")));
            let served = cell.bystander.map(|_| format!(" / {:.0}%", figures.bystander)).unwrap_or_default();
            lines.extend([
                format!(r#"<text x="24" y="{y}">{}</text>"#, protection.title()),
                bar(GOODPUT, y, figures.goodput / 100.0, colour, &format!("{:.0}%{served}", figures.goodput)),
                bar(LATENCY, y, p99 / 1000.0, colour, &label),
            ]);
        }
        top += height_of(cell);
    }
    lines.join("\n") + "\n</svg>\n"
}

fn heading(x: usize, y: usize, text: &str) -> String {
    format!(r#"<text x="{x}" y="{y}" font-weight="bold">{text}</text>"#)
}

/// `y` is the baseline of its label.
fn bar(x: usize, y: usize, share: f64, colour: &str, label: &str) -> String {
    let length = (share * FULL).round() as usize;
    let (top, end) = (y - 12, x + length + 6);
    format!(
        r#"<rect x="{x}" y="{top}" width="{length}" height="14" fill="{colour}"/><text x="{end}" y="{y}">{label}</text>"#
    )
}
