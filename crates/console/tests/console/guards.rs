//! Who is let in.

use std::time::Duration;

use axum::{Router, routing::get};
use reqwest::Method;
use serde_json::json;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{TcpSocket, TcpStream},
};
use tower_sentinel_console::{Console, ConsoleError};
use tower_sentinel_core::Sentinel;

use crate::site::{Log, Site, TOKEN, answer, client, serve, status};

const ONE_RULE: &str = r#"{"flow": [{"resource": "orders", "count": 1}]}"#;

fn console() -> Console {
    Console::new(Sentinel::new())
}

#[tokio::test]
async fn its_own_server_does_not_start_off_loopback_without_a_token() {
    for addr in ["0.0.0.0:0", "[::]:0"] {
        assert!(matches!(console().start_on(addr).await, Err(ConsoleError::Exposed(_))));
        // No application stands in front of the console's own port.
        assert!(matches!(console().authenticated_by_app().start_on(addr).await, Err(ConsoleError::Exposed(_))));
    }
}

#[tokio::test]
async fn a_taken_port_is_an_error_and_stopping_frees_it() {
    let serving = console().start_on("127.0.0.1:0").await.unwrap();
    let error = console().start_on(serving.addr()).await.unwrap_err();
    assert!(matches!(error, ConsoleError::Listen(_)));
    assert!(error.to_string().contains(&serving.addr().to_string()), "{error}");
    serving.stop();
    let restart = async {
        while console().start_on(serving.addr()).await.is_err() {
            tokio::task::yield_now().await;
        }
    };
    tokio::time::timeout(Duration::from_secs(30), restart).await.unwrap();
}

#[test]
fn nesting_takes_a_token_or_a_statement() {
    assert!(matches!(console().router::<()>(), Err(ConsoleError::Unauthenticated)));
    assert!(console().token(TOKEN).router::<()>().is_ok());
    assert!(console().authenticated_by_app().router::<()>().is_ok());
}

#[test]
fn a_weak_token_or_a_host_that_cannot_match_is_refused() {
    for token in ["", "short", "sixteen or more but spaced", "sixteen-or-more-café"] {
        assert!(matches!(console().token(token).router::<()>(), Err(ConsoleError::BadToken)), "{token}");
    }
    for host in ["", "https://ops.example", "ops.example:443", "*", "*.example"] {
        assert!(
            matches!(console().token(TOKEN).allow_host(host).router::<()>(), Err(ConsoleError::BadHost(_))),
            "{host}"
        );
    }
}

#[tokio::test]
async fn all_data_needs_the_token_which_is_never_logged() {
    let (log, _capturing) = Log::capture();
    let site = Site::with("{}", |console| console.token(format!("{TOKEN}\n"))).await;
    let lists = [
        "status",
        "inbound",
        "resources",
        "tree",
        "origins",
        "hot-keys",
        "breakers",
        "switch",
        "rules",
        "rules/status",
    ];
    for path in lists.map(|name| format!("/api/{name}")).into_iter().chain(["/metrics".into()]) {
        let get = || site.request(Method::GET, &path);
        assert_eq!(status(get()).await, 401, "{path}");
        assert_eq!(status(get().bearer_auth(&TOKEN[1..])).await, 401, "{path}");
        assert_eq!(status(get().bearer_auth(TOKEN.to_uppercase())).await, 401, "{path}");
        assert_eq!(status(get().bearer_auth(TOKEN)).await, 200, "{path}");
    }
    assert_eq!(status(site.put_rules(ONE_RULE)).await, 401);
    site.assert_rules("{}");
    assert_eq!(status(site.put_rules(ONE_RULE).bearer_auth(TOKEN)).await, 200);
    assert_eq!(status(site.request(Method::GET, "/")).await, 200);

    assert_eq!(log.lines_with("changed the rules").len(), 1);
    assert_eq!(log.lines_with(TOKEN), [""; 0]);
    assert!(!format!("{:?}", console().token(TOKEN)).contains(TOKEN));
}

#[tokio::test]
async fn a_foreign_host_is_refused() {
    let open = Site::with("{}", |console| console.allow_host("ops.example")).await;
    let ask = |site: &Site, path, host| status(site.request(Method::GET, path).header("host", host).bearer_auth(TOKEN));
    for host in ["localhost:8719", "127.0.0.1", "[::1]:80", "OPS.example:8443"] {
        assert_eq!(ask(&open, "/api/rules", host).await, 200, "{host}");
    }
    for host in ["other.example", "localhost.other.example", "127.0.0.1.other.example", "192.0.2.7:8719", "a b"] {
        for path in ["/", "/api/rules", "/metrics"] {
            assert_eq!(ask(&open, path, host).await, 403, "{host}{path}");
        }
    }
    // Prometheus names a pod by its address.
    let guarded = Site::with("{}", |console| console.token(TOKEN)).await;
    assert_eq!(ask(&guarded, "/metrics", "192.0.2.7:8719").await, 200);
    assert_eq!(ask(&guarded, "/metrics", "other.example").await, 403);
}

