//! Against real servers and clients, which `.ci/run` installs.

#![cfg(unix)]

mod centres;
mod credentials;
mod envoy;
mod java;
mod process;
mod serve;
mod servers;
