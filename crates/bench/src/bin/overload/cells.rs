//! The scenarios. Loads are multiples of the capacity that is measured for the workload.

use crate::protection::Protection;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Table {
    /// Overload, beside the peers.
    Peers,
    Overload,
    /// Traffic that should be served in full.
    Healthy,
}

#[derive(Clone)]
pub(crate) struct Cell {
    pub(crate) name: String,
    pub(crate) table: Table,
    /// The route that is loaded.
    pub(crate) route: &'static str,
    /// The route whose capacity the load is a multiple of.
    pub(crate) yardstick: &'static str,
    pub(crate) load: f64,
    /// The second at which the load changes, and what it changes to.
    pub(crate) then: Option<(f64, f64)>,
    /// The number of requests that arrive together.
    pub(crate) burst: u32,
    /// A second route, with its requests a second. If there is one, only its requests are counted.
    pub(crate) bystander: Option<(&'static str, f64)>,
    /// Requests are counted if they are sent from this second on.
    pub(crate) counted_from: f64,
    pub(crate) workers: usize,
    pub(crate) http2: bool,
}

impl Cell {
    pub(crate) const SECONDS: f64 = 6.0;

    fn overload(route: &'static str, load: f64) -> Self {
        Self {
            name: format!("{route}-{load}x"),
            table: Table::Overload,
            route,
            yardstick: route,
            load,
            then: None,
            burst: 1,
            bystander: None,
            counted_from: 2.0,
            workers: 1,
            http2: false,
        }
    }

    fn healthy(route: &'static str, yardstick: &'static str, load: f64) -> Self {
        Self { table: Table::Healthy, yardstick, counted_from: 0.0, ..Self::overload(route, load) }
    }

    fn with(self, variant: &str) -> Self {
        Self { name: format!("{}-{variant}", self.name), ..self }
    }

    pub(crate) fn protections(&self) -> &'static [Protection] {
        if self.table == Table::Peers { &Protection::ALL } else { &[Protection::Sentinel] }
    }
}

pub(crate) fn all() -> Vec<Cell> {
    let floods = |route| [3.0, 10.0].map(|load| Cell::overload(route, load));
    let basic = || ["cpu", "pool"].into_iter().flat_map(floods);
    let mut cells: Vec<_> = basic().map(|cell| Cell { table: Table::Peers, ..cell }).collect();
    cells.extend(basic().map(|cell| Cell { workers: 2, ..cell.with("two-workers") }));
    cells.extend(basic().map(|cell| Cell { http2: true, ..cell.with("http2") }));
    cells.extend(floods("await-then-cpu"));
    for route in ["cpu", "pool"] {
        cells.extend([
            Cell::healthy(route, route, 0.7),
            Cell { burst: 30, ..Cell::healthy(route, route, 0.5).with("bursts") },
            Cell { then: Some((3.0, 0.7)), counted_from: 4.0, ..Cell::healthy(route, route, 10.0).with("ended") },
        ]);
    }
    cells.extend([
        Cell::healthy("mixed-pool", "pool", 0.7),
        Cell::healthy("stalling-cpu", "cpu", 0.6),
        Cell::healthy("slow", "pool", 0.7),
        Cell::healthy("slowing", "pool", 0.7),
        Cell { bystander: Some(("quick", 200.0)), ..Cell::healthy("pool", "pool", 10.0).with("bystander") },
    ]);
    cells
}
