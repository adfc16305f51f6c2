//! The hosts among which a reqwest client spreads its requests.

use std::sync::Arc;

use parking_lot::Mutex;
use reqwest::Url;
use tower_sentinel_core::{
    Entry,
    outlier::{Endpoint, Endpoints},
};

/// A list of base URLs that serve the same API, for [`ReqwestGuard::base_urls`](crate::ReqwestGuard::base_urls). Those
/// that fail are ejected. Clones share the list.
///
/// ```
/// use tower_sentinel_core::{Sentinel, outlier::Endpoints};
/// use tower_sentinel_layer::BaseUrls;
///
/// let search = Sentinel::new().resource("search");
/// let urls = BaseUrls::new(Endpoints::new(&search), ["http://10.0.0.1:9200", "http://10.0.0.2:9200"])?;
/// urls.set(["http://10.0.0.2:9200", "http://10.0.0.3:9200"])?;
/// assert_eq!(search.endpoints()[0].name, "http://10.0.0.2:9200");
/// # Ok::<(), tower_sentinel_layer::InvalidBaseUrl>(())
/// ```
#[derive(Clone, Debug)]
pub struct BaseUrls {
    pool: Endpoints,
    /// Each is named by its URL, with no slash at the end.
    listed: Arc<Mutex<Vec<Endpoint>>>,
}

/// Why a list of base URLs was refused. It gives a URL's position, from 1, since the text may hold a password.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct InvalidBaseUrl(String);

impl BaseUrls {
    /// Adds `urls` to `pool`, which should have no other endpoints.
    pub fn new(pool: Endpoints, urls: impl IntoIterator<Item: AsRef<str>>) -> Result<Self, InvalidBaseUrl> {
        let this = Self { pool, listed: Arc::default() };
        this.set(urls).map(|()| this)
    }

    /// Replaces the list. A URL that stays in it keeps its state. If any is invalid, or there is none, the old list stays.
    pub fn set(&self, urls: impl IntoIterator<Item: AsRef<str>>) -> Result<(), InvalidBaseUrl> {
        let parse = |(url, number): (_, usize)| {
            base(AsRef::as_ref(&url)).map_err(|fault| InvalidBaseUrl(format!("base URL {number} {fault}")))
        };
        let names: Vec<_> = urls.into_iter().zip(1..).map(parse).collect::<Result<_, _>>()?;
        if names.is_empty() {
            return Err(InvalidBaseUrl("there must be at least one base URL".into()));
        }
        *self.listed.lock() = names.iter().map(|name| self.pool.add(name)).collect();
        Ok(())
    }

    /// Chooses the host for `entry`, and puts the path and query of `url` below its base.
    pub(crate) fn choose(&self, entry: &mut Entry, url: &Url) -> Result<Url, InvalidBaseUrl> {
        let base = self.pool.choose(entry).expect("the list is never empty");
        let path = url.path().strip_prefix('/').unwrap_or(url.path());
        let mut chosen = Url::parse(&format!("{base}/{path}"))
            .map_err(|error| InvalidBaseUrl(format!("the endpoint {base:?} is not a base URL: {error}")))?;
        chosen.set_query(url.query());
        Ok(chosen)
    }
}

fn base(text: &str) -> Result<String, String> {
    match Url::parse(text) {
        Ok(url) if !matches!(url.scheme(), "http" | "https") => Err("does not start with http:// or https://".into()),
        Ok(url) if !url.username().is_empty() || url.password().is_some() => {
            Err("has a user name or password: send those in a header".into())
        }
        Ok(url) if url.query().is_some() || url.fragment().is_some() => Err("has a query or a fragment".into()),
        Ok(url) => Ok(url.as_str().trim_end_matches('/').to_owned()),
        Err(error) => Err(format!("is not like http://host:port: {error}")),
    }
}
