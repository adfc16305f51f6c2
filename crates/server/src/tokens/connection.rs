//! One Java client's connection. Its requests overlap, and are answered as each is decided.

use std::{io, sync::Arc, time::Duration};

use futures::{FutureExt, SinkExt, StreamExt, stream};
use tokio::{
    net::{TcpListener, TcpStream},
    task::spawn_blocking,
    time::timeout,
};
use tokio_util::{codec::Framed, sync::CancellationToken};

use super::{
    frame::{self, Answer, Malformed, Request},
    namespaces::{Client, Namespaces},
};
use crate::port::Ports;

const MAX_CONNECTIONS: usize = 10_000;
/// Further requests wait in the socket.
const MAX_OVERLAP: usize = 1024;
/// As on Java's server. Its client then connects again.
const IDLE: Duration = Duration::from_secs(600);
const WRITE_DEADLINE: Duration = Duration::from_secs(10);

pub(crate) fn serve(ports: &Ports, listener: TcpListener, namespaces: Arc<Namespaces>) {
    ports.open(listener, MAX_CONNECTIONS, move |socket, closing| converse(socket, closing, namespaces.clone()));
}

async fn converse(socket: TcpStream, closing: CancellationToken, namespaces: Arc<Namespaces>) -> io::Result<()> {
    let (mut sink, frames) = Framed::new(socket, frame::codec()).split();
    let (frames, client) = (frames.take_until(closing.cancelled_owned()).boxed(), Arc::new(namespaces.stranger()));
    let requests = stream::unfold((frames, client), async |(mut frames, mut client)| {
        let (header, request) = frame::read(&timeout(IDLE, frames.next()).await.ok()??.ok()?).ok()?;
        // This comes before the next frame, which is counted in the namespace.
        if let Ok(Request::Ping { namespace }) = &request
            && !namespace.trim().is_empty()
            && !client.is_in(namespace)
        {
            let namespace = namespace.clone();
            client = Arc::new(spawn_blocking(move || client.join(namespace)).await.ok()?);
        }
        Some((answer(client.clone(), request).map(move |answer| frame::write(header, answer)), (frames, client)))
    });
    let mut batches = requests.buffer_unordered(MAX_OVERLAP).ready_chunks(MAX_OVERLAP).boxed();
    while let Some(answers) = batches.next().await {
        timeout(WRITE_DEADLINE, sink.send_all(&mut stream::iter(answers).map(Ok))).await??;
    }
    Ok(())
}

async fn answer(client: Arc<Client>, request: Result<Request, Malformed>) -> Answer {
    match request {
        Ok(Request::Tokens { flow_id, count, values }) => client.request(flow_id, count, values).await,
        Ok(Request::Ping { namespace }) if client.is_in(&namespace) => Answer::Ok(client.peers().into()),
        Ok(Request::Ping { .. }) => Answer::Failed,
        Err(Malformed) => Answer::BadRequest,
    }
}
