//! The scenarios. Loads are multiples of the capacity that is measured for the workload.

use crate::protection::Protection;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Table {
    /// Overload, beside the peers.
    Peers,
    Overload,
    /// Overload, with a bystander that should be served.
    Fairness,
    /// Traffic that should be served in full.
    Healthy,
}

/// Who sends a stream of requests.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Caller {
    Anonymous,
    Named(&'static str),
    /// A new name for each request.
    Changing,
}

#[derive(Clone, Copy)]
pub(crate) struct Bystander {
    pub(crate) route: &'static str,
    pub(crate) caller: Caller,
    pub(crate) load: f64,
}

#[derive(Clone)]
pub(crate) struct Cell {
    pub(crate) name: String,
    pub(crate) table: Table,
    /// The route that is loaded.
    pub(crate) route: &'static str,
    pub(crate) caller: Caller,
    /// The route whose capacity the load is a multiple of.
    pub(crate) yardstick: &'static str,
    pub(crate) load: f64,
    /// The load before the run, and the seconds for which it lasts. Those requests are not counted.
    pub(crate) before: Option<(f64, f64)>,
    /// The number of requests that arrive together.
    pub(crate) burst: u32,
    pub(crate) bystander: Option<Bystander>,
    /// Requests are counted if they are sent from this second on.
    pub(crate) counted_from: f64,
    pub(crate) workers: usize,
    pub(crate) transport: Transport,
    /// Whether connections are accepted by a task on a worker, and not by the main thread.
    pub(crate) is_spawned: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Transport {
    KeepAlive,
    /// A new connection for each request.
    Connections,
    Http2,
}

impl Cell {
    pub(crate) const SECONDS: f64 = 6.0;

    fn overload(route: &'static str, load: f64) -> Self {
        Self {
            name: format!("{route}-{load}x"),
            table: Table::Overload,
            route,
            caller: Caller::Anonymous,
            yardstick: route,
            load,
            before: None,
            burst: 1,
            bystander: None,
            counted_from: 2.0,
            workers: 1,
            transport: Transport::KeepAlive,
            is_spawned: false,
        }
    }

    fn healthy(route: &'static str, yardstick: &'static str, load: f64) -> Self {
        Self { table: Table::Healthy, yardstick, counted_from: 0.0, ..Self::overload(route, load) }
    }

    fn with(self, variant: &str) -> Self {
        Self { name: format!("{}-{variant}", self.name), ..self }
    }

    fn beside(self, variant: &str, route: &'static str, caller: Caller, load: f64) -> Self {
        Self { table: Table::Fairness, bystander: Some(Bystander { route, caller, load }), ..self.with(variant) }
    }

    pub(crate) fn protections(&self) -> &'static [Protection] {
        match self.table {
            Table::Peers => &Protection::ALL,
            Table::Overload | Table::Fairness => &[Protection::Tower, Protection::Sentinel],
            Table::Healthy => &[Protection::Sentinel],
        }
    }

    /// The concurrency limit that someone who knows the handler would choose, and the clients that measure its
    /// capacity.
    pub(crate) fn tuning(&self) -> (usize, usize) {
        match self.yardstick {
            "hash" | "slow-hash" => (2, 2),
            "database" => (13, 12),
            _ => (20, 64),
        }
    }
}

pub(crate) fn all() -> Vec<Cell> {
    let floods = |route| [3.0, 10.0].map(|load| Cell::overload(route, load));
    let basic = || ["cpu", "pool"].into_iter().flat_map(floods);
    let mut cells: Vec<_> = basic().map(|cell| Cell { table: Table::Peers, ..cell }).collect();
    cells.extend(basic().map(|cell| Cell { workers: 2, ..cell.with("two-workers") }));
    cells.extend(basic().map(|cell| Cell { transport: Transport::Http2, ..cell.with("http2") }));
    cells.extend(floods("await-then-cpu"));
    for cold in ["hash", "slow-hash", "database"].map(|route| Cell::overload(route, 10.0)) {
        cells.extend([cold.clone(), Cell { before: Some((0.5, 3.0)), ..cold.with("warm") }]);
    }
    let connections = Cell { transport: Transport::Connections, ..Cell::overload("brief", 1.5).with("connections") };
    cells.extend([connections.clone(), Cell { is_spawned: true, ..connections.with("spawned") }]);
    for route in ["cpu", "pool"] {
        let quiet = |name, caller| {
            Cell { caller, ..Cell::overload(route, 5.0) }.beside(name, route, Caller::Named("quiet"), 0.15)
        };
        cells.extend([quiet("quiet-caller", Caller::Named("heavy")), quiet("new-names", Caller::Changing)]);
    }
    cells.extend([
        Cell::overload("cpu", 3.0).beside("light-route", "light", Caller::Anonymous, 0.5),
        Cell::overload("cpu", 3.0).beside("waiting-route", "quick", Caller::Anonymous, 0.5),
        Cell::overload("pool", 10.0).beside("waiting-route", "quick", Caller::Anonymous, 0.5),
        Cell::overload("miss", 3.0).beside("cache-hits", "hit", Caller::Anonymous, 27.0),
    ]);
    for route in ["cpu", "pool"] {
        cells.extend([
            Cell::healthy(route, route, 0.7),
            Cell { burst: 30, ..Cell::healthy(route, route, 0.5).with("bursts") },
            Cell { before: Some((10.0, 3.0)), counted_from: 1.0, ..Cell::healthy(route, route, 0.7).with("after-10x") },
        ]);
    }
    cells.extend([
        Cell::healthy("hash", "hash", 0.7),
        Cell::healthy("database", "database", 0.7),
        Cell::healthy("mixed-pool", "pool", 0.7),
        Cell::healthy("stalling-cpu", "cpu", 0.6),
        Cell::healthy("slow", "pool", 0.7),
        Cell { burst: 300, ..Cell::healthy("slow", "pool", 0.7).with("bursts") },
        Cell::healthy("slowing", "pool", 0.7),
    ]);
    cells
}
