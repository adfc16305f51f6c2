//! HTTP clients that do as little as they can, so that one core can overload the server tenfold.

use std::{cell::RefCell, net::SocketAddr};

use axum::{body::Bytes, http::Request};
use h2::client::SendRequest;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    sync::Mutex,
};

use crate::{Error, cells::Transport};

pub(crate) enum Client {
    /// With its idle connections, if it keeps them. It opens another whenever there is none.
    Http1(SocketAddr, Option<RefCell<Vec<TcpStream>>>),
    /// All on one connection. Requests beyond the server's limit on streams wait here.
    Http2(SocketAddr, Mutex<SendRequest<Bytes>>),
}

impl Client {
    pub(crate) async fn new(server: SocketAddr, transport: Transport) -> Result<Self, Error> {
        Ok(match transport {
            Transport::KeepAlive => Self::Http1(server, Some(RefCell::default())),
            Transport::Connections => Self::Http1(server, None),
            Transport::Http2 => Self::Http2(server, Mutex::new(connect_http2(server).await?)),
        })
    }

    /// The response's status. Dropping this hangs up.
    pub(crate) async fn get(&self, route: &str, caller: Option<&str>) -> Result<u16, Error> {
        match self {
            Self::Http1(server, idle) => {
                let reused = idle.as_ref().and_then(|idle| idle.borrow_mut().pop());
                let caller = caller.map(|name| format!("x-caller: {name}\r\n")).unwrap_or_default();
                let mut stream = if let Some(stream) = reused { stream } else { connect(*server).await? };
                stream
                    .write_all(format!("GET /{route} HTTP/1.1\r\nhost: localhost\r\n{caller}\r\n").as_bytes())
                    .await?;
                let status = read_response(&mut stream).await?;
                if let Some(idle) = idle {
                    idle.borrow_mut().push(stream);
                }
                Ok(status)
            }
            Self::Http2(server, shared) => {
                let request = Request::get(format!("http://localhost/{route}")).body(())?;
                let mut shared = shared.lock().await;
                let mut sender = match shared.clone().ready().await {
                    Ok(sender) => sender,
                    // The server closes a connection on which too many requests are cancelled.
                    Err(_) => {
                        *shared = connect_http2(*server).await?;
                        shared.clone()
                    }
                };
                drop(shared);
                let (head, mut body) = sender.send_request(request, true)?.0.await?.into_parts();
                while let Some(chunk) = body.data().await {
                    body.flow_control().release_capacity(chunk?.len())?;
                }
                Ok(head.status.as_u16())
            }
        }
    }
}

async fn connect(server: SocketAddr) -> Result<TcpStream, Error> {
    let stream = TcpStream::connect(server).await?;
    stream.set_nodelay(true)?;
    // Without this, closed connections would use up the local ports.
    stream.set_zero_linger()?;
    Ok(stream)
}

async fn connect_http2(server: SocketAddr) -> Result<SendRequest<Bytes>, Error> {
    // Until the server's settings arrive, this is the limit that hyper's client assumes.
    let (sender, connection) =
        h2::client::Builder::new().initial_max_send_streams(100).handshake(connect(server).await?).await?;
    tokio::spawn(connection);
    Ok(sender)
}

async fn read_response(stream: &mut TcpStream) -> Result<u16, Error> {
    let mut received = Vec::with_capacity(512);
    while stream.read_buf(&mut received).await? > 0 {
        let Some((head, body)) = str::from_utf8(&received)?.split_once("\r\n\r\n") else { continue };
        let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")).ok_or("no length")?;
        if body.len() >= length.parse()? {
            return Ok(head.split(' ').nth(1).ok_or("no status")?.parse()?);
        }
    }
    Err("the server closed the connection".into())
}
