//! The best-effort loads that compete with the online service in a run.

use anyhow::Result;
use plimsoll_rig::{Load, Qos, RunningLoad, Tree};

use super::batch_job::BatchJob;

pub(super) const SPINNERS_PER_CORE: usize = 3;

/// A kind of noisy neighbour.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub(super) enum Neighbour {
    /// Threads that never sleep
    Spinners,
    /// A compiler and zstd
    Compilers,
    /// Threads that run and sleep in turn, for a few milliseconds
    Sleepers,
    /// Memory-bandwidth hogs
    Memory,
    /// Pipe ping-pongs
    Switch,
}

/// A neighbour's loads, which end when this is dropped.
pub(super) struct RunningNeighbour {
    _loads: Vec<RunningLoad>,
    _job: Option<BatchJob>,
}

impl Neighbour {
    /// Adds a best-effort pod that runs enough of this load to fill a machine of `cores`.
    pub(super) fn start(self, tree: &Tree, cores: usize) -> Result<RunningNeighbour> {
        let pod = tree.add_pod(Qos::BestEffort)?;

        let mut job = None;
        let loads = match self {
            Self::Spinners => vec![Load::Spin {
                threads: SPINNERS_PER_CORE * cores,
            }],
            Self::Compilers => vec![job.insert(BatchJob::prepare()?).load(cores)],
            // Each runs for nearly half of the time, so a CPU is often left to the online pod.
            Self::Sleepers => vec![Load::RunAndSleep {
                threads: 3 * cores / 2,
            }],
            Self::Memory => vec![Load::MemoryBandwidth; cores],
            Self::Switch => vec![Load::Switch { per_second: None }; cores],
        };

        let running = loads.into_iter().map(|load| pod.spawn(load));
        Ok(RunningNeighbour {
            _loads: running.collect::<Result<_>>()?,
            _job: job,
        })
    }

    /// Returns the neighbour's name in the results.
    pub(super) fn label(self) -> &'static str {
        match self {
            Self::Spinners => "spinners",
            Self::Compilers => "compilers",
            Self::Sleepers => "jobs that sleep",
            Self::Memory => "memory-bandwidth hogs",
            Self::Switch => "switch-heavy jobs",
        }
    }
}
