//! Finding out who is calling.

use std::{fmt, net::IpAddr, sync::Arc};

use http::{HeaderName, request::Parts};
use tower_sentinel_core::Origin;

/// Where a Layer finds the caller's name, which `limitApp` and authority rules match.
///
/// ```
/// use tower_sentinel_layer::OriginSource;
///
/// #[derive(Clone)]
/// struct User {
///     name: String,
/// }
///
/// let source = OriginSource::extension(|user: &User| user.name.clone()).or(OriginSource::client_ip());
/// ```
#[derive(Clone, Default)]
pub struct OriginSource(Vec<Source>);

#[derive(Clone)]
enum Source {
    Header(HeaderName),
    ClientIp,
    Function(Arc<Find>),
}

type Find = dyn Fn(&Parts) -> Option<Origin> + Send + Sync;

/// The request names two different callers, and the application might believe either.
pub(crate) struct Ambiguous;

impl OriginSource {
    /// The value of a header. Any caller can write one, so use it behind something that checks or sets it.
    ///
    /// A request that repeats the header with different values is answered with 400.
    ///
    /// # Panics
    ///
    /// If `name` cannot be a header's name.
    #[track_caller]
    pub fn header(name: impl AsRef<str>) -> Self {
        let name = name.as_ref();
        let Ok(name) = name.parse() else { panic!("{name:?} is not a valid header name") };
        Self(vec![Source::Header(name)])
    }

    /// The client's address: the peer's, or the one that the Layer's [`TrustedProxies`](crate::TrustedProxies) forward.
    pub fn client_ip() -> Self {
        Self(vec![Source::ClientIp])
    }

    /// A name taken from a request extension, such as the user that an authentication layer found.
    pub fn extension<T, O>(name: impl Fn(&T) -> O + Send + Sync + 'static) -> Self
    where
        T: Send + Sync + 'static,
        O: Into<Origin>,
    {
        Self::from_fn(move |head| head.extensions.get().map(&name))
    }

    /// Whatever `find` makes of the request's head.
    pub fn from_fn<O: Into<Origin>>(find: impl Fn(&Parts) -> Option<O> + Send + Sync + 'static) -> Self {
        Self(vec![Source::Function(Arc::new(move |head| find(head).map(Into::into)))])
    }

    /// Tries `next` where this finds nothing.
    #[must_use]
    pub fn or(mut self, next: impl Into<Self>) -> Self {
        self.0.extend(next.into().0);
        self
    }

    /// The names of the headers that it reads.
    pub(crate) fn headers(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter_map(|source| if let Source::Header(name) = source { Some(name.as_str()) } else { None })
    }

    #[inline]
    pub(crate) fn is_set(&self) -> bool {
        !self.0.is_empty()
    }

    #[inline]
    pub(crate) fn find(&self, head: &Parts, client: impl Fn() -> Option<IpAddr>) -> Result<Option<Origin>, Ambiguous> {
        for source in &self.0 {
            let origin = match source {
                Source::Header(name) => {
                    let mut lines = head.headers.get_all(name).iter();
                    let first = lines.next();
                    if lines.any(|line| Some(line) != first) {
                        return Err(Ambiguous);
                    }
                    first.map(|line| Origin::from(&*String::from_utf8_lossy(line.as_bytes())))
                }
                Source::ClientIp => match client() {
                    // It is never empty, and so can be built in place.
                    Some(address) => return Ok(Some(address.into())),
                    None => None,
                },
                Source::Function(find) => find(head),
            };
            if origin.as_ref().is_some_and(|origin| !origin.is_empty()) {
                return Ok(origin);
            }
        }
        Ok(None)
    }
}

impl<F, O> From<F> for OriginSource
where
    F: Fn(&Parts) -> Option<O> + Send + Sync + 'static,
    O: Into<Origin>,
{
    fn from(find: F) -> Self {
        Self::from_fn(find)
    }
}

impl fmt::Debug for OriginSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sources = self.0.iter().map(|source| match source {
            Source::Header(name) => name.as_str(),
            Source::ClientIp => "client address",
            Source::Function(_) => "function",
        });
        f.debug_list().entries(sources).finish()
    }
}
