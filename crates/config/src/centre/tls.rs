//! Certificates for a config centre.

use std::fmt;

use reqwest::{Certificate, ClientBuilder, Identity};
use tower_sentinel_core::rules::RuleError;

use crate::http::failed;

/// The certificates for a config centre. Without these, an `https` address is checked against the system's.
///
/// ```no_run
/// use std::fs::read;
/// use tower_sentinel_config::Tls;
///
/// let tls = Tls::new().trust(read("ca.pem")?)?.identity(read("client.pem")?, read("client.key")?)?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Default)]
pub struct Tls {
    authorities: Vec<Certificate>,
    identity: Option<Identity>,
}

impl Tls {
    /// Trusts the system's certificates, and presents none.
    pub fn new() -> Self {
        Self::default()
    }

    /// Trusts the authorities in `pem`, in place of the system's.
    pub fn trust(mut self, pem: impl AsRef<[u8]>) -> Result<Self, RuleError> {
        let authorities = Certificate::from_pem_bundle(pem.as_ref()).map_err(failed)?;
        if authorities.is_empty() {
            return Err(RuleError::new("the authority to trust is not a certificate in PEM"));
        }
        self.authorities.extend(authorities);
        Ok(self)
    }

    /// Presents a client certificate. The certificate chain and its private key are in PEM.
    pub fn identity(mut self, certificate: impl AsRef<[u8]>, key: impl AsRef<[u8]>) -> Result<Self, RuleError> {
        let pem = [certificate.as_ref(), key.as_ref()].join(&b'\n');
        self.identity = Some(Identity::from_pem(&pem).map_err(failed)?);
        Ok(self)
    }

    pub(super) fn apply(&self, mut client: ClientBuilder) -> ClientBuilder {
        if !self.authorities.is_empty() {
            client = client.tls_certs_only(self.authorities.clone());
        }
        self.identity.clone().into_iter().fold(client, ClientBuilder::identity)
    }
}

impl fmt::Debug for Tls {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tls").field("authorities", &self.authorities.len()).finish_non_exhaustive()
    }
}
