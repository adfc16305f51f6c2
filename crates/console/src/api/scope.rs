//! Whether a request is about this process or about its fleet.

use std::{sync::Arc, time::Duration};

use axum::{
    extract::{FromRequestParts, Query},
    http::{StatusCode, request::Parts},
    response::{IntoResponse, Response},
};
use serde::Deserialize;
use tokio::{
    sync::Mutex,
    task::spawn_blocking,
    time::{Instant, sleep},
};
use tower_sentinel_core::cluster::ServiceError;
use tower_sentinel_fleet::{Fleet, Order, View};

use super::Api;
use crate::problem::Problem;

/// A page asks several things at once, which share one reading.
const FRESH: Duration = Duration::from_millis(250);
/// Replicas hear that details are wanted when they next publish, and publish them the time after.
const DETAILS_COME: Duration = Duration::from_millis(2500);

/// The fleet, if the request has `scope=fleet`.
pub(super) struct Scope(pub(super) Option<FleetScope>);

#[derive(Deserialize)]
struct Asked {
    #[serde(default)]
    scope: Name,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Name {
    #[default]
    #[serde(alias = "local")]
    Process,
    Fleet,
}

impl FromRequestParts<Api> for Scope {
    type Rejection = Response;

    async fn from_request_parts(parts: &mut Parts, api: &Api) -> Result<Self, Response> {
        let Query(Asked { scope }) = Query::try_from_uri(&parts.uri).map_err(IntoResponse::into_response)?;
        let Name::Fleet = scope else { return Ok(Self(None)) };
        let alone =
            || Problem::new(StatusCode::BAD_REQUEST, "this process is in no fleet: it shares no limits through Redis");
        let fleet = Fleet::of(&api.sentinel).ok_or_else(|| alone().into_response())?;
        Ok(Self(Some(FleetScope { fleet, last: api.last_view.clone() })))
    }
}

impl Scope {
    pub(super) async fn view(&self) -> Result<Option<Arc<View>>, Problem> {
        self.view_with(None, |_| true).await
    }

    /// The view, once it `has` the details of the `topic`, which replicas publish only when they are asked to.
    pub(super) async fn view_with(
        &self,
        topic: Option<&str>,
        has: impl Fn(&View) -> bool,
    ) -> Result<Option<Arc<View>>, Problem> {
        let Some(scope) = &self.0 else { return Ok(None) };
        let (deadline, mut view) = (Instant::now() + DETAILS_COME, scope.view().await?);
        if let Some(topic) = topic {
            scope.fleet.watch(topic).await.map_err(away)?;
        }
        while !has(&view) {
            if Instant::now() > deadline {
                return Err(Problem::new(
                    StatusCode::SERVICE_UNAVAILABLE,
                    "some replica has yet to publish these details",
                ));
            }
            sleep(FRESH).await;
            view = scope.view().await?;
        }
        Ok(Some(view))
    }

    /// The view, with the details of `resource` if one is named.
    pub(super) async fn view_of(&self, resource: Option<&str>) -> Result<Option<Arc<View>>, Problem> {
        let has =
            |view: &View| resource.and_then(|name| view.sum.resource(name)).is_none_or(|row| row.detail.is_some());
        self.view_with(resource, has).await
    }
}

pub(super) struct FleetScope {
    fleet: Fleet,
    last: Arc<LastView>,
}

/// With the time at which it was read.
pub(super) type LastView = Mutex<Option<(Instant, Result<Arc<View>, Problem>)>>;

impl FleetScope {
    pub(super) async fn view(&self) -> Result<Arc<View>, Problem> {
        let mut last = self.last.lock().await;
        if let Some((_, view)) = last.as_ref().filter(|(read, _)| read.elapsed() < FRESH) {
            return view.clone();
        }
        let view = async { Ok(Arc::new(spawn_blocking(self.fleet.read().await.map_err(away)?).await?)) }.await;
        last.insert((Instant::now(), view)).1.clone()
    }

    pub(super) async fn order(&self, order: &Order) -> Result<(), Problem> {
        self.fleet.order(order).await.map_err(away)?;
        *self.last.lock().await = None;
        Ok(())
    }
}

fn away(cause: ServiceError) -> Problem {
    Problem::new(StatusCode::SERVICE_UNAVAILABLE, format!("the fleet's Redis does not answer: {cause}"))
}
