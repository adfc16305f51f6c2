//! The other ports under the same churn: Envoy's service, the token server, and the dashboard's with a rule file.

use std::{error::Error, fs, net::SocketAddr, time::Duration};

use prost::Message;
use reqwest::Client;
use tempfile::TempDir;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    time::{Instant, sleep},
};
use tower_sentinel::{Sentinel, config::RuleFile, dashboard::Dashboard, rules::RuleKind};
use tower_sentinel_server::{
    Options, Server,
    envoy::messages::{Code, Descriptor, Pair, RateLimit, RateLimitRequest, RateLimitResponse, SHOULD_RATE_LIMIT},
};

use crate::Finding;

type Outcome<T> = Result<T, Box<dyn Error>>;

/// Each of the two limits, over a window that outlasts the run.
const LIMIT: u32 = 500;

fn write_limits(folder: &TempDir, round: u32) -> std::io::Result<()> {
    let limit = |key: &str| format!("- {{key: {key}, rate_limit: {{unit: year, requests_per_unit: {LIMIT}}}}}\n");
    let envoy =
        format!("domain: soak\ndescriptors:\n{}{}{}", limit("tenant"), limit("ip"), limit(&format!("k{round}")));
    fs::write(folder.path().join("envoy/soak.yaml"), envoy)?;
    let rule = |id: u32| {
        let config = format!("clusterMode: true, clusterConfig: {{flowId: {id}, thresholdType: 1}}");
        format!("- {{resource: r{id}, count: {LIMIT}, statIntervalMs: 31536000000, {config}}}\n")
    };
    fs::write(folder.path().join("tokens.yaml"), format!("flow:\n{}{}", rule(1), rule(2 + round)))
}

/// Both limits must admit exactly their number, through reloads, new connections, new keys and broken frames.
pub(crate) async fn serve(duration: Duration) -> Outcome<Finding> {
    let (folder, any) = (TempDir::new()?, Some("127.0.0.1:0".parse()?));
    fs::create_dir(folder.path().join("envoy"))?;
    write_limits(&folder, 0)?;
    let (rules, envoy_config) =
        (Some(RuleFile::new(folder.path().join("tokens.yaml"))), Some(folder.path().join("envoy")));
    let sentinel = Some(Sentinel::builder().max_keys(64).build());
    let options = Options { rules, envoy_config, sentinel, rls: any, tokens: any, console: any, ..Options::default() };
    let server = Server::start(options).await?;
    let (rls, tokens) = server.rls.zip(server.tokens).ok_or("both ports are open")?;

    let (start, mut written, mut rounds, mut admitted) = (Instant::now(), 0, 0_u32, [0; 2]);
    while start.elapsed() < duration {
        sleep(Duration::from_millis(50)).await;
        rounds += 1;
        let version = start.elapsed().as_secs() as u32 / 3;
        if std::mem::replace(&mut written, version) != version {
            write_limits(&folder, version)?;
        }
        admitted[0] += as_envoy(rls, rounds).await?;
        admitted[1] += as_java(tokens, rounds).await?;
    }
    server.shutdown().await;
    let text = format!(
        "serve: Envoy's limit admitted {} and Java's {}, of {LIMIT} each, in {rounds} rounds",
        admitted[0], admitted[1]
    );
    Ok(Finding { holds: admitted == [LIMIT; 2], text })
}

async fn as_envoy(server: SocketAddr, round: u32) -> Outcome<u32> {
    let (client, mut admitted) = (Client::builder().no_proxy().http2_prior_knowledge().build()?, 0);
    let descriptor =
        |key: &str, value: String| Descriptor { entries: vec![Pair { key: key.into(), value }], ..Default::default() };
    for call in 0..10 {
        let limit = Some(RateLimit { requests_per_unit: 1000 + call, unit: 1, name: String::new() });
        let descriptors = vec![
            descriptor("tenant", "acme".into()),
            descriptor("ip", format!("{round}.{call}")),
            Descriptor { limit, ..descriptor("own", round.to_string()) },
        ];
        let message = RateLimitRequest { domain: "soak".into(), descriptors, hits_addend: 0 }.encode_to_vec();
        let frame = [&[0], &(message.len() as u32).to_be_bytes()[..], &message].concat();
        let request =
            client.post(format!("http://{server}{SHOULD_RATE_LIMIT}")).header("content-type", "application/grpc");
        let answer = request.body(frame).send().await?.bytes().await?;
        admitted +=
            u32::from(RateLimitResponse::decode(answer.get(5..).ok_or("no answer")?)?.overall_code() == Code::Ok);
    }
    Ok(admitted)
}

async fn as_java(server: SocketAddr, round: u32) -> Outcome<u32> {
    let (mut socket, mut admitted) = (TcpStream::connect(server).await?, 0);
    socket.write_all(&[b"\0\x11\0\0\0\0\0\0\0\0\x08", format!("{round:08}").as_bytes()].concat()).await?;
    socket.read_exact(&mut [0; 12]).await?;
    for _ in 0..10 {
        let mut answer = [0; 16];
        socket.write_all(b"\0\x11\0\0\0\x01\x01\0\0\0\0\0\0\0\x01\0\0\0\x01").await?;
        socket.read_exact(&mut answer).await?;
        admitted += u32::from(answer[7] == 0);
    }
    // It leaves in the middle of a frame.
    socket.write_all(b"\0\x11\0").await?;
    Ok(admitted)
}

/// Reads the statistics of the server under load, and edits a rule that is saved to a watched file.
pub(crate) async fn dashboard(sentinel: &Sentinel, duration: Duration) -> Outcome<Finding> {
    let (folder, silent) = (TempDir::new()?, TcpListener::bind("127.0.0.1:0").await?);
    let file = RuleFile::new(folder.path().join("authority.yaml")).kind(RuleKind::Authority).optional();
    file.watch(sentinel).await?;
    let dashboard = Dashboard::unauthenticated(sentinel, "soak", silent.local_addr()?.to_string());
    let port = dashboard.allow("127.0.0.1").save_to(file.writable()).start().await?.addr();

    let (client, end, mut edits, mut wrong) = (Client::builder().no_proxy().build()?, Instant::now() + duration, 0, 0);
    while Instant::now() < end {
        sleep(Duration::from_secs(2)).await;
        edits += 1;
        let edit = format!(r#"setRules?type=authority&data=[{{"resource":"admin","limitApp":"ops-{edits}"}}]"#);
        for command in ["metric?startTime=0", "jsonTree", "clusterNode", &edit] {
            wrong += u32::from(
                client
                    .get(format!("http://{port}/{command}"))
                    .send()
                    .await?
                    .error_for_status()?
                    .text()
                    .await?
                    .is_empty(),
            );
        }
        wrong += u32::from(file.read()?.rules != sentinel.rules_of(&[RuleKind::Authority]));
    }
    Ok(Finding { holds: wrong == 0, text: format!("dashboard: {edits} edits saved and charts drawn, {wrong} wrong") })
}
