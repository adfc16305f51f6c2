//! What gateway rules need from a request: its API groups, and its keys.

mod groups;
mod keys;
mod spelling;

pub(crate) use self::keys::{Keys, is_crowded};
pub use self::{groups::ApiGroups, keys::key_in};
