//! Tests that repeat or soak have a short form, and a long one on request.

use std::env;

const VARIABLE: &str = "PLIMSOLL_TEST_LONG";

/// Whether to run the repeats, soaks and comparisons that the figures in the docs come from.
pub fn is_long_run() -> bool {
    env::var_os(VARIABLE).is_some_and(|value| !value.is_empty() && value != "0")
}
