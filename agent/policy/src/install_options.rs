//! The install-time choices about a cluster's tenants and its other software.

use std::str::FromStr;

use clap::Parser;
use k8s_openapi::api::core::v1 as api;

use plimsoll_core::model::{Amount, Bytes, Pod, Share, TaintKeys, quantity};

/// Where `system_cores` counts unless other namespaces are listed.
const SYSTEM_NAMESPACES: [&str; 3] = ["kube-system", "plimsoll-system", "katalyst-system"];

#[derive(clap::Parser, Clone, Debug, Default, PartialEq)]
#[group(id = "site")]
#[command(about = None, long_about = None)]
pub struct InstallOptions {
    /// Put every taint's key under Cluster Autoscaler's status-taint prefix
    #[arg(long, value_enum, default_value_t, num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    autoscaler_taints: AutoscalerTaints,
    /// A workload that also amplifies or throttles, so that its nodes are only observed
    #[arg(long = "other-agent", value_name = "NAMESPACE/NAME")]
    other_agents: Vec<WorkloadName>,
    /// A workload that only looks like such an agent
    #[arg(long = "not-other-agent", value_name = "NAMESPACE/NAME")]
    not_other_agents: Vec<WorkloadName>,
    /// A namespace whose pods may exempt themselves from eviction with system_cores, or * for any
    /// [default: kube-system, plimsoll-system and katalyst-system]
    #[arg(long = "system-cores-namespace", value_name = "NAMESPACE")]
    system_cores_namespaces: Vec<String>,
    /// Kubelet's eviction threshold for memory, where it sets no limit on kubepods [default: 100Mi]
    #[arg(long, value_name = "QUANTITY|PERCENT")]
    kubelet_eviction_threshold: Option<Threshold>,
}

/// Either of the two forms that kubelet takes.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Threshold {
    Amount(Bytes),
    OfCapacity(Share),
}

impl FromStr for Threshold {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const FIX: &str = "write it like 500Mi or 5%";
        let Some(percent) = text.strip_suffix('%') else {
            return quantity::memory(text).map(Self::Amount).map_err(|_| FIX);
        };
        match percent.parse() {
            Ok(percent @ 0.0..=100.0) => Ok(Self::OfCapacity(Share::from_percent(percent))),
            _ => Err(FIX),
        }
    }
}

#[derive(clap::ValueEnum, Clone, Copy, Debug, Default, PartialEq)]
enum AutoscalerTaints {
    /// While Cluster Autoscaler runs
    #[default]
    Auto,
    #[value(name = "true")]
    Always,
    #[value(name = "false")]
    Never,
}

#[derive(Clone, Debug, PartialEq)]
struct WorkloadName(String, String);

impl FromStr for WorkloadName {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.split('/').collect::<Vec<_>>()[..] {
            [namespace, name] if !namespace.is_empty() && !name.is_empty() => {
                Ok(Self(namespace.into(), name.into()))
            }
            _ => Err("write it like volcano-system/volcano-agent"),
        }
    }
}