#[tokio::test]
async fn a_cross_site_request_is_refused() {
    let site = Site::new("{}").await;
    for header in
        [("sec-fetch-site", "cross-site"), ("sec-fetch-site", "same-site"), ("origin", "http://other.example")]
    {
        assert_eq!(status(site.put_rules(ONE_RULE).header(header.0, header.1)).await, 403);
        let off = site.request(Method::PUT, "/api/switch").json(&json!({"enabled": false}));
        let (code, problem) = answer(off.header(header.0, header.1)).await;
        assert!(code == 403 && problem["detail"].as_str().unwrap().contains("other sites"), "{problem}");
    }
    site.assert_rules("{}");
    assert!(site.sentinel.is_enabled());

    let from_elsewhere = |path| status(site.request(Method::GET, path).header("sec-fetch-site", "cross-site"));
    assert_eq!(from_elsewhere("/metrics").await, 403);
    assert_eq!(from_elsewhere("/").await, 200, "a link from a runbook works");
    assert_eq!(status(site.put_rules(ONE_RULE).header("origin", &site.console)).await, 200);
}

#[tokio::test]
async fn a_body_past_the_cap_is_refused_unread() {
    let site = Site::new("{}").await;
    assert_eq!(status(site.put_rules(&(" ".repeat(3 << 20) + ONE_RULE))).await, 200);

    let mut socket = TcpStream::connect(site.console.trim_start_matches("http://")).await.unwrap();
    let head = format!("PUT /api/rules HTTP/1.1\r\nhost: localhost\r\ncontent-length: {}\r\n\r\n", (8 << 20) + 1);
    socket.write_all(head.as_bytes()).await.unwrap();
    let line = BufReader::new(socket).lines().next_line().await.unwrap().unwrap();
    assert!(line.starts_with("HTTP/1.1 413"), "{line}");
}

#[tokio::test]
async fn a_body_of_unstated_length_is_cut_off_at_the_cap() {
    let site = Site::new("{}").await;
    let mut socket = TcpStream::connect(site.console.trim_start_matches("http://")).await.unwrap();
    let body = ONE_RULE.to_owned() + &" ".repeat((8 << 20) + 1 - ONE_RULE.len());
    let head = "PUT /api/rules HTTP/1.1\r\nhost: localhost\r\ntransfer-encoding: chunked\r\n\r\n";
    socket.write_all(format!("{head}{:x}\r\n{body}", body.len()).as_bytes()).await.unwrap();
    let line = BufReader::new(socket).lines().next_line().await.unwrap().unwrap();
    assert!(line.starts_with("HTTP/1.1 413"), "{line}");
    site.assert_rules("{}");
}

#[tokio::test]
async fn silent_connections_are_capped_and_closed() {
    let addr = console().start_on("127.0.0.1:0").await.unwrap().addr();
    let mut silent = Vec::new();
    for _ in 0..128 {
        silent.push(TcpStream::connect(addr).await.unwrap());
    }
    let mut last = TcpStream::connect(addr).await.unwrap();
    last.write_all(b"GET /metrics HTTP/1.1\r\nhost: localhost\r\n\r\n").await.unwrap();
    let answered = tokio::time::timeout(Duration::from_millis(200), last.peek(&mut [0])).await.is_ok();
    assert!(!answered, "it waits its turn");

    tokio::time::pause();
    tokio::time::advance(Duration::from_secs(30)).await;
    tokio::time::resume();
    assert_eq!(silent[0].read(&mut [0]).await.unwrap(), 0);
    assert_eq!(BufReader::new(last).lines().next_line().await.unwrap().unwrap(), "HTTP/1.1 200 OK");
}

#[tokio::test]
async fn a_client_that_stops_reading_is_cut_off() {
    // The scrape is over 20 MB, which is far more than the sockets hold.
    let sentinel = Sentinel::new();
    (0..1000).for_each(|number| drop(sentinel.resource(&format!("{number:01000}"))));
    let addr = Console::new(sentinel).start_on("127.0.0.1:0").await.unwrap().addr();
    let socket = TcpSocket::new_v4().unwrap();
    socket.set_recv_buffer_size(1 << 16).unwrap();
    let mut stalled = socket.connect(addr).await.unwrap();
    stalled.write_all(b"GET /metrics HTTP/1.1\r\nhost: localhost\r\nconnection: close\r\n\r\n").await.unwrap();
    stalled.peek(&mut [0]).await.unwrap();

    tokio::time::pause();
    tokio::time::sleep(Duration::from_secs(600)).await;
    tokio::time::resume();
    let received = tokio::io::copy(&mut stalled, &mut tokio::io::sink()).await.unwrap();
    assert!(received < 20_000_000, "the whole answer was kept for it: {received} bytes");
}

#[tokio::test]
async fn a_nested_console_guards_only_its_own_routes() {
    let nested = console().token(TOKEN).router().unwrap();
    let url = serve(Router::new().route("/hello", get("hello")).nest("/ops/{team}", nested)).await;
    let get = |path: &str| client().get(format!("{url}{path}"));
    assert_eq!(status(get("/hello").header("host", "other.example")).await, 200);
    assert_eq!(status(get("/ops/a/api/rules")).await, 401);
    assert_eq!(status(get("/ops/a/api/rules").bearer_auth(TOKEN)).await, 200);

    let page = get("/ops/a&b").send().await.unwrap();
    assert!(page.headers()["content-security-policy"].to_str().unwrap().contains("frame-ancestors 'none'"));
    assert!(page.text().await.unwrap().contains(r#"src="./a&amp;b/assets/app.js""#));
}
