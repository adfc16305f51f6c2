//! Tells the dashboard that the service is up, and where to call it.

use std::{
    error::Error,
    net::{IpAddr, Ipv4Addr, SocketAddr, SocketAddrV4},
    sync::Arc,
    time::{Duration, SystemTime},
};

use reqwest::{Client, Url, redirect};
use serde::Deserialize;
use tokio::{
    net::{UdpSocket, lookup_host},
    time::{sleep, timeout},
};

use crate::{VERSION, port::Peers};

/// The dashboard gives up on a machine after a minute of silence.
const INTERVAL: Duration = Duration::from_secs(10);
const TIMEOUT: Duration = Duration::from_secs(8);

type Failure = Box<dyn Error + Send + Sync>;

pub(crate) struct Heartbeat {
    pub(crate) url: Url,
    pub(crate) app: String,
    pub(crate) is_gateway: bool,
    pub(crate) listening: SocketAddr,
    pub(crate) advertised: Option<SocketAddrV4>,
    pub(crate) peers: Arc<Peers>,
}

#[derive(Deserialize)]
struct Answer {
    code: i32,
    msg: Option<String>,
}

impl Heartbeat {
    pub(crate) async fn run(self, on_failure: impl Fn()) {
        let (app, mut client, mut last) = (&self.app, None, None);
        loop {
            let outcome = timeout(TIMEOUT, self.beat(&mut client))
                .await
                .unwrap_or_else(|late| Err(late.into()))
                .map_err(|error| {
                    let causes = std::iter::successors(Some(&*error as &dyn Error), |&error| error.source());
                    causes.map(ToString::to_string).collect::<Vec<_>>().join(": ")
                });
            if outcome.is_err() {
                on_failure();
            }
            match &outcome {
                _ if last.as_ref() == Some(&outcome) => {}
                Ok(()) => tracing::info!(target: "tower_sentinel", app, "the dashboard lists this service"),
                Err(error) => {
                    tracing::warn!(target: "tower_sentinel", app, error, "cannot send the dashboard a heartbeat")
                }
            }
            last = Some(outcome);
            sleep(INTERVAL).await;
        }
    }

    async fn beat(&self, client: &mut Option<Client>) -> Result<(), Failure> {
        // The name is looked up each time, since a dashboard that restarts may come back at another address.
        let port = self.url.port_or_known_default().unwrap_or_default();
        let dashboards: Vec<_> =
            lookup_host(format!("{}:{port}", self.url.host_str().unwrap_or_default())).await?.collect();
        self.peers.set_dashboards(dashboards.iter().map(SocketAddr::ip).collect());
        let own = self.own_address(&dashboards).await?;

        let form = [
            ("app", self.app.clone()),
            ("app_type", u8::from(self.is_gateway).to_string()),
            ("v", VERSION.into()),
            ("version", SystemTime::UNIX_EPOCH.elapsed()?.as_millis().to_string()),
            ("hostname", gethostname::gethostname().to_string_lossy().into_owned()),
            ("ip", own.ip().to_string()),
            ("port", own.port().to_string()),
        ];
        let client = match client {
            Some(client) => client,
            None => client.insert(Client::builder().no_proxy().redirect(redirect::Policy::none()).build()?),
        };
        let url = format!("{}/registry/machine", self.url.as_str().trim_end_matches('/'));
        let answer = async { client.post(url).form(&form).send().await?.error_for_status()?.json().await };
        match answer.await.map_err(reqwest::Error::without_url)? {
            Answer { code: 0, .. } => Ok(()),
            Answer { msg, .. } => Err(format!("the dashboard refused it: {:?}", msg.unwrap_or_default()).into()),
        }
    }

    async fn own_address(&self, dashboards: &[SocketAddr]) -> Result<SocketAddr, Failure> {
        if let Some(advertised) = self.advertised {
            return Ok(advertised.into());
        }
        if matches!(self.listening.ip(), IpAddr::V4(ip) if !ip.is_unspecified()) {
            return Ok(self.listening);
        }
        let dashboard =
            dashboards.iter().find(|addr| addr.is_ipv4()).ok_or("the dashboard calls back only over IPv4")?;
        // Connecting a UDP socket sends nothing, and has the kernel choose the route.
        let socket = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0)).await?;
        socket.connect(dashboard).await?;
        Ok((socket.local_addr()?.ip(), self.listening.port()).into())
    }
}
