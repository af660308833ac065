//! The lab's state file, which one command writes so that later ones can find the running lab.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::daemon::Daemon;
use super::options::LabOptions;
use crate::files;

const STATE_FILE: &str = "state.json";

/// The contents of the state file.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub(super) struct LabState {
    pub options: LabOptions,
    /// The folder of the Kubernetes programs.
    #[serde(rename = "kubernetes")]
    pub kubernetes_dir: PathBuf,
    /// The lab's processes, in the order in which they were started.
    pub daemons: Vec<Daemon>,
}

impl LabState {
    /// Returns the state of a lab in which nothing runs yet.
    pub(super) fn new(options: LabOptions, kubernetes_dir: PathBuf) -> Self {
        Self {
            options,
            kubernetes_dir,
            daemons: Vec::new(),
        }
    }

    /// Reads the state file in `lab_dir`. Returns `None` if there is none.
    pub(super) fn load(lab_dir: &Path) -> Result<Option<Self>> {
        let path = lab_dir.join(STATE_FILE);
        if !path.exists() {
            return Ok(None);
        }

        let json = files::read(&path)?;
        serde_json::from_slice(&json)
            .with_context(|| format!("{} is damaged: remove it", path.display()))
    }

    pub(super) fn save(&self, lab_dir: &Path) -> Result<()> {
        let json = serde_json::to_vec_pretty(self)?;
        files::write(&lab_dir.join(STATE_FILE), json)
    }

    /// Returns the record of the process `name`, which may have exited since.
    pub(super) fn daemon(&self, name: &str) -> Option<&Daemon> {
        self.daemons.iter().find(|daemon| daemon.name == name)
    }
}
