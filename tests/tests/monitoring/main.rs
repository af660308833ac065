//! Against a real Prometheus on loopback.

mod history;
