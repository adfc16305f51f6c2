//! Whole deployments, at some distance from their clients.

use std::time::Duration;

use crate::{
    proxy::Proxy,
    server::{Server, eventually, free_port},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Topology {
    Standalone,
    /// A master, its standby, and one Sentinel.
    Sentinel,
    /// Three masters, each with a standby.
    Cluster,
}

pub(crate) struct Deployment {
    pub(crate) url: String,
    pub(crate) masters: Vec<Server>,
    pub(crate) standbys: Vec<Server>,
    sentinel: Option<Server>,
    proxies: Vec<Proxy>,
}

impl Deployment {
    /// Each server names its proxy as its own address, so clients never go around that.
    pub(crate) fn start(topology: Topology, round_trip: Duration, has_own_clock: bool) -> Self {
        let count = [1, 2, 6][topology as usize];
        let ports = Vec::from_iter((0..count).map(|_| free_port()));
        let proxies = Vec::from_iter(ports.iter().map(|port| Proxy::to(*port, round_trip)));
        let start = |(port, proxy): (&u16, &Proxy)| {
            let role = match topology {
                Topology::Cluster => format!("cluster-enabled yes\ncluster-announce-port {}", proxy.port),
                _ => format!("replica-announce-port {}", proxy.port),
            };
            Server::on(*port, &format!("repl-diskless-sync-delay 0\n{role}"), has_own_clock)
        };
        let mut masters = Vec::from_iter(ports.iter().zip(&proxies).map(start));
        if topology == Topology::Cluster {
            Server::form_cluster(&masters);
        }
        let (standbys, first) = (masters.split_off(count - count / 2), proxies[0].port);
        for (master, standby) in masters.iter().zip(&standbys) {
            standby.command::<()>(&match topology {
                Topology::Cluster => format!("CLUSTER REPLICATE {}", master.command::<String>("CLUSTER MYID")),
                _ => format!("REPLICAOF 127.0.0.1 {first}"),
            });
        }
        let is_synced =
            |standby: &Server| standby.command::<String>("INFO replication").contains("master_link_status:up");
        eventually("the standbys have synced", || standbys.iter().all(is_synced));
        let sentinel = (topology == Topology::Sentinel)
            .then(|| Server::with(&format!("sentinel monitor main 127.0.0.1 {first} 1")));
        let url = match &sentinel {
            Some(sentinel) => format!("redis+sentinel://127.0.0.1:{}/main", sentinel.port),
            None if topology == Topology::Cluster => format!("redis+cluster://127.0.0.1:{first}"),
            None => format!("redis://127.0.0.1:{first}"),
        };
        Self { url, masters, standbys, sentinel, proxies }
    }

    pub(crate) fn reset_connections(&self) {
        self.proxies.iter().for_each(Proxy::reset);
    }

    /// Has the standbys take over, as an operator would.
    pub(crate) fn fail_over(&mut self) {
        for standby in &self.standbys {
            let is_master = || standby.command::<String>("INFO replication").contains("role:master");
            match &self.sentinel {
                Some(sentinel) => eventually("Sentinel knows the standby", || {
                    sentinel.try_command::<()>("SENTINEL FAILOVER main").is_ok()
                }),
                None => standby.command("CLUSTER FAILOVER"),
            }
            eventually("the standby has taken over", is_master);
        }
        std::mem::swap(&mut self.masters, &mut self.standbys);
    }
}
