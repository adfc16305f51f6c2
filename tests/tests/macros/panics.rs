//! A panic in the application's own hooks, under the Layer and the macro, on a real server.

use axum::{Router, extract::Path, http::StatusCode, routing::get};
use reqwest::Client;
use tokio::{net::TcpListener, sync::Semaphore};
use tower_sentinel::{
    Blocked, CallInfo, Exit, Listener, Refusal, Rules, Sentinel, Slot, Stage,
    axum::{OriginSource, SentinelLayer},
    rules::FlowRule,
    sentinel_resource,
};

/// A slot and a listener. It panics at the point that the caller's name says, as in `route check`.
struct Faulty;

fn trip(call: &CallInfo<'_>, point: &str) {
    let place = if call.resource() == "work" { "macro" } else { "route" };
    assert!(call.origin().is_none_or(|origin| origin.as_str() != format!("{place} {point}")), "on purpose");
}

impl Slot for Faulty {
    type Hold = ();

    fn check(&self, call: &CallInfo<'_>) -> Result<(), Refusal> {
        trip(call, "check");
        let refuses = if call.resource() == "work" { "macro refuse" } else { "route refuse" };
        let refused = call.origin().is_some_and(|origin| origin.as_str().starts_with(refuses));
        if refused { Err(Refusal::new("asked for")) } else { Ok(()) }
    }

    fn exit(&self, (): (), call: &CallInfo<'_>, _: &Exit) {
        trip(call, "exit");
    }
}

impl Listener for Faulty {
    fn on_pass(&self, call: &CallInfo<'_>) {
        trip(call, "on_pass");
    }

    fn on_block(&self, call: &CallInfo<'_>, _: &Blocked) {
        trip(call, "refuse on_block");
    }

    fn on_exit(&self, call: &CallInfo<'_>, _: &Exit) {
        trip(call, "on_exit");
    }
}

fn busy(job: String, _: Blocked) -> StatusCode {
    assert!(!job.ends_with("handler"), "on purpose");
    StatusCode::TOO_MANY_REQUESTS
}

#[tokio::test]
async fn a_panicking_slot_listener_or_block_handler_breaks_only_its_own_call() {
    static STARTED: Semaphore = Semaphore::const_new(0);
    static RELEASED: Semaphore = Semaphore::const_new(0);

    #[sentinel_resource(name = "work", block_handler = busy)]
    async fn work(job: String) -> StatusCode {
        if job == "bystander" {
            STARTED.add_permits(1);
            RELEASED.acquire().await.unwrap().forget();
        }
        StatusCode::OK
    }

    // The bystander holds one of two slots, and the faulty slot comes last, so one leak would refuse every later call.
    let sentinel = Sentinel::builder().slot(Stage::Degrade.order() + 1, Faulty).listener(Faulty).build();
    let rules = Rules::new().with(FlowRule::concurrency("/{job}", 2)).with(FlowRule::concurrency("work", 2));
    sentinel.load_rules(rules).unwrap();
    let layer = SentinelLayer::new(sentinel.clone())
        .origin(OriginSource::header("caller"))
        .block_handler(|head, blocked| busy(head.uri.path().into(), blocked));
    let app = Router::new().route("/{job}", get(|Path(job)| work(job))).layer(layer);
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(axum::serve(listener, app).into_future());

    let builder = || Client::builder().no_proxy();
    // Under HTTP/2 the bystander shares its connection with the calls that break.
    for client in [builder().http1_only(), builder().http2_prior_knowledge()].map(|client| client.build().unwrap()) {
        let send = |job: &str| {
            let response = client.get(format!("http://{address}/{job}")).header("caller", job).send();
            async { response.await.ok().map(|response| response.status().as_u16()) }
        };
        let bystander = tokio::spawn(send("bystander"));
        STARTED.acquire().await.unwrap().forget();
        for place in ["route", "macro"] {
            for (point, status) in [
                ("check", None),
                ("exit", Some(200)),
                ("on_pass", Some(200)),
                ("on_exit", Some(200)),
                ("refuse on_block", Some(429)),
                ("refuse handler", None),
            ] {
                assert_eq!(send(&format!("{place} {point}")).await, status, "{place} {point}");
                assert_eq!(send("healthy").await, Some(200), "after {place} {point}");
            }
        }
        RELEASED.add_permits(1);
        assert_eq!(bystander.await.unwrap(), Some(200));
        assert!(sentinel.resources().iter().all(|resource| resource.stats().in_flight == 0));
    }
}
