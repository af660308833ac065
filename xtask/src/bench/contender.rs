//! Who governs the best-effort pods in a run.

use super::models::Model;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, clap::ValueEnum)]
pub(super) enum Contender {
    /// No neighbours and no agent
    Alone,
    /// Kubelet's defaults
    NoAgent,
    /// Plimsoll with the systemd driver's settings
    Systemd,
    /// Plimsoll with the cgroupfs driver's settings, whose default is no fixed budget
    Cgroupfs,
    /// The systemd driver's settings, with no fixed budget
    SystemdNoBudget,
    /// The cgroupfs driver's settings, with a fixed budget
    CgroupfsBudget,
    /// A model of Koordinator's quota loop
    Koordinator,
    /// A model of Koordinator's default, a set of CPUs
    KoordinatorCpuset,
    /// A model of Volcano's documented loop
    Volcano,
}

impl Contender {
    pub(super) fn label(self) -> &'static str {
        match self {
            Self::Alone => "alone",
            Self::NoAgent => "no agent",
            Self::Systemd => "Plimsoll, systemd",
            Self::Cgroupfs => "Plimsoll, cgroupfs",
            Self::SystemdNoBudget => "Plimsoll, systemd, no budget",
            Self::CgroupfsBudget => "Plimsoll, cgroupfs, fixed budget",
            Self::Koordinator => "model of Koordinator (1 s)",
            Self::KoordinatorCpuset => "model of Koordinator, cpuset",
            Self::Volcano => "model of Volcano (13 s)",
        }
    }

    pub(super) fn model(self) -> Option<Model> {
        match self {
            Self::Koordinator | Self::KoordinatorCpuset => Some(Model::Koordinator),
            Self::Volcano => Some(Model::Volcano),
            _ => None,
        }
    }

    pub(super) fn is_plimsoll(self) -> bool {
        self.idles_root() || matches!(self, Self::Cgroupfs | Self::CgroupfsBudget)
    }

    pub(super) fn idles_root(self) -> bool {
        matches!(self, Self::Systemd | Self::SystemdNoBudget)
    }

    pub(super) fn has_budget(self) -> bool {
        matches!(self, Self::Systemd | Self::CgroupfsBudget) || self.model().is_some()
    }
}
