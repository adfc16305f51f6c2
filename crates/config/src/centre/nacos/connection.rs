//! One gRPC connection to Nacos. Each message is a JSON body with the name of its Java class.
//!
//! This is the one API that announces changes on every server since 2.0; the HTTP long poll ends with 3.1.

use std::{collections::HashMap, error::Error, time::Duration};

use futures::{StreamExt, channel::mpsc};
use http::uri::PathAndQuery;
use http_body_util::BodyExt;
use reqwest::{Client, Url};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::{
    task::JoinSet,
    time::{Instant, sleep, timeout},
};
use tonic::{Request, Status, body::Body, client::Grpc};
use tonic_prost::ProstCodec;
use tower::{service_fn, util::BoxCloneSyncService};
use tower_sentinel_core::rules::{RuleError, format::MAX_BYTES};

use crate::{
    centre::{TIMEOUT, refused, servers::Servers, unexpected},
    http::{failed, with_causes},
};

/// The gRPC port is this far above the main one.
const PORT_OFFSET: u16 = 1000;
/// The error code for a connection whose set-up the server has not finished.
const UNREGISTERED: u16 = 301;
/// The error code for a config that is locked for a moment.
const BEING_WRITTEN: u16 = 400;
pub(super) const RETRY: Duration = Duration::from_millis(20);

#[derive(Clone, prost::Message)]
struct Payload {
    #[prost(message, required, tag = "2")]
    metadata: Metadata,
    #[prost(message, required, tag = "3")]
    body: Json,
}

#[derive(Clone, prost::Message)]
struct Metadata {
    #[prost(string, tag = "3")]
    class: String,
    #[prost(map = "string, string", tag = "7")]
    headers: HashMap<String, String>,
}

#[derive(Clone, prost::Message)]
struct Json {
    #[prost(string, tag = "2")]
    text: String,
}

impl Payload {
    fn new(class: &str, body: &Value, token: Option<String>) -> Self {
        let headers = token.map(|token| ("accessToken".into(), token)).into_iter().collect();
        Self { metadata: Metadata { class: class.into(), headers }, body: Json { text: body.to_string() } }
    }

    fn message(&self) -> Result<Message, RuleError> {
        serde_json::from_str(&self.body.text).map_err(unexpected)
    }
}

/// The fields that are read from any of the server's messages.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Message {
    request_id: Option<String>,
    result_code: u16,
    pub(super) error_code: u16,
    pub(super) message: Option<String>,
    pub(super) content: Option<String>,
    pub(super) content_type: Option<String>,
    pub(super) md5: Option<String>,
    pub(super) last_modified: i64,
    pub(super) changed_configs: Option<Vec<Value>>,
}

impl Message {
    pub(super) fn succeeded(self) -> Result<Self, RuleError> {
        if self.result_code == 200 {
            Ok(self)
        } else {
            Err(refused(self.error_code, &self.message.unwrap_or_default()))
        }
    }
}

type Transport = BoxCloneSyncService<http::Request<Body>, http::Response<reqwest::Body>, reqwest::Error>;

/// Nacos knows a client by its TCP connection, so each has an HTTP client of its own.
pub(super) struct Connection {
    pub(super) server: Url,
    grpc: Grpc<Transport>,
    changes: mpsc::Receiver<()>,
    /// Ends with the connection.
    _listener: JoinSet<Result<(), RuleError>>,
}

impl Connection {
    pub(super) async fn open(servers: &Servers, server: Url, namespace: &str) -> Result<Self, RuleError> {
        let client = servers.client_builder().http2_prior_knowledge().build().map_err(failed)?;
        let port = server.port_or_known_default().and_then(|port| port.checked_add(PORT_OFFSET));
        let origin = port.zip(server.host()).map(|(port, host)| format!("{}://{host}:{port}", server.scheme()));
        let origin = origin.and_then(|origin| origin.parse().ok());
        let origin =
            origin.ok_or_else(|| RuleError::new("the port leaves no room for gRPC's, which is 1000 higher"))?;
        let grpc = Grpc::with_origin(transport(client), origin).max_decoding_message_size(MAX_BYTES as usize);
        unary(grpc.clone(), Payload::new("ServerCheckRequest", &json!({}), None)).await?.succeeded()?;

        let (changed, changes) = mpsc::channel(0);
        let mut listener = JoinSet::new();
        listener.spawn(listen(grpc.clone(), namespace.into(), changed));
        Ok(Self { server, grpc, changes, _listener: listener })
    }

    pub(super) async fn request(&self, class: &str, body: &Value, token: Option<String>) -> Result<Message, RuleError> {
        let (payload, deadline) = (Payload::new(class, body, token), Instant::now() + TIMEOUT);
        loop {
            let answer = unary(self.grpc.clone(), payload.clone()).await?;
            if ![UNREGISTERED, BEING_WRITTEN].contains(&answer.error_code) || Instant::now() > deadline {
                return Ok(answer);
            }
            sleep(RETRY).await;
        }
    }

    /// Waits for the server to announce a change. It is false once the connection has ended.
    pub(super) async fn changed(&mut self) -> bool {
        self.changes.next().await.is_some()
    }
}

/// gRPC over reqwest, so that certificates are set up as for the other config centres.
fn transport(client: Client) -> Transport {
    Transport::new(service_fn(move |request: http::Request<Body>| {
        let (client, request) =
            (client.clone(), request.map(|body| reqwest::Body::wrap_stream(body.into_data_stream())));
        async move { client.execute(request.try_into()?).await.map(http::Response::from) }
    }))
}

async fn unary(mut grpc: Grpc<Transport>, payload: Payload) -> Result<Message, RuleError> {
    let call = grpc.unary(Request::new(payload), PathAndQuery::from_static("/Request/request"), codec());
    let answer = timeout(TIMEOUT, call).await.map_err(|_| RuleError::new("the gRPC port did not answer in time"))?;
    answer.map_err(broken)?.get_ref().message()
}

/// Registers the connection, and acknowledges what the server sends on it.
async fn listen(mut grpc: Grpc<Transport>, namespace: String, mut changed: mpsc::Sender<()>) -> Result<(), RuleError> {
    let (replies, outgoing) = mpsc::unbounded();
    let reply = |class: &str, body| _ = replies.unbounded_send(Payload::new(class, &body, None));
    let labels = json!({"source": "sdk", "module": "config"});
    reply("ConnectionSetupRequest", json!({"clientVersion": "tower-sentinel", "tenant": namespace, "labels": labels}));
    let path = PathAndQuery::from_static("/BiRequestStream/requestBiStream");
    let mut incoming = grpc.streaming(Request::new(outgoing), path, codec()).await.map_err(broken)?.into_inner();
    while let Some(push) = incoming.message().await.map_err(broken)? {
        let subject = push.metadata.class.trim_end_matches("Request");
        reply(&format!("{subject}Response"), json!({"requestId": push.message()?.request_id, "resultCode": 200}));
        match subject {
            "ConfigChangeNotify" => _ = changed.try_send(()),
            "ConnectReset" => break,
            _ => {}
        }
    }
    Ok(())
}

fn codec() -> ProstCodec<Payload, Payload> {
    ProstCodec::default()
}

fn broken(status: Status) -> RuleError {
    let cause = status.source().map_or_else(|| RuleError::new(status.message()), with_causes);
    RuleError::new(format!("on the gRPC port: {cause}"))
}
