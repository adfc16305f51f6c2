//! Layers at the end of a thread's life, and of a `Sentinel`'s.

use std::{cell::Cell, thread};

use axum::{Router, body::Body, extract::Request, routing::get};
use futures::{FutureExt, executor::block_on};
use tower::{Layer, Service, ServiceExt, service_fn};
use tower_sentinel::{
    Blocked,
    axum::OriginSource,
    layer::{Guard, HttpService},
    sentinel_resource,
};

use crate::support::*;

#[sentinel_resource(name = "db")]
async fn query() -> Result<(), Blocked> {
    Ok(())
}

struct OnDrop(Box<dyn FnMut()>);

impl Drop for OnDrop {
    fn drop(&mut self) {
        self.0();
    }
}

#[test]
fn a_request_from_the_destructor_of_a_thread_local_is_checked_in_full() {
    thread_local!(static LAST: Cell<Option<OnDrop>> = const { Cell::new(None) });
    for has_served_before in [true, false] {
        let (sentinel, _) = sentinel(
            r#"{"flow": [{"resource": "/", "count": 2}], "authority": [{"resource": "db", "limitApp": "bot", "strategy": 1}]}"#,
        );
        let app = Router::new().route("/", get(query)).layer(layer(&sentinel).origin(OriginSource::header("x-caller")));
        let send = move |caller| status(&app, Request::get("/").header("x-caller", caller)).now_or_never().unwrap();
        let (sender, statuses) = std::sync::mpsc::channel();
        let thread = thread::spawn(move || {
            let early = send.clone();
            LAST.set(Some(OnDrop(Box::new(move || sender.send(["bot", "ada", "ada"].map(&send)).unwrap()))));
            has_served_before.then(|| early("ada"))
        });
        let expected = if thread.join().unwrap().is_some() { [403, 429, 429] } else { [403, 200, 429] };
        assert_eq!(statuses.recv().unwrap(), expected);
        assert_eq!(sentinel.resource("/").stats().in_flight, 0);
    }
}

#[test]
fn a_request_that_outlives_its_layer_and_sentinel_still_meets_their_rules() {
    let handler =
        service_fn(|_: Request| async { query().await.map(|()| axum::response::Response::new(Body::empty())) });
    let response = layer(&sentinel(&qps("db", 0)).0).layer(handler).call(Request::new(Body::empty()));
    assert_eq!(block_on(response).unwrap_err().resource(), "db");
}

#[test]
fn services_give_access_to_the_one_that_they_wrap() {
    let (sentinel, _) = sentinel(&qps("r", 0));
    let (mut http, mut guard) = (HttpService::new(1, sentinel.clone()), Guard::new(1, sentinel.resource("r")));
    (*http.get_mut(), *guard.get_mut()) = (http.get_ref() + 1, guard.get_ref() + 2);
    assert_eq!((http.into_inner(), guard.into_inner()), (2, 3));

    let guarded = Guard::new(service_fn(async |()| std::io::Result::Ok(())), sentinel.resource("r"));
    assert!(block_on(guarded.oneshot(())).unwrap_err().is::<Blocked>());
}
