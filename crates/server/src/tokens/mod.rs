//! The token server of Java Sentinel.

mod connection;
mod flows;
mod frame;
mod namespaces;

pub(crate) use self::{
    connection::serve,
    namespaces::{Namespaces, Shared},
};
