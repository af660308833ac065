//! What can be chosen about a lab.

use std::fmt;

use clap::{ArgAction, Args, ValueEnum};
use serde::{Deserialize, Serialize};

/// How to set the lab up.
#[derive(Args, Clone, Copy, Debug, Deserialize, PartialEq, Eq, Serialize)]
pub struct Options {
    /// The cgroup driver of kubelet and containerd.
    #[arg(long, default_value = "systemd")]
    pub driver: Driver,
    /// The guest's version of Linux.
    #[arg(long, default_value = "6.12")]
    pub kernel: Kernel,
    /// How the amplified size reaches the Node.
    #[arg(long, default_value = "policy")]
    pub admission: Admission,
    /// Whether to install Plimsoll.
    #[arg(long = "no-install", action = ArgAction::SetFalse, help = "Do not install Plimsoll")]
    pub install: bool,
}

/// Who writes the cgroups of pods.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Eq, Serialize, ValueEnum)]
pub enum Driver {
    Systemd,
    Cgroupfs,
}

/// A `MutatingAdmissionPolicy`, or the controller's webhook.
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

impl fmt::Display for Driver {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write_name(self, formatter)
    }
}

impl fmt::Display for Kernel {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write_name(self, formatter)
    }
}

/// Writes a choice as the command line spells it.
fn write_name(choice: &impl ValueEnum, formatter: &mut fmt::Formatter) -> fmt::Result {
    formatter.write_str(choice.to_possible_value().ok_or(fmt::Error)?.get_name())
}
