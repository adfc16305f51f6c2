//! Open-loop load: requests go out at Poisson times whatever the server does, and latency counts from those times.

use std::{net::SocketAddr, rc::Rc, time::Duration};

use fastrand::Rng;
use futures::future::try_join_all;
use tokio::{
    task::{LocalSet, spawn_local},
    time::{Instant, sleep_until, timeout_at},
};

use crate::{
    Error,
    cells::{Caller, Cell, Transport},
    client::Client,
};

/// A client gives up and hangs up after this long.
const DEADLINE: Duration = Duration::from_secs(1);

pub(crate) struct Call {
    pub(crate) is_bystander: bool,
    /// The second of the run at which it was due, which is negative for the load before the run.
    pub(crate) sent: f64,
    /// `None` if there was no answer in time.
    pub(crate) status: Option<u16>,
    pub(crate) latency: Duration,
}

pub(crate) async fn send(server: SocketAddr, cell: &Cell, capacity: f64, seed: u64) -> Result<Vec<Call>, Error> {
    let mut rng = Rng::with_seed(seed);
    let (before, lead) = cell.before.unwrap_or_default();
    let rate_at = |time| capacity * if time < 0.0 { before } else { cell.load } / f64::from(cell.burst);
    let bursts = arrivals(&mut rng, -lead, rate_at);
    let mut plan: Vec<_> = bursts.into_iter().flat_map(|time| (0..cell.burst).map(move |_| (time, None))).collect();
    if let Some(bystander) = cell.bystander {
        plan.extend(
            arrivals(&mut rng, -lead, |_| capacity * bystander.load).into_iter().map(|time| (time, Some(bystander))),
        );
    }
    plan.sort_by(|a, b| a.0.total_cmp(&b.0));

    let (client, start) = (Rc::new(Client::new(server, cell.transport).await?), Instant::now());
    let sending = async {
        let mut calls = Vec::with_capacity(plan.len());
        for (sent, bystander) in plan {
            let (route, caller) = bystander.map_or((cell.route, cell.caller), |other| (other.route, other.caller));
            let caller = match caller {
                Caller::Anonymous => None,
                Caller::Named(name) => Some(name.to_owned()),
                Caller::Changing => Some(rng.u64(..).to_string()),
            };
            let (client, due) = (client.clone(), start + Duration::from_secs_f64(sent + lead));
            if due > Instant::now() {
                sleep_until(due).await;
            }
            calls.push(spawn_local(async move {
                let answer = timeout_at(due + DEADLINE, client.get(route, caller.as_deref())).await;
                let latency = due.elapsed();
                Call {
                    is_bystander: bystander.is_some(),
                    sent,
                    status: answer.ok().and_then(Result::ok).filter(|_| latency <= DEADLINE),
                    latency,
                }
            }));
        }
        let mut ended = Vec::with_capacity(calls.len());
        for call in calls {
            ended.push(call.await?);
        }
        Ok(ended)
    };
    LocalSet::new().run_until(sending).await
}

fn arrivals(rng: &mut Rng, from: f64, rate_at: impl Fn(f64) -> f64) -> Vec<f64> {
    let next = |time: &f64| Some(time - (1.0 - rng.f64()).ln() / rate_at(*time));
    std::iter::successors(Some(from), next).take_while(|time| *time < Cell::SECONDS).collect()
}

/// The requests a second that the server answers for clients who each wait for their answer.
pub(crate) async fn capacity(server: SocketAddr, cell: &Cell) -> Result<f64, Error> {
    let (client, start) = (
        Client::new(server, if cell.transport == Transport::Http2 { Transport::KeepAlive } else { cell.transport })
            .await?,
        Instant::now(),
    );
    let counted = Duration::from_millis(500)..Duration::from_millis(3500);
    let count = async || {
        let mut answers = 0;
        while start.elapsed() < counted.end {
            client.get(cell.yardstick, None).await?;
            answers += u32::from(counted.contains(&start.elapsed()));
        }
        Ok::<_, Error>(answers)
    };
    let answers: u32 = try_join_all((0..cell.tuning().1).map(|_| count())).await?.iter().sum();
    Ok(f64::from(answers) / (counted.end - counted.start).as_secs_f64())
}
