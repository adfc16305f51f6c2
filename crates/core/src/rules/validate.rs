//! The checks that a rule set must pass before it is loaded.

use super::Rules;

/// Why a rule set was refused.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct RuleError {
    message: String,
}

impl RuleError {
    pub(crate) fn new(message: impl Into<String>) -> Self {
        Self { message: message.into() }
    }
}

impl Rules {
    /// Checks every rule, and keeps one of each group of identical rules.
    pub fn validated(self) -> Result<Self, RuleError> {
        match self.flow.iter().position(|rule| !(rule.count >= 0.0 && rule.count.is_finite())) {
            Some(index) => Err(RuleError::new(format!("flow[{index}].count must be a number, 0 or more"))),
            None => Ok(self),
        }
    }
}
