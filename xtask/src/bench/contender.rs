//! The contenders: the ways of controlling best-effort pods that the benchmark compares.
//!
//! Plimsoll appears four times: with each cgroup driver's defaults, under Volcano's ConfigMap, and
//! without the long slice. Each has a *fixed budget*: a quota that holds the node's total CPU use to
//! a threshold.

use super::models::Model;

/// The thing that controls the best-effort pods in a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, clap::ValueEnum)]
pub(super) enum Contender {
    /// No neighbours and no agent
    Alone,
    /// Kubelet's defaults
    NoAgent,
    /// Plimsoll's defaults with the systemd driver, where the best-effort root is idle
    Systemd,
    /// Plimsoll's defaults with the cgroupfs driver, where it is not
    Cgroupfs,
    /// The same under Volcano's ConfigMap
    ConfigMap,
    /// The same with no long slice, as before Linux 6.12 if the policy asks for a budget
    NoSlice,
    /// A model of Koordinator's quota loop
    Koordinator,
    /// A model of Koordinator's default, a set of CPUs
    KoordinatorCpuset,
    /// A model of Volcano's documented loop
    Volcano,
}

impl Contender {
    /// Returns the contender's name in the results.
    pub(super) fn label(self) -> &'static str {
        match self {
            Self::Alone => "alone",
            Self::NoAgent => "no agent",
            Self::Systemd => "Plimsoll, systemd",
            Self::Cgroupfs => "Plimsoll, cgroupfs",
            Self::ConfigMap => "Plimsoll, Volcano's ConfigMap",
            Self::NoSlice => "Plimsoll, no long slice",
            Self::Koordinator => "model of Koordinator (1 s)",
            Self::KoordinatorCpuset => "model of Koordinator, cpuset",
            Self::Volcano => "model of Volcano (13 s)",
        }
    }

    /// Returns the model that stands in for another project's agent, if this is one.
    pub(super) fn model(self) -> Option<Model> {
        match self {
            Self::Koordinator | Self::KoordinatorCpuset => Some(Model::Koordinator),
            Self::Volcano => Some(Model::Volcano),
            _ => None,
        }
    }

    pub(super) fn is_plimsoll(self) -> bool {
        matches!(
            self,
            Self::Systemd | Self::Cgroupfs | Self::ConfigMap | Self::NoSlice
        )
    }

    /// Tells whether this is Plimsoll with the systemd driver's settings.
    ///
    /// Those put the whole best-effort root cgroup in the scheduler's idle class.
    pub(super) fn uses_systemd_driver(self) -> bool {
        self == Self::Systemd
    }

    /// Tells whether the contender holds the best-effort pods to a fixed budget.
    pub(super) fn has_budget(self) -> bool {
        self.is_plimsoll() || self.model().is_some()
    }
}
