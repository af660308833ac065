//! What one command leaves on disk for the next to find the lab.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::Options;
use super::daemon::Daemon;
use crate::files;

const FILE: &str = "state.json";

#[derive(Clone, Debug, Deserialize, Serialize)]
pub(super) struct State {
    pub options: Options,
    /// The folder of the Kubernetes programs.
    pub kubernetes: PathBuf,
    /// In the order of their start.
    pub daemons: Vec<Daemon>,
}

impl State {
    pub(super) fn load(dir: &Path) -> Result<Option<Self>> {
        let path = dir.join(FILE);
        if !path.exists() {
            return Ok(None);
        }
        serde_json::from_slice(&files::read(&path)?)
            .with_context(|| format!("{} is damaged: remove it", path.display()))
    }

    pub(super) fn save(&self, dir: &Path) -> Result<()> {
        files::write(&dir.join(FILE), serde_json::to_vec_pretty(self)?)
    }
}
