//! Accepts connections, up to a limit, until the server shuts down.

use std::sync::Arc;

use axum::serve::Listener;
use tokio::{
    net::{TcpListener, TcpStream},
    sync::Semaphore,
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

#[derive(Debug, Default)]
pub(crate) struct Ports {
    closing: CancellationToken,
    tasks: TaskTracker,
}

impl Ports {
    /// Gives `serve` each connection, with a token that says when to finish. Those beyond `limit` are closed at once,
    /// so that their clients go to another server.
    pub(crate) fn open<F>(
        &self,
        mut listener: TcpListener,
        limit: usize,
        serve: impl Fn(TcpStream, CancellationToken) -> F + Send + 'static,
    ) where
        F: Future + Send + 'static,
    {
        let (closing, tasks, room) = (self.closing.clone(), self.tasks.clone(), Arc::new(Semaphore::new(limit)));
        self.tasks.spawn(async move {
            let mut was_full = false;
            while let Some((socket, _)) = closing.run_until_cancelled(Listener::accept(&mut listener)).await {
                let place = room.clone().try_acquire_owned();
                if place.is_err() && !was_full {
                    tracing::warn!(target: "tower_sentinel", limit, "a port is at its limit of connections");
                }
                was_full = place.is_err();
                if let Ok(place) = place {
                    socket.set_nodelay(true).ok();
                    // A token of its own keeps the connections from sharing a lock.
                    let connection = serve(socket, closing.child_token());
                    tasks.spawn(async move { drop((connection.await, place)) });
                }
            }
        });
    }

    /// Returns once every connection has ended.
    pub(crate) async fn close(&self) {
        self.closing.cancel();
        self.tasks.close();
        self.tasks.wait().await;
    }
}
