//! The console as operators use it: over loopback sockets, with promtool, and in a browser.

mod api;
mod browser;
mod chromium;
mod edits;
mod fleet;
mod guards;
mod metrics;
mod patterns;
mod prometheus;
mod proxy;
mod quotas;
mod redis;
mod rules;
mod site;
mod truth;
mod unwritable;
