//! Why a console does not start.

use std::{io, net::SocketAddr};

use crate::guard::MIN_TOKEN_LENGTH;

/// A [`Console`](crate::Console) was set up unsafely, or could not listen.
#[derive(thiserror::Error)]
#[non_exhaustive]
pub enum ConsoleError {
    /// Other machines could reach the address, and there is no token.
    #[error("the console needs a token to listen on {0}, which is not a loopback address")]
    Exposed(SocketAddr),
    /// A router was asked for, and nothing says who may use it.
    #[error(
        "a console inside an application needs `token(..)`, or `authenticated_by_app()` if the application guards it"
    )]
    Unauthenticated,
    /// The token could be guessed, or cannot be sent in a header.
    #[error("the console's token must be {MIN_TOKEN_LENGTH} or more ASCII letters, digits or punctuation marks")]
    BadToken,
    /// An allowed host could never match a request.
    #[error("{0:?} is not a host: give a name or an address, without a scheme, port, path or wildcard")]
    BadHost(String),
    /// The address could not be resolved or bound.
    #[error("the console cannot listen: {0}")]
    Listen(io::Error),
}

// `main` and `unwrap` print errors with `Debug`, and a person has to read that.
impl std::fmt::Debug for ConsoleError {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "ConsoleError({self})")
    }
}
