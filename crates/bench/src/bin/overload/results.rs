//! The runs so far, and the tables of their medians.

use std::{
    fmt,
    fs::File,
    io::{BufReader, Write},
    path::PathBuf,
};

use serde::{Deserialize, Serialize};

use crate::{
    Error,
    cells::{Cell, Table},
    load::Call,
    protection::Protection,
};

#[derive(Serialize, Deserialize)]
pub(crate) struct Run {
    cell: String,
    protection: String,
    /// What the capacity was measured on: a route and a number of workers.
    yardstick: (String, usize),
    capacity: f64,
    figures: Figures,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Figures {
    /// Successes, in percent of the capacity.
    pub(crate) goodput: f64,
    /// Of the successes, in milliseconds.
    pub(crate) p99: Option<f64>,
    /// The goodput of the worst second, from the first on.
    worst_second: f64,
    /// The percentage of the bystander's requests that were served, from the first on.
    pub(crate) bystander: f64,
    /// In percent of the requests.
    refused: f64,
    unanswered: f64,
}

impl Run {
    pub(crate) fn of(cell: &Cell, protection: Protection, capacity: f64, calls: &[Call]) -> Self {
        // A bystander on the same route uses the same capacity.
        let is_shared = cell.bystander.is_some_and(|bystander| bystander.route == cell.route);
        let loading = || calls.iter().filter(|call| is_shared || !call.is_bystander);
        let counted = || loading().filter(|call| call.sent >= cell.counted_from);
        let served_in = |second: u32| {
            loading().filter(|call| call.status == Some(200) && call.sent.floor() == f64::from(second)).count()
        };
        let bystanders = || calls.iter().filter(|call| call.is_bystander);
        let mut latencies: Vec<_> =
            counted().filter(|call| call.status == Some(200)).map(|call| call.latency).collect();
        latencies.sort();
        let percent = |count: usize| 100.0 * count as f64 / counted().count() as f64;
        let unanswered = counted().filter(|call| call.status.is_none()).count();
        let figures = Figures {
            goodput: 100.0 * latencies.len() as f64 / (Cell::SECONDS - cell.counted_from) / capacity,
            p99: latencies.get(latencies.len() * 99 / 100).map(|latency| 1000.0 * latency.as_secs_f64()),
            worst_second: 100.0 * (0..Cell::SECONDS as u32).map(served_in).min().unwrap_or(0) as f64 / capacity,
            bystander: 100.0 * bystanders().filter(|call| call.status == Some(200)).count() as f64
                / bystanders().count().max(1) as f64,
            refused: percent(counted().count() - latencies.len() - unanswered),
            unanswered: percent(unanswered),
        };
        let yardstick = (cell.yardstick.into(), cell.workers);
        Self { cell: cell.name.clone(), protection: protection.name().into(), yardstick, capacity, figures }
    }
}

impl fmt::Display for Run {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { cell, protection, capacity, figures, .. } = self;
        let Figures { worst_second, bystander, refused, unanswered, .. } = figures;
        write!(
            f,
            "{cell}/{protection} ({capacity:.0}/s): {figures}; worst second {worst_second:.0}%, bystander {bystander:.1}%, {refused:.2}% refused, {unanswered:.2}% unanswered"
        )
    }
}

impl fmt::Display for Figures {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.1}%", self.goodput)?;
        self.p99.map_or(Ok(()), |p99| write!(f, ", {p99:.0} ms"))
    }
}

pub(crate) struct Results {
    runs: Vec<Run>,
    /// One run on each line, as JSON.
    file: Option<File>,
}

impl Results {
    pub(crate) fn open(path: Option<PathBuf>) -> Result<Self, Error> {
        let file = path.map(|path| File::options().read(true).append(true).create(true).open(path)).transpose()?;
        let runs = file.iter().flat_map(|file| serde_json::Deserializer::from_reader(BufReader::new(file)).into_iter());
        Ok(Self { runs: runs.collect::<Result<_, _>>()?, file })
    }

