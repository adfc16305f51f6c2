//! Sample requests that the shop sends itself over loopback, and a report of what became of them.

use std::{
    collections::BTreeMap,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    time::Duration,
};

use reqwest::{Client, RequestBuilder};
use serde_json::json;
use tower_sentinel::{BlockKind, Sentinel};

use crate::{api::CUSTOMER, crowd, services::HANGING_CARD};

pub(crate) async fn demonstrate(mut address: SocketAddr, console: SocketAddr, sentinel: Sentinel) {
    if address.ip().is_unspecified() {
        address.set_ip(if address.is_ipv4() { Ipv4Addr::LOCALHOST.into() } else { Ipv6Addr::LOCALHOST.into() });
    }
    if !address.ip().is_loopback() {
        return println!("Sample requests go only to loopback, so none are sent.");
    }
    let client =
        Client::builder().no_proxy().timeout(Duration::from_secs(10)).build().expect("it has no TLS to set up");
    match send_all(address, &client).await {
        Ok(scenes) => println!("\n{scenes}\n{}", report(&sentinel)),
        Err(error) => eprintln!("shop: the sample requests failed: {error}"),
    }
    println!("Try `curl -i http://{address}/products/1`, or edit the rules. Ctrl-C stops the shop.");
    println!("Sample customers keep coming for ten minutes. Watch them at http://{console}");
    crowd::visit(address, client).await;
}

/// Plays each scene, and returns a line for each with the statuses that it got.
pub(crate) async fn send_all(address: SocketAddr, client: &Client) -> reqwest::Result<String> {
    let get = |customer: &str, path: &str| client.get(format!("http://{address}{path}")).header(CUSTOMER, customer);
    let order = |card: &str| client.post(format!("http://{address}/orders")).json(&json!({"product": 1, "card": card}));
    let times = |count, request: &dyn Fn(u32) -> RequestBuilder| (0..count).map(request).collect::<Vec<_>>();

    let scenes = [
        ("A bot reloads one product", times(30, &|_| get("bot", "/products/7"))),
        ("A crowd browses the catalogue", times(120, &|n| get(&format!("guest{}", n % 8), &format!("/products/{n}")))),
        ("The bot searches", times(20, &|_| get("bot", "/search?q=tea"))),
        ("Ada searches all the same", times(3, &|_| get("ada", "/search?q=mug"))),
        ("Orders, half with bad cards", times(4, &|n| order(if n % 2 == 0 { "4242" } else { "1111" }))),
        ("The bank hangs, and its breaker opens", times(20, &|_| order(HANGING_CARD))),
        ("Staff and the bot try the stock page", times(4, &|n| get(if n < 2 { "ops" } else { "bot" }, "/admin/stock"))),
    ];
    let mut lines = String::new();
    for (title, requests) in scenes {
        let mut statuses = BTreeMap::<u16, u32>::new();
        for request in requests {
            *statuses.entry(request.send().await?.status().as_u16()).or_default() += 1;
        }
        let statuses: Vec<_> = statuses.iter().map(|(status, count)| format!("{count} x {status}")).collect();
        lines += &format!("{title:<40}{}\n", statuses.join(", "));
    }
    Ok(lines)
}

/// The engine's own statistics for each route and annotated function.
pub(crate) fn report(sentinel: &Sentinel) -> String {
    let mut resources = sentinel.resources();
    resources.sort_by(|a, b| a.name().cmp(b.name()));
    let mut table = format!("{:<20}{:>8}{:>9}{:>8}  blocked by\n", "resource", "passed", "blocked", "errors");
    for resource in resources {
        let (name, snapshot) = (resource.name(), resource.snapshot());
        let kinds = BlockKind::ALL.iter().filter(|kind| snapshot.blocked_by(**kind) > 0);
        let (total, kinds) = (snapshot.stats.total, kinds.map(|kind| kind.as_str()).collect::<Vec<_>>().join(", "));
        table += &format!("{name:<20}{:>8}{:>9}{:>8}  {kinds}\n", total.passed, total.blocked, total.errors);
    }
    table
}
