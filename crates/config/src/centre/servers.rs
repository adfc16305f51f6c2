//! The members of a config centre, and moving on from one that fails.

use std::sync::{
    Arc, OnceLock,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use reqwest::{Client, ClientBuilder, Url};
use tower_sentinel_core::rules::RuleError;

use super::{TIMEOUT, Tls};
use crate::http::{self, failed};

#[derive(Clone, Debug)]
pub(super) struct Servers {
    urls: Vec<Url>,
    /// The one that last answered.
    current: Arc<AtomicUsize>,
    tls: Tls,
    client: Arc<OnceLock<Result<Client, RuleError>>>,
}

impl Servers {
    /// `addresses` is a list with commas, of URLs or of `host[:port]`.
    pub(super) fn new(addresses: &str, default_port: u16) -> Result<Self, RuleError> {
        let urls = addresses.split(',').map(str::trim).map(|address| {
            let has_port = address.rsplit_once(':').is_some_and(|(_, port)| !port.ends_with(']'));
            let url = match (address.contains("://"), has_port) {
                (true, _) => http::parse_url(address),
                (false, true) => http::parse_url(&format!("http://{address}")),
                (false, false) => http::parse_url(&format!("http://{address}:{default_port}")),
            }?;
            if !url.username().is_empty() || url.password().is_some() || url.query().is_some() {
                return Err(RuleError::new("a config centre's address takes no credentials and no query"));
            }
            Ok(url)
        });
        let urls = urls.collect::<Result<_, _>>()?;
        Ok(Self { urls, current: Arc::default(), tls: Tls::new(), client: Arc::default() })
    }

    /// One who gives certificates does not mean a password to travel in clear, so every address becomes `https`.
    pub(super) fn with_tls(mut self, tls: Tls) -> Self {
        self.urls.iter_mut().for_each(|url| url.set_scheme("https").expect("both schemes are HTTP's"));
        Self { tls, client: Arc::default(), ..self }
    }

    pub(super) fn client_builder(&self) -> ClientBuilder {
        self.tls.apply(http::client().no_proxy().connect_timeout(TIMEOUT))
    }

    pub(super) fn client(&self) -> Result<Client, RuleError> {
        self.client.get_or_init(|| self.client_builder().build().map_err(failed)).clone()
    }

    /// The server for a write. One that fails may still have been applied, so it is not sent to a second server.
    pub(super) fn current(&self) -> Url {
        self.urls[self.current.load(Relaxed)].clone()
    }

    /// Tries `read` on each server until one answers.
    pub(super) async fn any<T, F>(&self, read: impl Fn(Url) -> F) -> Result<T, RuleError>
    where
        F: Future<Output = Result<T, RuleError>>,
    {
        let (first, mut failures) = (self.current.load(Relaxed), Vec::new());
        for index in (first..self.urls.len()).chain(0..first) {
            let url = &self.urls[index];
            match read(url.clone()).await {
                Ok(answer) => {
                    self.current.store(index, Relaxed);
                    return Ok(answer);
                }
                Err(error) => failures.push(format!("{}: {error}", url.origin().ascii_serialization())),
            }
        }
        Err(RuleError::new(failures.join("; ")))
    }
}

/// `path` under the server's own, with each segment escaped.
pub(super) fn endpoint(mut server: Url, path: &str) -> Url {
    server.path_segments_mut().expect("an HTTP URL has a path").pop_if_empty().extend(path.split('/'));
    server
}
