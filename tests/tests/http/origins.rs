//! Who is calling.

use std::net::SocketAddr;

use axum::{
    Extension, Router,
    extract::{ConnectInfo, Request, connect_info::MockConnectInfo},
    http::{HeaderName, request::Parts},
    middleware::{Next, from_fn},
    routing::get,
};
use tower_sentinel::{
    Context,
    axum::{Origin, OriginSource, SentinelLayer, TrustedProxies},
};

use crate::support::*;

const EACH_CALLER_ONCE: &str = r#"{"flow": [{"resource": "/", "limitApp": "other", "count": 1}]}"#;

fn who(layer: SentinelLayer) -> Router {
    let optional = async |origin: Option<Origin>| origin.map_or("nobody".into(), |origin| origin.to_string());
    Router::new().route("/", get(optional)).route("/named", get(async |Origin(origin)| origin.to_string())).layer(layer)
}

#[tokio::test]
async fn the_extractor_gives_what_the_layer_found() {
    let app = who(layer(&sentinel("{}").0).origin(OriginSource::header("X-Caller")).exclude("/named"));
    for path in ["/", "/named"] {
        assert_eq!(text(send(&app, Request::get(path).header("x-caller", "web")).await).await, "web");
    }
    assert_eq!(text(send(&app, Request::get("/").header("x-caller", "")).await).await, "nobody");
    assert_eq!(statuses(&app, ["/named"]).await, [403]);
}

#[tokio::test]
async fn no_header_is_believed_until_it_is_named() {
    let request = Request::get("/").header("s-user", "ops").header("x-forwarded-for", "192.0.2.1");
    assert_eq!(text(send(&who(layer(&sentinel("{}").0)), request).await).await, "nobody");
}

