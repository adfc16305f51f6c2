//! Reads a URL into the servers that it names. The `redis` crate reads each one's address and credentials.

use redis::{ConnectionAddr, ConnectionInfo, IntoConnectionInfo, io::tcp::TcpSettings};

use crate::Error;

#[derive(Clone)]
pub(crate) struct Address {
    /// One server, the seeds of a Cluster, or the Sentinels. Each has the data servers' credentials and database.
    pub(crate) nodes: Vec<ConnectionInfo>,
    pub(crate) topology: Topology,
}

#[derive(Clone)]
pub(crate) enum Topology {
    Standalone,
    Cluster,
    Sentinel { master: String, username: Option<String>, password: Option<String> },
}

pub(crate) fn tcp_settings() -> TcpSettings {
    TcpSettings::default().set_nodelay(true)
}

fn invalid(cause: impl Into<String>) -> Error {
    Error::Url(cause.into())
}

fn node(url: &str) -> Result<ConnectionInfo, Error> {
    let info = url.into_connection_info().map_err(|error| invalid(error.to_string()))?;
    if matches!(info.addr(), ConnectionAddr::TcpTls { insecure: true, .. }) {
        return Err(invalid("#insecure is not supported; give the server's root certificate instead"));
    }
    // Naming the library would cost each connection a round trip.
    let settings = info.redis_settings().clone().set_skip_set_lib_name();
    Ok(info.set_redis_settings(settings).set_tcp_settings(tcp_settings()))
}

impl Address {
    pub(crate) fn parse(url: &str) -> Result<Self, Error> {
        const SCHEMES: &str = "it must start with redis://, rediss://, redis+sentinel://, redis+cluster:// or unix://";
        let (scheme, rest) = url.split_once("://").ok_or_else(|| invalid(SCHEMES))?;
        let (scheme, sentinel) = match scheme.split_once('+') {
            Some((scheme @ ("redis" | "rediss"), kind @ ("sentinel" | "cluster"))) => (scheme, kind == "sentinel"),
            _ if ["redis", "rediss", "valkey", "valkeys", "unix", "redis+unix"].contains(&scheme) => {
                return Ok(Self { nodes: vec![node(url)?], topology: Topology::Standalone });
            }
            _ => return Err(invalid(SCHEMES)),
        };

        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (authority, path) = rest.split_once('/').unwrap_or((rest, ""));
        let (user, hosts) = authority.split_at(authority.rfind('@').map_or(0, |at| at + 1));
        let (topology, database) = if sentinel {
            let (master, database) = path.split_once('/').unwrap_or((path, ""));
            (sentinel_topology(master, query)?, database)
        } else if ["", "0"].contains(&path) && query.is_empty() {
            (Topology::Cluster, "")
        } else {
            return Err(invalid("a Cluster URL has no database or parameters"));
        };
        let nodes = hosts.split(',').map(|host| {
            let has_port = !host.ends_with(']') && host.contains(':');
            let port = if sentinel && !has_port { ":26379" } else { "" };
            node(&format!("{scheme}://{user}{host}{port}/{database}"))
        });
        Ok(Self { nodes: nodes.collect::<Result<_, _>>()?, topology })
    }

    pub(crate) fn is_tls(&self) -> bool {
        matches!(self.nodes[0].addr(), ConnectionAddr::TcpTls { .. })
    }
}

fn sentinel_topology(master: &str, query: &str) -> Result<Topology, Error> {
    if master.is_empty() {
        return Err(invalid("a Sentinel URL needs the master's name, as in redis+sentinel://a,b,c/mymaster"));
    }
    let (mut username, mut password) = (None, None);
    for (name, value) in form_urlencoded::parse(query.as_bytes()) {
        match &*name {
            "sentinel_username" => username = Some(value.into_owned()),
            "sentinel_password" => password = Some(value.into_owned()),
            _ => return Err(invalid("a Sentinel URL's parameters are sentinel_username and sentinel_password")),
        }
    }
    Ok(Topology::Sentinel { master: master.into(), username, password })
}
