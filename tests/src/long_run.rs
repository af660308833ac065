//! The switch between the short and the long form of the tests that repeat or soak.

use std::env;

const LONG_RUN_VARIABLE: &str = "PLIMSOLL_TEST_LONG";

/// Returns whether to run the repeats, soaks and comparisons from which the measurements in the
/// docs come.
pub fn is_long_run() -> bool {
    env::var_os(LONG_RUN_VARIABLE).is_some_and(|value| !value.is_empty() && value != "0")
}
