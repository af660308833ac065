//! Saves a lab's logs and objects, so that a failure can be understood after the lab has gone.

use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use anyhow::Result;

use super::Lab;
use crate::files;

const PRINT_JOURNAL: &str = "journalctl --output=short-precise";
const PRINT_POD_LOGS: &str = "find /var/log/pods -type f -exec tail --verbose --lines=+1 {} +";

impl Lab {
    /// Copies the logs of the control plane, the guests and their pods to a new folder under
    /// `target/lab-logs`, and returns that folder.
    pub(crate) fn save_logs(&self) -> Result<PathBuf> {
        let unix_time = UNIX_EPOCH.elapsed()?.as_secs();
        let dir = files::target().join(format!("lab-logs/{unix_time}-{}", self.name()));

        for (name, contents) in files::read_tree(&self.dir.join("logs"))? {
            files::write(&dir.join(name), contents)?;
        }

        let events = self.list_all("events", "--sort-by=.metadata.creationTimestamp");
        save_output(&dir.join("events.log"), events)?;
        let objects = self.list_all("nodes,pods,daemonsets,deployments", "--output=yaml");
        save_output(&dir.join("objects.yaml"), objects)?;

        for guest in self.guests() {
            let node = self.on_guest(guest);
            for (log_name, script) in [("journal", PRINT_JOURNAL), ("pods", PRINT_POD_LOGS)] {
                let path = dir.join(format!("{}.log", guest.numbered(log_name)));
                save_output(&path, node.exec(script))?;
            }
        }
        Ok(dir)
    }

    /// Returns what `kubectl get` prints for these kinds in all namespaces.
    fn list_all(&self, kinds: &str, format_flag: &str) -> Result<String> {
        let timeout = "--request-timeout=30s";
        self.kubectl(&["get", kinds, "--all-namespaces", format_flag, timeout])
    }
}

/// Writes a command's output, or else its error. Logs matter most when a part of the lab is broken,
/// so a failed command must not keep the others from being saved.
fn save_output(path: &Path, output: Result<String>) -> Result<()> {
    let text = output.unwrap_or_else(|error| format!("{error:#}\n"));
    files::write(path, text)
}
