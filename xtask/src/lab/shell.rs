//! Commands and files in the guest.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};

use super::{Guest, Lab};
use crate::files;
use crate::run::Run;

const SSH_OPTIONS: [&str; 12] = [
    "BatchMode=yes",
    "IdentityAgent=none",
    "LogLevel=ERROR",
    // Only the guest can answer in the lab's namespace.
    "StrictHostKeyChecking=no",
    "UserKnownHostsFile=/dev/null",
    // The default exchange is slow under emulation.
    "KexAlgorithms=curve25519-sha256",
    // Even so a handshake costs more than most commands, so they share one connection.
    "ControlMaster=auto",
    "ControlPath=ssh-%h",
    "ControlPersist=10m",
    // A guest that hangs fails the command, and one that is only slow does not.
    "ConnectTimeout=120",
    "ServerAliveInterval=30",
    "ServerAliveCountMax=4",
];

impl Lab {
    /// Runs a shell script as root in the guest, and returns its standard output.
    pub fn exec(&self, script: &str) -> Result<String> {
        self.guest_command(script).read()
    }

    /// A command whose streams and exit code are those of `script` in the guest.
    pub fn guest_command(&self, script: &str) -> Command {
        let mut ssh = self.ssh(self.guest);
        ssh.args(["--", script]);
        ssh
    }

    /// Ends the processes that hold the shared connections.
    pub(super) fn close_ssh_connections(&self) {
        for guest in self.guests() {
            // This fails where there is no connection.
            let _ = self.ssh(guest).args(["-O", "exit"]).read();
        }
    }

    fn ssh(&self, guest: Guest) -> Command {
        let mut ssh = self.enter("ssh");
        ssh.args(["-F", "none", "-T", "-i", "pki/ssh"])
            .current_dir(&self.dir);
        ssh.args(SSH_OPTIONS.map(|option| format!("-o{option}")));
        ssh.arg(format!("root@{}", guest.address()));
        ssh
    }

    /// Copies a file of the host to the guest's disk, and returns its path there.
    pub fn share(&self, file: impl AsRef<Path>) -> Result<String> {
        let file = file.as_ref();
        let name = file
            .file_name()
            .with_context(|| format!("{} is no file", file.display()))?;
        let copy = format!("/opt/{}", name.display());
        self.with_shared(file, |shared| format!("install {shared} {}", quote(&copy)))?;
        Ok(copy)
    }

    /// Runs the script that `script` makes from the path at which the guest sees `file`.
    pub(super) fn with_shared(&self, file: &Path, script: impl Fn(&str) -> String) -> Result<()> {
        let shared = tempfile::NamedTempFile::new_in(self.dir.join("share"))?;
        files::copy(file, shared.path())?;
        let name = shared.path().file_name().unwrap_or_default();
        self.exec(&script(&format!("/mnt/host/{}", name.display())))
            .map(drop)
    }
}

/// A script from a command line: a lone word is one already, and several are kept apart.
pub(super) fn script(words: &[String]) -> String {
    match words {
        [script] => script.clone(),
        _ => words
            .iter()
            .map(|word| quote(word))
            .collect::<Vec<_>>()
            .join(" "),
    }
}

fn quote(word: &str) -> String {
    format!("'{}'", word.replace('\'', r"'\''"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn words_reach_the_program_unchanged() {
        let words = ["printf", "[%s]", "two words", "it's", "$HOME", ""].map(String::from);
        let output = Command::new("sh")
            .args(["-c", &script(&words)])
            .read()
            .unwrap();
        assert_eq!(output, "[two words][it's][$HOME][]");
    }
}
