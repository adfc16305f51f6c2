//! Sentinel's rate limits, circuit breakers, hot-key limits and overload protection for tower and axum.
//!
//! A *resource* is anything with a name: a route, a function, a call to another service. [`Rules`] say what each may
//! take, in the format of Alibaba's Sentinel or with [typed builders](rules), and can be replaced while traffic runs.
//! A [`Sentinel`] holds the rules and the statistics. It admits each call, or refuses it with a [`Blocked`].
//!
//! ```
//! # #[cfg(all(feature = "axum", feature = "macros"))] {
//! use axum::{Router, extract::Path, routing::get};
//! use tower_sentinel::{Blocked, Rules, Sentinel, axum::SentinelLayer, sentinel_resource};
//!
//! let sentinel = Sentinel::global();
//! sentinel.load_rules(Rules::from_json(r#"{"flow": [
//!     {"resource": "/users/{id}", "count": 100},
//!     {"resource": "avatar", "count": 20}
//! ]}"#)?)?;
//!
//! // Over 100 requests a second, the route answers 429.
//! let app: Router = Router::new()
//!     .route("/users/{id}", get(|Path(id)| avatar(id)))
//!     .layer(SentinelLayer::new(sentinel));
//!
//! // Over 20 calls a second, `placeholder` answers instead.
//! #[sentinel_resource(name = "avatar", block_handler = placeholder)]
//! async fn avatar(id: u64) -> String {
//!     format!("/avatars/{id}.png")
//! }
//!
//! fn placeholder(_id: u64, _blocked: Blocked) -> String {
//!     "/avatars/default.png".into()
//! }
//! # }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! # Where to start
//!
//! | To protect | Use | A refused call is |
//! |---|---|---|
//! | The routes of an axum app | [`axum::SentinelLayer`] | A response: 429, 503 or 403 |
//! | Any other HTTP or gRPC server | [`layer::HttpLayer`] | A response, or a gRPC status |
//! | A client, or any tower service | [`layer::GuardLayer`] | An error |
//! | A function | [`sentinel_resource`] | Its error, or a handler's answer |
//! | A future, or a few lines | [`Resource::run`], [`Resource::try_enter`] | An `Err` |
//!
//! [`config`] reads rules from files and keeps them up to date. [`Sentinel::builder`] adds a [`Slot`] or a [`Listener`]
//! of your own, or a [`ManualClock`] for tests.
//!
//! # Features
//!
//! | Feature | Default | Adds |
//! |---|---|---|
//! | `axum` | yes | The [`axum`] module, and `IntoResponse` for [`Blocked`] and [`TimedOut`] |
//! | `macros` | yes | [`sentinel_resource`] |
//! | `config` | yes | The [`config`] module: YAML, TOML and watched files |
//! | `tokio` | yes | Waits on tokio's timer. Without it they use a timer thread, under any executor |
//! | `config-http`, `config-https` | no | Rules polled from a URL |
//! | `etcd`, `consul`, `nacos` | no | Rules from a config centre, in [`config`] |
//! | `dashboard` | no | The `dashboard` module: joins Java Sentinel's dashboard |
//! | `console` | no | The `console` module: an admin page and API, and Prometheus metrics |
//! | `prometheus` | no | The `metrics` module: Prometheus's text, with no web server |
//! | `metrics`, `opentelemetry` | no | The same metrics for the `metrics` facade, or for OpenTelemetry |
//! | `reqwest` | no | Middleware for reqwest clients, in [`layer`] |
//! | `redis` | no | The `redis` module: limits that hold across a fleet, and shared rules |

pub use tower_sentinel_core::*;
#[doc(inline)]
pub use tower_sentinel_layer as layer;

#[cfg(feature = "axum")]
#[doc(inline)]
pub use tower_sentinel_axum as axum;

#[cfg(feature = "config")]
#[doc(inline)]
pub use tower_sentinel_config as config;

#[cfg(feature = "console")]
#[doc(inline)]
pub use tower_sentinel_console as console;

#[cfg(feature = "dashboard")]
#[doc(inline)]
pub use tower_sentinel_dashboard as dashboard;

#[cfg(feature = "prometheus")]
#[doc(inline)]
pub use tower_sentinel_metrics as metrics;

#[cfg(feature = "redis")]
#[doc(inline)]
pub use tower_sentinel_redis as redis;

/// Guards a function as a resource: each call is checked against the rules, and counted.
///
/// ```
/// use tower_sentinel::{Blocked, Rules, Sentinel, rules::FlowRule, sentinel_resource};
///
/// #[sentinel_resource(name = "quote", block_handler = busy)]
/// fn quote(id: u64) -> String {
///     format!("quote {id}")
/// }
///
/// fn busy(id: u64, _blocked: Blocked) -> String {
///     format!("no quote for {id} just now")
/// }
///
/// Sentinel::global().load_rules(Rules::new().with(FlowRule::qps("quote", 1)))?;
/// assert_eq!(quote(1), "quote 1");
/// assert_eq!(quote(2), "no quote for 2 just now");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// It works on sync and async functions, methods and axum handlers. The call joins the enclosing [`Context`], and so
/// has a request's origin and the `Sentinel` of its Layer. Outside any context it uses [`Sentinel::global`].
///
/// A refused call goes to the block handler, or else to the fallback. With neither, it returns `Err(E::from(blocked))`,
/// or the default HTTP answer from a function that returns a response.
///
/// | Option | Meaning |
/// |---|---|
/// | `name = "quote"` | The resource. The default is the function's path, such as `shop::Prices::quote` |
/// | `block_handler = f` | Answers a refused call. It gets the arguments, `self` included, and then the [`Blocked`] |
/// | `fallback = f` | Answers a failed call. It gets the error |
/// | `fallback_args(a, ..)` | Clones of these go to the fallback, before the error |
/// | `is_failure = f` | Says whether an `&E` counts for breakers and goes to the fallback. By default errors do |
/// | `timeout = duration` | Stops an async body, and fails with `E::from(`[`TimedOut`]`)` |
/// | `args(a, ..)` | The values that param flow rules see. Each is [`ToArg`] |
/// | `origin = name` | The caller, in place of the context's |
/// | `count = n` | How much of a limit the call takes |
/// | `prioritized`, `prioritized = test` | See [`Call::prioritized`] |
/// | `inbound` | Puts the function under system rules |
/// | `blocking` | Lets a sync function sleep for its turn. Without it, a call that would have to wait is refused |
/// | `resource_type = kind` | The [`ResourceType`] that snapshots show |
/// | `sentinel = handle` | The [`Sentinel`] to use |
/// | `crate = path` | This crate, if it was renamed |
///
/// Values are expressions, and can use the function's arguments. A handler or fallback is a function or a closure, and
/// may be async if the annotated function is.
#[cfg(feature = "macros")]
pub use tower_sentinel_macros::sentinel_resource;

#[cfg(feature = "macros")]
#[doc(hidden)]
#[path = "macro_support/mod.rs"]
pub mod __private;
