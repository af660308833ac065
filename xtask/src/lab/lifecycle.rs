//! Keeps track of a lab's processes, so that another command can attach to the lab or stop it.
//!
//! Every process is recorded in the state file as soon as it has started. [`Lab::up`] is in the
//! `startup` module.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};

use super::Lab;
use super::daemon::Daemon;
use super::name::{lab_dir, selected_name};
use super::state::LabState;
use crate::files;

const NO_LAB: &str = "no lab is up: run `cargo xtask lab up`";

impl Lab {
    /// Returns a handle on the lab that is up. Where there are several, `PLIMSOLL_LAB` selects one.
    pub fn attach() -> Result<Self> {
        let lab = Self::find_selected()?.context(NO_LAB)?;
        // The state file outlives the processes, as after a reboot.
        lab.namespace_path()?;
        Ok(lab)
    }

    /// Returns the selected lab if it has a state file, whether or not its processes still run.
    pub(crate) fn find_selected() -> Result<Option<Self>> {
        Self::find(&selected_name())
    }

    /// Returns the lab `name` if it has a state file, whether or not its processes still run.
    pub(super) fn find(name: &str) -> Result<Option<Self>> {
        let dir = lab_dir(name)?;
        let state = LabState::load(&dir)?;
        Ok(state.map(|state| Self::new(dir, state)))
    }

    /// Returns an up-to-date handle. Another handle may have restarted parts of the lab, or
    /// replaced all of it.
    pub(crate) fn reload(&self) -> Result<Self> {
        Self::find(&self.name())?.context(NO_LAB)
    }

    /// Returns the value of `PLIMSOLL_LAB` that selects this lab.
    pub(crate) fn name(&self) -> String {
        let folder_name = self.dir.file_name().unwrap_or_default();
        folder_name.to_string_lossy().into_owned()
    }

    /// Starts a process in the lab's folder, and records it for [`Lab::down`].
    pub(super) fn start_daemon(&mut self, name: &str, command: &mut Command) -> Result<()> {
        // Without `NO_PROXY`, the API server would try to reach kubelet through the user's proxy.
        command.current_dir(&self.dir).env("NO_PROXY", "*");
        let daemon = Daemon::start(name, command, &self.log_file(name))?;

        self.state.daemons.push(daemon);
        self.state.save(&self.dir)
    }

    /// Stops every process of the lab and removes its folder. Returns the folder in which its logs
    /// were saved.
    pub fn down(self) -> Result<PathBuf> {
        // The processes are stopped even if the logs cannot be saved.
        let saved_logs = self.save_logs();
        self.close_ssh_connections();

        // A test may have restarted some processes since this handle read the state file.
        let state = LabState::load(&self.dir)?.unwrap_or(self.state);
        for daemon in state.daemons.iter().rev() {
            daemon.stop()?;
        }

        // If the logs were not saved, the lab's folder has the only copy, and stays.
        let logs_dir = saved_logs?;
        files::remove_dir(&self.dir)?;
        Ok(logs_dir)
    }
}
