//! Runs commands in the lab's guests over SSH, and copies files to them.
//!
//! Files do not travel over SSH. Every guest mounts one folder of the host, read-only.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use tempfile::NamedTempFile;

use super::{Guest, Lab};
use crate::files;
use crate::run::Run;

/// Where `guest/init` mounts the host's shared folder.
const SHARED_DIR_IN_GUEST: &str = "/mnt/host";

const SSH_OPTIONS: [&str; 12] = [
    "BatchMode=yes",
    "IdentityAgent=none",
    "LogLevel=ERROR",
    // Only the guest can answer in the lab's namespace, so its host key needs no check.
    "StrictHostKeyChecking=no",
    "UserKnownHostsFile=/dev/null",
    // The default key exchange is slow under emulation.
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
    /// Runs a shell script as root in the selected guest, and returns its standard output.
    /// The first guest is selected, unless the handle comes from [`Lab::on`].
    pub fn exec(&self, script: &str) -> Result<String> {
        self.guest_command(script).read()
    }

    /// Returns a command whose streams and exit code are those of `script` in the selected guest.
    pub(crate) fn guest_command(&self, script: &str) -> Command {
        let mut ssh = self.ssh_command(self.selected_guest);
        ssh.args(["--", script]);
        ssh
    }

    /// Ends the background processes that hold the shared connections.
    pub(super) fn close_ssh_connections(&self) {
        for guest in self.guests() {
            // This fails where there is no connection, which is no error.
            let _ = self.ssh_command(guest).args(["-O", "exit"]).run_quietly();
        }
    }

    fn ssh_command(&self, guest: Guest) -> Command {
        let mut ssh = self.command_in_namespace("ssh");
        ssh.current_dir(&self.dir)
            .args(["-F", "none", "-T", "-i", "pki/ssh"])
            .args(SSH_OPTIONS.map(|option| format!("-o{option}")))
            .arg(format!("root@{}", guest.address()));
        ssh
    }

    /// Copies a file of the host to the selected guest's disk, and returns its path there.
    pub fn copy_to_guest(&self, file: impl AsRef<Path>) -> Result<String> {
        let file = file.as_ref();
        let file_name = file
            .file_name()
            .with_context(|| format!("{} is not a file", file.display()))?;
        let destination = format!("/opt/{}", file_name.display());

        self.exec_with_file(file, |source| {
            format!("install {source} {}", shell_quote(&destination))
        })?;
        Ok(destination)
    }

    /// Runs a script in the selected guest, which can meanwhile read a copy of the host's `file`.
    /// `make_script` is given the path of that copy in the guest.
    pub(super) fn exec_with_file(
        &self,
        file: &Path,
        make_script: impl FnOnce(&str) -> String,
    ) -> Result<()> {
        let copy = NamedTempFile::new_in(self.shared_dir())?;
        files::copy(file, copy.path())?;

        let copy_name = copy.path().file_name().unwrap_or_default();
        let path_in_guest = format!("{SHARED_DIR_IN_GUEST}/{}", copy_name.display());
        self.exec(&make_script(&path_in_guest))?;
        Ok(())
    }

    /// Returns the host's folder that every guest mounts.
    pub(super) fn shared_dir(&self) -> PathBuf {
        self.dir.join("share")
    }
}

/// Turns the words of a command line into a shell script. A single word is taken to be a script
/// already. Several words are quoted, so that each stays one argument.
pub(crate) fn script_from_words(words: &[String]) -> String {
    if let [script] = words {
        return script.clone();
    }

    let quoted_words: Vec<_> = words.iter().map(|word| shell_quote(word)).collect();
    quoted_words.join(" ")
}

fn shell_quote(word: &str) -> String {
    format!("'{}'", word.replace('\'', r"'\''"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn words_reach_the_program_unchanged() {
        let words = ["printf", "[%s]", "two words", "it's", "$HOME", ""].map(String::from);

        let script = script_from_words(&words);
        let output = Command::new("sh").args(["-c", &script]).read().unwrap();

        assert_eq!(output, "[two words][it's][$HOME][]");
    }
}
