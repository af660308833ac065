//! Keeps what is needed to understand a failure after the lab has gone.

use std::path::PathBuf;
use std::time::UNIX_EPOCH;

use anyhow::Result;

use super::Lab;
use crate::files;

const JOURNAL: &str = "journalctl --output=short-precise";
const POD_LOGS: &str = "find /var/log/pods -type f -exec tail --verbose --lines=+1 {} +";

impl Lab {
    /// Copies the logs of the control plane, the guest and its pods to a new folder.
    pub fn save_logs(&self) -> Result<PathBuf> {
        let now = UNIX_EPOCH.elapsed()?.as_secs();
        let dir = files::target().join(format!("lab-logs/{now}-{}", self.name()));
        for (name, log) in files::read_tree(&self.dir.join("logs"))? {
            files::write(&dir.join(name), log)?;
        }
        let get = |kinds, format| {
            self.kubectl(&[
                "get",
                kinds,
                "--all-namespaces",
                format,
                "--request-timeout=30s",
            ])
        };
        let mut reports = vec![
            (
                "events.log".into(),
                get("events", "--sort-by=.metadata.creationTimestamp"),
            ),
            (
                "objects.yaml".into(),
                get("nodes,pods,daemonsets,deployments", "--output=yaml"),
            ),
        ];
        for guest in self.guests() {
            for (name, script) in [("journal", JOURNAL), ("pods", POD_LOGS)] {
                let report = self.on(&guest.name())?.exec(script);
                reports.push((guest.numbered(name) + ".log", report));
            }
        }
        for (name, report) in reports {
            // Logs matter most when part of the lab is broken, so keep whatever there is.
            files::write(
                &dir.join(name),
                report.unwrap_or_else(|error| format!("{error:#}\n")),
            )?;
        }
        Ok(dir)
    }
}
