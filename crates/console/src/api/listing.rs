//! Searching and paging, which every list shares.

use std::borrow::Cow;

use axum::Json;
use serde::{Deserialize, Deserializer, Serialize};
use tower_sentinel_core::{Resource, Sentinel};
use tower_sentinel_fleet::{ResourceSummary, View};

const MAX_LIMIT: usize = 10_000;

#[derive(Deserialize)]
#[serde(default)]
pub(super) struct Listing {
    #[serde(deserialize_with = "lowercase")]
    search: String,
    /// Only the rows of the resource with exactly this name.
    pub(super) resource: Option<String>,
    offset: usize,
    limit: usize,
}

impl Default for Listing {
    fn default() -> Self {
        Self { search: String::new(), resource: None, offset: 0, limit: 100 }
    }
}

fn lowercase<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    String::deserialize(deserializer).map(|text| text.trim().to_lowercase())
}

#[derive(Serialize)]
pub(super) struct Page<T> {
    /// The rows that match, on this page or not.
    total: usize,
    rows: Vec<T>,
}

impl Listing {
    /// Whether any of `texts` holds what is searched for, in any case.
    pub(super) fn matches(&self, texts: &[&str]) -> bool {
        self.search.is_empty() || texts.iter().any(|text| text.to_lowercase().contains(&self.search))
    }

    /// Whether rows of the resource `name` are asked for.
    pub(super) fn covers(&self, name: Option<&str>) -> bool {
        self.resource.is_none() || self.resource.as_deref() == name
    }

    /// The resources that are asked about, by name.
    pub(super) fn resources(&self, sentinel: &Sentinel) -> Vec<Resource> {
        match &self.resource {
            Some(name) => sentinel.find_resource(name).into_iter().collect(),
            None => sentinel.resources(),
        }
    }

    /// The same, of this process or else of the `fleet`.
    pub(super) fn summaries<'a>(&self, sentinel: &Sentinel, fleet: Option<&'a View>) -> Vec<Cow<'a, ResourceSummary>> {
        match fleet {
            Some(view) => self.of_fleet(view).map(Cow::Borrowed).collect(),
            None => self
                .resources(sentinel)
                .iter()
                .map(|one| Cow::Owned(ResourceSummary::of(one, &one.snapshot())))
                .collect(),
        }
    }

    pub(super) fn of_fleet<'a>(&self, view: &'a View) -> impl Iterator<Item = &'a ResourceSummary> {
        view.sum.resources.iter().filter(|row| self.covers(Some(&row.name)))
    }

    /// The page of `rows` that is asked for, each made ready by `show`.
    pub(super) fn page<R, T>(&self, rows: Vec<R>, show: impl FnMut(R) -> T) -> Json<Page<T>> {
        let total = rows.len();
        Json(Page {
            total,
            rows: rows.into_iter().skip(self.offset).take(self.limit.min(MAX_LIMIT)).map(show).collect(),
        })
    }

    /// The same, in the order of `rank`. There may be millions of `rows`, so only the leaders are kept along the way.
    pub(super) fn ranked<T, K: Ord>(&self, rows: impl Iterator<Item = T>, rank: impl Fn(&T) -> K) -> Json<Page<T>> {
        let (mut total, mut leaders) = (0, Vec::new());
        let trim = |leaders: &mut Vec<T>| {
            leaders.sort_by_key(&rank);
            leaders.truncate(MAX_LIMIT);
        };
        for row in rows {
            total += 1;
            leaders.push(row);
            if leaders.len() == 2 * MAX_LIMIT {
                trim(&mut leaders);
            }
        }
        trim(&mut leaders);
        let Json(page) = self.page(leaders, |row| row);
        Json(Page { total, ..page })
    }
}
