//! What stands in front of the handlers.

use axum::Router;
use tower_sentinel::{
    Rules, Sentinel,
    axum::SentinelLayer,
    layer::OriginSource,
    rules::{FlowRule, SystemRule},
};

use crate::Error;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Protection {
    None,
    Tower,
    TowerResilience,
    LittleLoadshedder,
    Sentinel,
}

impl Protection {
    pub(crate) const ALL: [Self; 5] =
        [Self::None, Self::Tower, Self::TowerResilience, Self::LittleLoadshedder, Self::Sentinel];

    pub(crate) fn name(self) -> &'static str {
        ["none", "tower", "tower-resilience", "little-loadshedder", "sentinel"][self as usize]
    }

    pub(crate) fn title(self) -> &'static str {
        match self {
            Self::None => "No protection",
            Self::Tower => "tower, tuned by hand",
            Self::TowerResilience => "tower-resilience Vegas",
            Self::LittleLoadshedder => "little-loadshedder",
            Self::Sentinel => "tower-sentinel",
        }
    }

    pub(crate) fn is_built(self) -> bool {
        cfg!(feature = "overload-peers") || matches!(self, Self::None | Self::Sentinel)
    }

    /// `limit` is the concurrency that has been tuned by hand.
    #[cfg_attr(not(feature = "overload-peers"), expect(unused_variables))]
    pub(crate) fn around(self, routes: Router, limit: usize) -> Result<Router, Error> {
        match self {
            Self::None => Ok(routes),
            Self::Sentinel => {
                let sentinel = Sentinel::global().clone();
                sentinel.load_rules(Rules::new().with(SystemRule::adaptive()).with(FlowRule::adaptive("query")))?;
                Ok(routes.layer(SentinelLayer::new(sentinel).origin(OriginSource::header("x-caller"))))
            }
            #[cfg(feature = "overload-peers")]
            _ => self.peer_around(routes, limit),
            #[cfg(not(feature = "overload-peers"))]
            _ => Err("the peers need the feature overload-peers".into()),
        }
    }

    /// Each peer wraps the whole router once, since a layer on routes would get new state for each connection.
    #[cfg(feature = "overload-peers")]
    fn peer_around(self, routes: Router, limit: usize) -> Result<Router, Error> {
        use axum::{error_handling::HandleErrorLayer, http::StatusCode, response::IntoResponse};
        use little_loadshedder::{LoadShedLayer, LoadShedResponse};
        use tower::{BoxError, ServiceBuilder};
        use tower_resilience_adaptive::{AdaptiveLimiterLayer, Vegas};

        const REFUSED: StatusCode = StatusCode::SERVICE_UNAVAILABLE;
        let (outer, routes) = (Router::new(), routes.with_state(()));
        let shedding = ServiceBuilder::new().layer(HandleErrorLayer::new(async |_: BoxError| REFUSED)).load_shed();
        Ok(match self {
            Self::Tower => outer.fallback_service(shedding.concurrency_limit(limit).service(routes)),
            Self::TowerResilience => {
                let vegas = AdaptiveLimiterLayer::new(Vegas::builder().build()?);
                outer.fallback_service(shedding.layer(vegas).service(routes))
            }
            _ => {
                let answer = |response| match response {
                    LoadShedResponse::Inner(response) => response,
                    LoadShedResponse::Overload => REFUSED.into_response(),
                };
                let shedder = LoadShedLayer::new(0.1, std::time::Duration::from_millis(100));
                outer.fallback_service(ServiceBuilder::new().map_response(answer).layer(shedder).service(routes))
            }
        })
    }
}
