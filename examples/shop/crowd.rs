//! Customers who keep coming for ten minutes, so that the console has something to show.

use std::{f64::consts::PI, net::SocketAddr, time::Duration};

use reqwest::Client;
use serde_json::json;
use tokio::time::{MissedTickBehavior, interval};

use crate::{api::CUSTOMER, services::HANGING_CARD};

const TICKS_PER_SECOND: u32 = 10;
const SECONDS: u32 = 600;
const CYCLE: u32 = 50;

/// Each cycle starts calm. Then comes a rush that brings a bot with it, and then the bank hangs.
pub(crate) async fn visit(address: SocketAddr, client: Client) {
    let get = |customer: &str, path: &str| client.get(format!("http://{address}{path}")).header(CUSTOMER, customer);
    let mut ticks = interval(Duration::from_secs(1) / TICKS_PER_SECOND);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let (mut due, mut sent) = (0.0, 0_u32);
    for tick in 0..SECONDS * TICKS_PER_SECOND {
        ticks.tick().await;
        let second = f64::from(tick % (CYCLE * TICKS_PER_SECOND)) / f64::from(TICKS_PER_SECOND);
        let rush = (((second - 10.0) / 26.0).clamp(0.0, 1.0) * PI).sin().powi(2);
        due += (28.0 + 6.0 * second.sin() + 120.0 * rush) / f64::from(TICKS_PER_SECOND);

        let mut requests = Vec::new();
        while f64::from(sent) < due {
            sent += 1;
            requests.push(get(&format!("guest{}", sent % 8), &format!("/products/{}", sent % 500)));
        }
        if rush > 0.3 {
            requests.extend([get("bot", "/search?q=tea")].into_iter().chain((0..3).map(|_| get("bot", "/products/7"))));
        }
        if tick % 3 == 0 {
            let card = if (36.0..44.0).contains(&second) { HANGING_CARD } else { "4242" };
            requests.push(client.post(format!("http://{address}/orders")).json(&json!({"product": 1, "card": card})));
        }
        for request in requests {
            tokio::spawn(async { request.send().await?.bytes().await });
        }
    }
    println!("The sample customers have gone home. The shop still serves.");
}