#[tokio::test]
async fn sources_are_tried_in_order() {
    #[derive(Clone)]
    struct User(&'static str);
    let source = OriginSource::extension(|user: &User| user.0).or(|head: &Parts| head.uri.query().map(str::to_owned));
    let app = who(layer(&sentinel("{}").0).origin(source));
    assert_eq!(text(send(&app, Request::get("/?guest")).await).await, "guest");
    assert_eq!(text(send(&app.layer(Extension(User("ada"))), Request::get("/?guest")).await).await, "ada");
}

#[tokio::test]
async fn callers_with_no_origin_share_one_limit() {
    let app = who(layer(&sentinel(EACH_CALLER_ONCE).0).origin(OriginSource::header("x-caller")));
    assert_eq!(statuses(&app, ["/", "/"]).await, [200, 429]);
    assert_eq!(passes(&app, 2, || Request::get("/").header("x-caller", "a")).await, 1);
    assert_eq!(passes(&app, 2, || Request::get("/").header("x-caller", &b"\xff"[..])).await, 1);
}

#[tokio::test]
async fn a_request_that_names_two_callers_is_refused() {
    let app = who(layer(&sentinel("{}").0).origin(OriginSource::header("x-caller")));
    let twice = |second| Request::get("/").header("x-caller", "a").header("x-caller", second);
    assert_eq!([status(&app, twice("a")).await, status(&app, twice("b")).await], [200, 400]);
}

#[tokio::test]
async fn a_per_address_rule_sees_real_and_mock_addresses() {
    let app = || who(layer(&sentinel(EACH_CALLER_ONCE).0).origin(OriginSource::client_ip()));
    for version in VERSIONS {
        let address = serve(app()).await;
        let (response, _connection) = fetch(address, version, Request::get("/")).await;
        assert_eq!(text(response).await, "127.0.0.1");
        assert_eq!(fetch_status(address, version, "/").await, 429);
    }
    let app = app();
    for last in [1, 2] {
        let app = app.clone().layer(MockConnectInfo(SocketAddr::from(([192, 0, 2, last], 1))));
        assert_eq!(statuses(&app, ["/", "/"]).await, [200, 429]);
    }
}

#[tokio::test]
async fn with_no_connect_info_callers_share_a_limit_and_one_warning_names_the_fix() {
    let by_gateway = r#"{"gatewayFlow": [{"resource": "/", "count": 1, "paramItem": {"parseStrategy": 0}}]}"#;
    for app in [
        who(layer(&sentinel(EACH_CALLER_ONCE).0).origin(OriginSource::client_ip())),
        who(layer(&sentinel(by_gateway).0)),
    ] {
        let warnings = Warnings::capture();
        assert_eq!(statuses(&app, ["/"; 3]).await, [200, 429, 429]);
        assert_eq!(warnings.count("into_make_service_with_connect_info"), 1);
    }
}

#[tokio::test]
async fn forwarded_addresses_are_believed_only_from_listed_proxies() {
    const XFF: &str = "x-forwarded-for";
    for (peer, header, lines, client) in [
        ("192.0.2.9:1", XFF, &["198.51.100.1"][..], "192.0.2.9"),
        ("10.0.0.1:1", XFF, &[], "10.0.0.1"),
        ("10.0.0.1:1", XFF, &["203.0.113.6, 198.51.100.1, 10.0.0.2"], "198.51.100.1"),
        ("10.0.0.1:1", XFF, &["203.0.113.6", "198.51.100.1:443", "10.0.0.2"], "198.51.100.1"),
        ("10.0.0.1:1", XFF, &["\u{e9}\", 198.51.100.1"], "198.51.100.1"),
        ("10.0.0.1:1", XFF, &["203.0.113.6, unknown"], "10.0.0.1"),
        ("[::ffff:10.0.0.1]:1", XFF, &["::ffff:198.51.100.1"], "198.51.100.1"),
        ("[::1]:1", XFF, &["2001:db8::7"], "2001:db8::/64"),
        ("10.0.0.1:1", "forwarded", &[r#"for=203.0.113.6, proto=https;For="[2001:db8::7]:80""#], "2001:db8::/64"),
        ("10.0.0.1:1", "forwarded", &[r#"for="203.0.113.7:_abc""#], "203.0.113.7"),
        ("10.0.0.1:1", "forwarded", &[r#"for="[2001:db8::7]:_abc""#], "2001:db8::/64"),
        ("10.0.0.1:1", "forwarded", &[r#"for=203.0.113.7;host="a, for=192.0.2.1;""#], "203.0.113.7"),
        (
            "10.0.0.1:1",
            "forwarded",
            &[r#"host="a;for=192.0.2.1;\"";for=203.0.113.7;by="\";for=192.0.2.1;""#],
            "203.0.113.7",
        ),
        ("172.16.0.1:1", XFF, &["198.51.100.1"], "198.51.100.1"),
        ("[::ffff:172.16.0.1]:1", XFF, &["[2001:db8::7]"], "2001:db8::/64"),
        ("[64:ff9b::192.0.2.1]:1", XFF, &[], "192.0.2.1"),
        ("[64:ff9b::10.0.0.1]:1", XFF, &["198.51.100.1"], "10.0.0.1"),
        ("[64:ff9b:1::c633:6407]:1", XFF, &[], "64:ff9b:1::c633:6407"),
        ("10.0.0.1:1", "x-real-ip", &["198.51.100.1"], "198.51.100.1"),
    ] {
        let proxies = TrustedProxies::new(["10.0.0.0/8", "::1", "::ffff:172.16.0.0/108"])
            .unwrap()
            .header(HeaderName::from_static(header));
        let app = who(layer(&sentinel("{}").0).origin(OriginSource::client_ip()).trusted_proxies(proxies));
        let request = Request::get("/").extension(ConnectInfo(peer.parse::<SocketAddr>().unwrap()));
        let request = lines.iter().fold(request, |request, line| request.header(header, line.as_bytes()));
        assert_eq!(text(send(&app, request).await).await, client, "{peer} {lines:?}");
    }
    assert!(TrustedProxies::new(["10.0.0.0/33"]).unwrap_err().to_string().contains("10.0.0.0/33"));
}

#[tokio::test]
async fn the_origin_crosses_a_spawn() {
    let spawn = from_fn(async |request: Request, next: Next| tokio::spawn(next.run(request)).await.unwrap());
    let handed = async || {
        let read = async { Context::current().origin().unwrap().to_string() };
        tokio::spawn(Context::current().scope(read)).await.unwrap()
    };
    let app = Router::new()
        .route("/extracted", get(async |origin: Origin| origin.to_string()).layer(spawn))
        .route("/handed", get(handed))
        .layer(layer(&sentinel("{}").0).origin(OriginSource::header("x-caller")));
    for path in ["/extracted", "/handed"] {
        assert_eq!(text(send(&app, Request::get(path).header("x-caller", "web")).await).await, "web");
    }
}