impl InstallOptions {
    /// What the chart gave one of these agents, for commands that must agree with them.
    pub fn of<'a>(agents: impl IntoIterator<Item = &'a api::Pod>) -> Self {
        let newest = agents
            .into_iter()
            .max_by_key(|pod| &pod.metadata.creation_timestamp);
        let args = newest.and_then(|pod| pod.spec.as_ref()?.containers.first()?.args.as_ref());
        let own = args
            .into_iter()
            .flatten()
            .filter(|arg| Self::try_parse_from(["", arg]).is_ok());
        Self::try_parse_from([""].into_iter().chain(own.map(String::as_str))).unwrap_or_default()
    }

    pub fn taint_keys(&self, autoscaler_runs: bool) -> TaintKeys {
        match self.autoscaler_taints {
            AutoscalerTaints::Always => TaintKeys::Autoscaler,
            AutoscalerTaints::Auto if autoscaler_runs => TaintKeys::Autoscaler,
            AutoscalerTaints::Auto | AutoscalerTaints::Never => TaintKeys::Usual,
        }
    }

    /// Kubelet's eviction threshold on a node with this much memory, if the operator has given it.
    pub fn kubelet_eviction_threshold(&self, capacity: Bytes) -> Option<Bytes> {
        self.kubelet_eviction_threshold
            .map(|threshold| match threshold {
                Threshold::Amount(amount) => amount,
                Threshold::OfCapacity(share) => capacity.scale(share.0),
            })
    }

    /// The pod, with what it says of itself corrected by these choices.
    pub fn apply_overrides(&self, mut pod: Pod) -> Pod {
        let is_among = |names: &[WorkloadName]| {
            names
                .iter()
                .any(|it| it.0 == pod.namespace && it.1 == pod.workload.name)
        };
        pod.is_other_agent = (pod.is_other_agent || is_among(&self.other_agents))
            && !is_among(&self.not_other_agents);
        pod.system_cores &= self.allows_system_cores(&pod.namespace);
        pod
    }

    fn allows_system_cores(&self, namespace: &str) -> bool {
        if self.system_cores_namespaces.is_empty() {
            return SYSTEM_NAMESPACES.contains(&namespace);
        }
        self.system_cores_namespaces
            .iter()
            .any(|listed| listed == "*" || listed == namespace)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use plimsoll_core::model::Workload;

    fn install_options(args: &[&str]) -> InstallOptions {
        let args = [&["agent", "--listen=0.0.0.0:1", "--dry-run"], args].concat();
        let pod =
            json!({"metadata": {}, "spec": {"containers": [{"name": "agent", "args": args}]}});
        InstallOptions::of([&serde_json::from_value(pod).unwrap()])
    }

    fn pod(namespace: &str) -> Pod {
        let workload = Workload {
            name: "agent".into(),
            ..Workload::default()
        };
        Pod {
            namespace: namespace.into(),
            workload,
            system_cores: true,
            ..Pod::default()
        }
    }

    #[test]
    fn the_taints_keys_follow_the_autoscaler_unless_they_are_chosen() {
        use TaintKeys::{Autoscaler, Usual};
        for (args, without_and_with) in [
            (&[][..], [Usual, Autoscaler]),
            (&["--autoscaler-taints=auto"], [Usual, Autoscaler]),
            (&["--autoscaler-taints"], [Autoscaler; 2]),
            (&["--autoscaler-taints=false"], [Usual; 2]),
        ] {
            let keys = [false, true].map(|runs| install_options(args).taint_keys(runs));
            assert_eq!(keys, without_and_with, "{args:?}");
        }
    }

    #[test]
    fn another_agent_can_be_named_or_cleared() {
        let install_options =
            install_options(&["--other-agent=a/agent", "--not-other-agent=b/agent"]);
        let mut found = pod("b");
        found.is_other_agent = true;
        assert_eq!(
            [pod("a"), found, pod("c")]
                .map(|pod| install_options.apply_overrides(pod).is_other_agent),
            [true, false, false]
        );
    }

    #[test]
    fn kubelets_threshold_is_an_amount_or_a_share_of_the_capacity() {
        for (text, expected) in [
            ("1Ki", Some(1024)),
            ("5%", Some(100)),
            ("101%", None),
            ("x", None),
        ] {
            let install_options =
                install_options(&[&format!("--kubelet-eviction-threshold={text}")]);
            assert_eq!(
                install_options.kubelet_eviction_threshold(Bytes(2000)),
                expected.map(Bytes),
                "{text}"
            );
        }
    }

    #[test]
    fn system_cores_counts_only_in_the_systems_namespaces_unless_others_are_listed() {
        for (args, expected) in [
            (&[][..], [true, false]),
            (
                &[
                    "--system-cores-namespace=a",
                    "--system-cores-namespace=team",
                ],
                [false, true],
            ),
            (&["--system-cores-namespace=*"], [true, true]),
        ] {
            let counts = |namespace| {
                install_options(args)
                    .apply_overrides(pod(namespace))
                    .system_cores
            };
            assert_eq!(
                ["katalyst-system", "team"].map(counts),
                expected,
                "{args:?}"
            );
        }
    }
}