    pub(crate) fn add(&mut self, run: Run) -> Result<(), Error> {
        if let Some(file) = &mut self.file {
            writeln!(file, "{}", serde_json::to_string(&run)?)?;
        }
        self.runs.push(run);
        Ok(())
    }

    pub(crate) fn capacity(&self, cell: &Cell) -> Option<f64> {
        let measured = |run: &&Run| run.yardstick.0 == cell.yardstick && run.yardstick.1 == cell.workers;
        self.runs.iter().find(measured).map(|run| run.capacity)
    }

    pub(crate) fn count(&self, cell: &Cell, protection: Protection) -> usize {
        self.of(cell, protection).count()
    }

    /// The median of each figure. A run with no success counts as the slowest.
    pub(crate) fn median(&self, cell: &Cell, protection: Protection) -> Option<Figures> {
        let median = |figure: fn(&Figures) -> f64| {
            let mut values: Vec<_> = self.of(cell, protection).map(|run| figure(&run.figures)).collect();
            values.sort_by(f64::total_cmp);
            let upper = values.get(values.len() / 2)?;
            Some(upper.midpoint(values[(values.len() - 1) / 2]))
        };
        Some(Figures {
            goodput: median(|figures| figures.goodput)?,
            p99: median(|figures| figures.p99.unwrap_or(f64::INFINITY)).filter(|p99| p99.is_finite()),
            worst_second: median(|figures| figures.worst_second)?,
            bystander: median(|figures| figures.bystander)?,
            refused: median(|figures| figures.refused)?,
            unanswered: median(|figures| figures.unanswered)?,
        })
    }

    /// In Markdown.
    pub(crate) fn tables(&self, cells: &[Cell]) -> String {
        let cells_of = |table| cells.iter().filter(move |cell| cell.table == table);
        let ours =
            |table| cells_of(table).filter_map(|cell| Some((&cell.name, self.median(cell, Protection::Sentinel)?)));
        let peers = Protection::ALL.map(|protection| {
            let figures = cells_of(Table::Peers).map(|cell| self.median(cell, protection));
            let figures = figures.map(|figures| figures.map(|figures| figures.to_string()).unwrap_or_default());
            [protection.title().to_owned()].into_iter().chain(figures).collect()
        });
        let beside_tower = |table, last: fn(&Figures) -> f64| {
            cells_of(table).filter_map(move |cell| {
                let columns = |figures: Figures| [figures.to_string(), format!("{:.0}%", last(&figures))];
                let tower = self.median(cell, Protection::Tower).map(columns).unwrap_or_default();
                Some(
                    [&[format!("`{}`", cell.name)][..], &columns(self.median(cell, Protection::Sentinel)?), &tower]
                        .concat(),
                )
            })
        };
        let healthy = ours(Table::Healthy).map(|(name, Figures { refused, unanswered, .. })| {
            vec![format!("`{name}`"), format!("{refused:.2}%"), format!("{unanswered:.2}%")]
        });
        let names: Vec<_> = ["Protection"].into_iter().chain(cells_of(Table::Peers).map(|cell| &*cell.name)).collect();
        [
            markdown(&names, peers),
            markdown(
                &["Cell", "Goodput, p99", "Worst second", "Tuned by hand", "Worst second"],
                beside_tower(Table::Overload, |figures| figures.worst_second),
            ),
            markdown(
                &["Cell", "Goodput, p99", "Bystander served", "Tuned by hand", "Bystander served"],
                beside_tower(Table::Fairness, |figures| figures.bystander),
            ),
            markdown(&["Cell", "Refused", "Unanswered"], healthy),
        ]
        .join("\n")
    }

    fn of(&self, cell: &Cell, protection: Protection) -> impl Iterator<Item = &Run> {
        self.runs.iter().filter(move |run| run.cell == cell.name && run.protection == protection.name())
    }
}

pub(crate) fn markdown(head: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let rows: String = rows.into_iter().map(|row| format!("| {} |\n", row.join(" | "))).collect();
    format!("| {} |\n|{}\n{rows}", head.join(" | "), "---|".repeat(head.len()))
}
