//! The service `demo.Echo` and its client, with text for messages. They stand in for what `protoc` would generate.

use std::{
    convert::Infallible,
    task::{Context, Poll},
};

use bytes::{Buf, BufMut, Bytes};
use futures::{FutureExt, StreamExt, future::BoxFuture, stream};
use tonic::{
    Request, Response, Status,
    body::Body,
    client::GrpcService,
    codec::{Codec, DecodeBuf, Decoder, EncodeBuf, Encoder},
    codegen::{Body as HttpBody, StdError, http},
    server::NamedService,
};
use tower::{Service, service_fn};

/// `Say` echoes. `Break` echoes and then fails, `Miss` blames the caller, and `Watch` echoes and never ends.
#[derive(Clone)]
pub(crate) struct Echo;

impl NamedService for Echo {
    const NAME: &str = "demo.Echo";
}

impl Service<http::Request<Body>> for Echo {
    type Response = http::Response<Body>;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Self::Response, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: http::Request<Body>) -> Self::Future {
        let end = match request.uri().path() {
            "/demo.Echo/Say" => Ok(stream::empty().boxed()),
            "/demo.Echo/Break" => Ok(stream::iter([Err(Status::internal("out of order"))]).boxed()),
            "/demo.Echo/Watch" => Ok(stream::pending().boxed()),
            "/demo.Echo/Miss" => Err(Status::not_found("no such thing")),
            _ => Err(Status::unimplemented("no such method")),
        };
        let mut end = Some(end);
        let method = service_fn(move |request: Request<String>| {
            let end = end.take().expect("a request has one message");
            async { end.map(|end| Response::new(stream::iter([Ok(request.into_inner())]).chain(end))) }
        });
        async { Ok(tonic::server::Grpc::new(Text).server_streaming(method, request).await) }.boxed()
    }
}

/// Calls a method, and returns the stream of its replies.
pub(crate) async fn open<T>(channel: T, method: &str, text: &str) -> Result<tonic::Streaming<String>, Status>
where
    T: GrpcService<Body, ResponseBody: HttpBody<Data = Bytes, Error: Into<StdError>> + Send + 'static>,
{
    let mut client = tonic::client::Grpc::new(channel);
    client.ready().await.map_err(|error| Status::from_error(error.into()))?;
    let path = format!("/demo.Echo/{method}").parse().map_err(|_| Status::invalid_argument("bad method name"))?;
    Ok(client.server_streaming(Request::new(text.to_owned()), path, Text).await?.into_inner())
}

/// Calls a method, and returns all its replies.
pub(crate) async fn call<T>(channel: T, method: &str, text: &str) -> Result<String, Status>
where
    T: GrpcService<Body, ResponseBody: HttpBody<Data = Bytes, Error: Into<StdError>> + Send + 'static>,
{
    futures::TryStreamExt::try_collect(open(channel, method, text).await?).await
}

struct Text;

impl Codec for Text {
    type Encode = String;
    type Decode = String;
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        Self
    }

    fn decoder(&mut self) -> Self {
        Self
    }
}

impl Encoder for Text {
    type Item = String;
    type Error = Status;

    fn encode(&mut self, text: String, buffer: &mut EncodeBuf<'_>) -> Result<(), Status> {
        buffer.put_slice(text.as_bytes());
        Ok(())
    }
}

impl Decoder for Text {
    type Item = String;
    type Error = Status;

    fn decode(&mut self, buffer: &mut DecodeBuf<'_>) -> Result<Option<String>, Status> {
        Ok(Some(String::from_utf8_lossy(&buffer.copy_to_bytes(buffer.remaining())).into()))
    }
}
