//! Tests of tower-sentinel as its users see it. Each folder under `tests/` is one test program.

#[doc = include_str!("../../docs/rules.md")]
#[cfg(doctest)]
struct RulesPage;

#[doc = include_str!("../../docs/rule-files.md")]
#[cfg(doctest)]
struct RuleFilesPage;
