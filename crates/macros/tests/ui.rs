//! The compiler's answers to misuse. Renew them with `TRYBUILD=overwrite`.
//!
//! They are here, not with the macro's other tests, because trybuild builds all of a package's dev-dependencies again.

#[test]
fn misuse_is_a_compile_error_in_plain_words() {
    trybuild::TestCases::new().compile_fail("tests/ui/*.rs");
}
