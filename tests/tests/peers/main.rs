//! Against real servers and clients, which `.ci/run` installs.

mod centres;
mod credentials;
mod process;
mod servers;
