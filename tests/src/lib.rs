//! Tests against a real kernel and a real cluster. The suites are in `tests/`; see
//! `docs/development.md` for how to run them.
