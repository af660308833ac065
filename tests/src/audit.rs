//! Queries on the API server's audit log, which shows what Plimsoll really sent.

use std::fs;

use anyhow::Result;
use serde_json::Value;

use crate::{Cluster, NAMESPACE};

const READ_VERBS: [&str; 3] = ["get", "list", "watch"];

impl Cluster {
    /// Returns one audit record for each request by a service account whose name starts with
    /// `account_prefix`. The log holds every write, but only the agents' reads.
    pub fn requests_by(&self, account_prefix: &str) -> Result<Vec<Value>> {
        let username = format!("\"username\":\"system:serviceaccount:{NAMESPACE}:{account_prefix}");
        let log = fs::read_to_string(self.audit_log())?;

        let records = log
            .lines()
            .filter(|line| line.contains(&username))
            .filter_map(|line| serde_json::from_str(line).ok())
            .filter(is_first_record_of_request);
        Ok(records.collect())
    }

    /// Returns the records of [`Cluster::requests_by`] without reads and dry runs.
    pub fn writes_by(&self, account_prefix: &str) -> Result<Vec<Value>> {
        let mut records = self.requests_by(account_prefix)?;
        records.retain(is_real_write);
        Ok(records)
    }
}

/// A watch is logged twice: when it starts, and when it ends.
fn is_first_record_of_request(record: &Value) -> bool {
    record["verb"] != "watch" || record["stage"] == "ResponseStarted"
}

fn is_real_write(record: &Value) -> bool {
    let is_read = READ_VERBS.iter().any(|verb| record["verb"] == *verb);
    let is_dry_run = record["requestURI"].to_string().contains("dryRun");
    !is_read && !is_dry_run
}
