//! A user's password, and the expiring token that a server gives for it.

use std::{fmt, sync::Arc};

use parking_lot::Mutex;
use tower_sentinel_core::rules::RuleError;

#[derive(Clone)]
pub(super) struct Login {
    pub(super) user: String,
    pub(super) password: String,
    token: Arc<Mutex<Option<String>>>,
}

impl Login {
    pub(super) fn new(user: String, password: String) -> Self {
        Self { user, password, token: Arc::default() }
    }

    /// The last token, or else the one that `log_in` gets.
    pub(super) async fn token(
        &self,
        log_in: impl Future<Output = Result<String, RuleError>>,
    ) -> Result<String, RuleError> {
        if let Some(token) = self.token.lock().clone() {
            return Ok(token);
        }
        let token =
            log_in.await.map_err(|error| RuleError::new(format!("cannot log in as {:?}: {error}", self.user)))?;
        Ok(self.token.lock().insert(token).clone())
    }

    /// Forgets a token that a server has refused.
    pub(super) fn expire(&self) {
        self.token.lock().take();
    }
}

impl fmt::Debug for Login {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Login").field("user", &self.user).finish_non_exhaustive()
    }
}
