//! Reads the engine without holding up the application's requests.

use std::sync::Arc;

use axum::response::{IntoResponse, Response};
use tokio::{sync::Mutex, task::spawn_blocking};
use tower_sentinel_core::Sentinel;

use crate::problem::Problem;

/// A reading may walk every resource, so it runs off the executor. They take turns, and so use one core at most.
#[derive(Clone, Debug)]
pub(crate) struct Reader {
    sentinel: Sentinel,
    turn: Arc<Mutex<()>>,
}

impl Reader {
    pub(crate) fn new(sentinel: Sentinel) -> Self {
        Self { sentinel, turn: Arc::default() }
    }

    pub(crate) async fn read<R: IntoResponse>(self, read: impl FnOnce(&Sentinel) -> R + Send + 'static) -> Response {
        let turn = self.turn.lock_owned().await;
        let reading = spawn_blocking(move || {
            // The turn lasts as long as the work, even if the client has gone.
            let _turn = turn;
            read(&self.sentinel).into_response()
        });
        reading.await.map_err(Problem::from).into_response()
    }
}
