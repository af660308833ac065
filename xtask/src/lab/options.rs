//! The options that a lab is started with.
//!
//! They are the flags of `cargo xtask lab up`, and are kept in the lab's state file. Each stage of
//! `cargo xtask test` has its own set.

use std::fmt;

use clap::{ArgAction, Args, ValueEnum, value_parser};
use serde::{Deserialize, Serialize};

/// How to set the lab up.
#[derive(Args, Clone, Copy, Debug, Deserialize, PartialEq, Eq, Serialize)]
pub struct LabOptions {
    /// The cgroup driver of kubelet and containerd.
    #[arg(long, default_value = "systemd")]
    pub driver: Driver,
    /// The guest's version of Linux.
    #[arg(long, default_value = "6.12")]
    pub kernel: Kernel,
    /// How the amplified size reaches the Node. With `webhook`, MutatingAdmissionPolicy is not served.
    #[arg(long, default_value = "policy")]
    pub admission: Admission,
    /// How many nodes. Each takes 3 GiB. With 0 there is only a control plane, and no pod runs.
    #[arg(long, default_value_t = 1, value_parser = value_parser!(u8).range(0..=8))]
    pub nodes: u8,
    /// The version of Kubernetes. Before 1.34 the webhook is used.
    #[arg(long, value_name = "VERSION", default_value = "1.34")]
    pub kubernetes: Kubernetes,
    /// The guests' version of cgroups. v1 needs --kernel 6.1.
    #[arg(long, default_value = "v2")]
    pub cgroup: Cgroup,
    /// Whether the guests run an optimized build. It takes minutes to compile, and shortens each
    /// rollout.
    #[arg(long)]
    pub optimized: bool,
    /// Whether to install Plimsoll.
    #[arg(long = "no-install", action = ArgAction::SetFalse, help = "Do not install Plimsoll")]
    pub install: bool,
}

impl LabOptions {
    /// The options of `cargo xtask lab up` when it is given no flag.
    pub const DEFAULT: Self = Self {
        driver: Driver::Systemd,
        kernel: Kernel::V6_12,
        admission: Admission::Policy,
        nodes: 1,
        kubernetes: Kubernetes::V1_34,
        cgroup: Cgroup::V2,
        optimized: false,
        install: true,
    };

    /// The options for a control plane alone, which needs neither QEMU nor an image.
    pub const NO_GUEST: Self = Self {
        nodes: 0,
        ..Self::DEFAULT
    };

    pub fn has_guests(self) -> bool {
        self.nodes > 0
    }
}

/// A minor version of Kubernetes that conda-forge packages. The variants ascend.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Eq, PartialOrd, Serialize, ValueEnum)]
pub enum Kubernetes {
    #[value(name = "1.30", alias = "1.30.3")]
    V1_30,
    #[value(name = "1.31", alias = "1.31.4")]
    V1_31,
    #[value(name = "1.32", alias = "1.32.3")]
    V1_32,
    #[value(name = "1.33", alias = "1.33.4")]
    V1_33,
    #[value(name = "1.34", alias = "1.34.3")]
    V1_34,
}

impl Kubernetes {
    /// Returns the patch release that the lab runs.
    pub(super) fn release(self) -> &'static str {
        match self {
            Self::V1_30 => "1.30.3",
            Self::V1_31 => "1.31.4",
            Self::V1_32 => "1.32.3",
            Self::V1_33 => "1.33.4",
            Self::V1_34 => "1.34.3",
        }
    }

    /// Returns whether the API server can serve a version of `MutatingAdmissionPolicy` that the
    /// chart uses.
    pub(super) fn has_admission_policy(self) -> bool {
        self >= Self::V1_34
    }
}

/// A version of cgroups: v1 has a hierarchy for each controller, and v2 has one for all.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Eq, Serialize, ValueEnum)]
pub enum Cgroup {
    V1,
    V2,
}

/// A cgroup driver: kubelet and containerd either ask systemd for the cgroups of pods, or write
/// them directly.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Eq, Serialize, ValueEnum)]
pub enum Driver {
    Systemd,
    Cgroupfs,
}

/// The admission mechanism that puts the amplified size into a Node's status: a
/// `MutatingAdmissionPolicy`, or the controller's webhook.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Eq, Serialize, ValueEnum)]
pub enum Admission {
    Policy,
    Webhook,
}

/// A series of Linux that Debian 12 packages.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Eq, Serialize, ValueEnum)]
pub enum Kernel {
    #[value(name = "6.1")]
    V6_1,
    #[value(name = "6.12")]
    V6_12,
}

impl fmt::Display for LabOptions {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self.nodes {
            0 => write!(formatter, "no guest")?,
            1 => write!(formatter, "1 node")?,
            nodes => write!(formatter, "{nodes} nodes")?,
        }

        let release = self.kubernetes.release();
        write!(formatter, ", Kubernetes {release}, {}", self.admission)?;

        if self.has_guests() {
            write!(
                formatter,
                ", {}, Linux {}, cgroup {}",
                self.driver, self.kernel, self.cgroup
            )?;
        }
        Ok(())
    }
}

impl fmt::Display for Cgroup {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write_flag_value(self, formatter)
    }
}

impl fmt::Display for Driver {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write_flag_value(self, formatter)
    }
}

impl fmt::Display for Admission {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write_flag_value(self, formatter)
    }
}

impl fmt::Display for Kernel {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write_flag_value(self, formatter)
    }
}

/// Writes a choice as it is given on the command line.
fn write_flag_value(choice: &impl ValueEnum, formatter: &mut fmt::Formatter) -> fmt::Result {
    let value = choice.to_possible_value().ok_or(fmt::Error)?;
    formatter.write_str(value.get_name())
}
