//! The controller's command line. The comments on the fields are the text of `--help`.

use std::{net::SocketAddr, time::Duration};

use plimsoll_cluster::{DEFAULT_NAMESPACE, prometheus::PrometheusOptions};
use plimsoll_core::text::parse_duration;
use plimsoll_policy::{InstallOptions, PolicySettings};

/// The flags of `plimsoll controller`.
#[derive(clap::Args)]
pub struct ControllerOptions {
    /// The namespace that Plimsoll runs in
    #[arg(long, env = "POD_NAMESPACE", default_value = DEFAULT_NAMESPACE)]
    pub(crate) namespace: String,

    /// This replica's name in the leader lease
    #[arg(long, env = "POD_NAME")]
    pub(crate) identity: String,

    /// The address of /metrics, /healthz and /readyz
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:9781")]
    pub(crate) listen: SocketAddr,

    /// The address of the admission webhook, which is served while its configuration exists
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:9443")]
    pub(crate) webhook_listen: SocketAddr,

    /// How long a node may be without a ready agent before its overcommit is wound down
    #[arg(
        long,
        env = "PLIMSOLL_DEAD_AGENT_AFTER",
        value_name = "DURATION",
        default_value = "5m",
        value_parser = parse_duration
    )]
    pub(crate) dead_agent_after: Duration,

    /// Have pods only annotated where a policy would turn their requests into batch resources
    #[arg(long)]
    pub(crate) dry_run: bool,

    /// Set Ready on NodeOverlays, for a cluster without Karpenter
    #[arg(long)]
    pub(crate) overlay_status: bool,

    #[command(flatten)]
    pub(crate) prometheus: PrometheusOptions,

    #[command(flatten)]
    pub(crate) settings: PolicySettings,

    #[command(flatten)]
    pub(crate) install_options: InstallOptions,
}
