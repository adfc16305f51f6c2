//! The application's listeners, slots and functions may make calls, load rules and send requests of their own.

use std::sync::{Arc, OnceLock};

use axum::{Router, extract::Request, http::StatusCode, routing::get};
use futures::FutureExt;
use tower_sentinel::{CallInfo, Exit, Listener, Refusal, Rules, Sentinel, Slot};

use crate::support::*;

/// Makes a call of `audit` whenever it meets one of `db`.
#[derive(Clone, Default)]
struct Auditor(Arc<OnceLock<Sentinel>>);

impl Auditor {
    fn audit(&self, call: &CallInfo<'_>) {
        if call.resource() == "db" {
            drop(self.0.get().unwrap().call("audit").try_enter());
        }
    }
}

impl Listener for Auditor {
    fn on_exit(&self, call: &CallInfo<'_>, _: &Exit) {
        self.audit(call);
    }
}

impl Slot for Auditor {
    type Hold = ();

    fn check(&self, call: &CallInfo<'_>) -> Result<(), Refusal> {
        self.audit(call);
        Ok(())
    }
}

#[tokio::test]
async fn a_refusal_of_a_listeners_or_slots_own_call_hides_no_failure_of_the_route() {
    let mut errors = Vec::new();
    for is_slot in [false, true] {
        let (auditor, builder) = (Auditor::default(), Sentinel::builder());
        let sentinel =
            if is_slot { builder.slot(0, auditor.clone()) } else { builder.listener(auditor.clone()) }.build();
        sentinel.load_rules(Rules::from_json(&qps("audit", 0)).unwrap()).unwrap();
        auditor.0.set(sentinel.clone()).unwrap();
        let db = sentinel.resource("db");
        let fails = async move || db.try_enter().map(|_| StatusCode::INTERNAL_SERVER_ERROR);
        let app = Router::new().route("/a", get(fails)).layer(layer(&sentinel));
        assert_eq!(statuses(&app, ["/a"]).await, [500]);
        assert_eq!(sentinel.resource("audit").stats().total.blocked, 1);
        errors.push(sentinel.resource("/a").stats().total.errors);
    }
    assert_eq!(errors, [1, 1]);
}

#[tokio::test]
async fn a_function_of_the_layer_may_load_rules_and_send_a_request_through_it() {
    let ((sentinel, _), app) = (sentinel("{}"), Arc::new(OnceLock::new()));
    let cost = {
        let (sentinel, app) = (sentinel.clone(), app.clone());
        move |head: &axum::http::request::Parts| {
            if head.uri == "/outer" {
                sentinel.load_rules(Rules::from_json(&qps("GET:/inner", 1)).unwrap()).unwrap();
                assert_eq!(statuses(app.get().unwrap(), ["/inner"; 2]).now_or_never(), Some([200, 429]));
            }
            1
        }
    };
    let routes = Router::new().route("/outer", get("ok")).route("/inner", get("ok"));
    let app = app.get_or_init(|| routes.layer(layer(&sentinel).cost(cost)));
    assert_eq!(statuses(app, ["/inner", "/outer", "/inner"]).await, [200, 200, 429]);
    assert_eq!(status(app, Request::head("/inner")).await, 429);
}
