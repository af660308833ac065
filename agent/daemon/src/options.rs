//! The agent's command line. The comments on the fields are the text of `--help`.

use std::{
    net::{Ipv4Addr, SocketAddr},
    path::PathBuf,
};

use plimsoll_cluster::{AGENT_PORT, DEFAULT_NAMESPACE, write::budget::BudgetOptions};
use plimsoll_core::decide::AgentMode;
use plimsoll_node::{enforce::IdleLevel, sense};
use plimsoll_policy::{InstallOptions, PolicySettings};

use crate::host::HostPaths;

/// The flags of `plimsoll agent`.
#[derive(Clone, clap::Args)]
pub struct AgentOptions {
    /// The node that this agent runs on
    #[arg(long, env = "NODE_NAME", required_unless_present = "standalone")]
    node_name: Option<String>,

    /// Decide and report, but change nothing
    #[arg(long)]
    dry_run: bool,

    /// Taint under pressure, but only report whom it would evict
    #[arg(long)]
    no_evictions: bool,

    /// Run without a cluster, by policy from files
    #[arg(long, requires_all = ["files", "kubepods"])]
    pub(crate) standalone: bool,

    /// A policy file or folder, reloaded on change
    #[arg(
        short = 'f',
        long = "filename",
        value_name = "FILE",
        requires = "standalone"
    )]
    pub(crate) files: Vec<PathBuf>,

    #[command(flatten)]
    pub(crate) host: HostPaths,

    /// The address of /metrics, /healthz, /readyz, /status, /journal and /why
    #[arg(
        long,
        value_name = "ADDR",
        default_value_t = SocketAddr::from((Ipv4Addr::LOCALHOST, AGENT_PORT))
    )]
    pub(crate) listen: SocketAddr,

    /// Where readings come from
    #[arg(long, value_enum, default_value_t)]
    pub(crate) sensor: sense::SensorSource,

    /// Ask the controller in this namespace for the history of workloads that the node has not seen
    #[arg(long, value_name = "NAMESPACE", conflicts_with = "standalone")]
    pub(crate) history_from: Option<String>,

    /// Plimsoll's own namespace; with it the agent keeps to the eviction budget and a cluster's pause
    #[arg(long, conflicts_with = "standalone")]
    pub(crate) namespace: Option<String>,

    #[command(flatten)]
    pub(crate) budget: BudgetOptions,

    /// Where a standalone agent puts the idle class [default: root]
    #[arg(long, value_enum, requires = "standalone")]
    idle_level: Option<IdleLevel>,

    #[command(flatten)]
    pub(crate) settings: PolicySettings,

    #[command(flatten)]
    pub(crate) install_options: InstallOptions,
}

impl AgentOptions {
    /// Returns the name of the agent's Node, or `None` for a standalone agent.
    pub(crate) fn cluster_node_name(&self) -> Option<&str> {
        if self.standalone {
            return None;
        }
        self.node_name.as_deref()
    }

    pub(crate) fn namespace_or_default(&self) -> &str {
        self.namespace.as_deref().unwrap_or(DEFAULT_NAMESPACE)
    }

    pub(crate) fn mode(&self) -> AgentMode {
        if self.dry_run {
            AgentMode::DryRun
        } else if self.standalone || self.no_evictions {
            AgentMode::NoEvictions
        } else {
            AgentMode::Live
        }
    }

    /// Returns where a standalone agent puts the idle class, or `None` for an agent in a cluster.
    pub(crate) fn standalone_idle_level(&self) -> Option<IdleLevel> {
        if !self.standalone {
            return None;
        }
        Some(self.idle_level.unwrap_or(IdleLevel::Root))
    }
}
