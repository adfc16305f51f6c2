//! What gateway rules need from a request: its API groups, and its keys.

mod groups;
mod keys;
mod spelling;

pub use self::groups::ApiGroups;
pub(crate) use self::keys::{Keys, is_crowded};
pub use keys::key_in;
