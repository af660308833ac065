//! The best-effort loads that compete with the online service in a run.

use anyhow::Result;
use plimsoll_rig::{Load, Qos, RunningLoad, Tree};

pub(super) const SPINNERS_PER_CORE: usize = 3;

/// A kind of noisy neighbour.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub(super) enum Neighbour {
    /// Threads that never sleep
    Spinners,
    /// Memory-bandwidth hogs
    Memory,
    /// Pipe ping-pongs
    Switch,
}

impl Neighbour {
    /// Adds a best-effort pod that runs enough of this load to fill a machine of `cores`.
    pub(super) fn start(self, tree: &Tree, cores: usize) -> Result<Vec<RunningLoad>> {
        let pod = tree.add_pod(Qos::BestEffort)?;

        let loads = match self {
            Self::Spinners => vec![Load::Spin {
                threads: SPINNERS_PER_CORE * cores,
            }],
            Self::Memory => vec![Load::MemoryBandwidth; cores],
            Self::Switch => vec![Load::Switch { per_second: None }; cores],
        };
        loads.into_iter().map(|load| pod.spawn(load)).collect()
    }

    /// Returns the neighbour's name in the results.
    pub(super) fn label(self) -> &'static str {
        match self {
            Self::Spinners => "spinners",
            Self::Memory => "memory-bandwidth hogs",
            Self::Switch => "switch-heavy jobs",
        }
    }
}
