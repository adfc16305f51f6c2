//! What gateway rules need from a request: its API groups, and its keys.

mod keys;

pub use self::keys::key_in;
pub(crate) use self::keys::{Keys, is_crowded};
