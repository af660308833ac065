//! The command-line flags that describe a cluster's tenants and its other software.
//!
//! The chart sets them at install time. Commands that must agree with the agents, such as `doctor`
//! and `release`, read them back from an agent's pod.

use std::str::FromStr;

use clap::Parser;
use k8s_openapi::api::core::v1 as api;
use plimsoll_core::model::{Bytes, Pod, Share, TaintKeys, quantity};

/// The namespaces whose pods may claim Katalyst's `system_cores` class, unless others are listed.
const DEFAULT_SYSTEM_NAMESPACES: [&str; 3] = ["kube-system", "plimsoll-system", "katalyst-system"];

/// The install-time choices about a cluster's tenants and its other software.
#[derive(clap::Parser, Clone, Debug, Default, PartialEq)]
#[group(id = "site")]
#[command(about = None, long_about = None)]
pub struct InstallOptions {
    /// Put every taint's key under Cluster Autoscaler's status-taint prefix
    #[arg(
        long,
        value_enum,
        default_value_t,
        num_args = 0..=1,
        require_equals = true,
        default_missing_value = "true"
    )]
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
    kubelet_eviction_threshold: Option<KubeletThreshold>,
}

impl InstallOptions {
    /// Reads the options from the arguments of the newest of these agent pods.
    ///
    /// The defaults apply if there is no pod, or if its arguments cannot be parsed.
    pub fn of<'a>(agents: impl IntoIterator<Item = &'a api::Pod>) -> Self {
        let newest = agents
            .into_iter()
            .max_by_key(|pod| &pod.metadata.creation_timestamp);
        let args = newest.and_then(container_args).unwrap_or_default();

        // An agent has many other flags, so keep only the arguments that parse alone.
        let program_name = "";
        let mut command_line = vec![program_name];
        for arg in args {
            if Self::try_parse_from([program_name, arg]).is_ok() {
                command_line.push(arg);
            }
        }

        Self::try_parse_from(command_line).unwrap_or_default()
    }

    /// Returns the set of keys that Plimsoll's taints should have.
    pub fn taint_keys(&self, autoscaler_runs: bool) -> TaintKeys {
        match self.autoscaler_taints {
            AutoscalerTaints::Always => TaintKeys::Autoscaler,
            AutoscalerTaints::Auto if autoscaler_runs => TaintKeys::Autoscaler,
            AutoscalerTaints::Auto | AutoscalerTaints::Never => TaintKeys::Usual,
        }
    }

    /// Returns kubelet's eviction threshold on a node with this much memory, if the flag gives it.
    pub fn kubelet_eviction_threshold(&self, capacity: Bytes) -> Option<Bytes> {
        match self.kubelet_eviction_threshold? {
            KubeletThreshold::Amount(amount) => Some(amount),
            KubeletThreshold::OfCapacity(share) => Some(share.of(capacity)),
        }
    }

    /// Corrects what a pod's own manifest suggests: whether it is another project's agent, and
    /// whether it is in the class `system_cores`.
    pub fn apply_overrides(&self, mut pod: Pod) -> Pod {
        if self.other_agents.iter().any(|name| name.owns(&pod)) {
            pod.is_other_agent = true;
        }
        if self.not_other_agents.iter().any(|name| name.owns(&pod)) {
            pod.is_other_agent = false;
        }

        if !self.allows_system_cores(&pod.namespace) {
            pod.system_cores = false;
        }
        pod
    }

    fn allows_system_cores(&self, namespace: &str) -> bool {
        if self.system_cores_namespaces.is_empty() {
            return DEFAULT_SYSTEM_NAMESPACES.contains(&namespace);
        }
        self.system_cores_namespaces
            .iter()
            .any(|listed| listed == "*" || listed == namespace)
    }
}

/// Returns the arguments of a pod's first container.
fn container_args(pod: &api::Pod) -> Option<&[String]> {
    let container = pod.spec.as_ref()?.containers.first()?;
    container.args.as_deref()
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

/// An eviction threshold for memory, in either of the two forms that kubelet takes.
#[derive(Clone, Copy, Debug, PartialEq)]
enum KubeletThreshold {
    Amount(Bytes),
    OfCapacity(Share),
}

impl FromStr for KubeletThreshold {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const HINT: &str = "write it like 500Mi or 5%";

        let Some(percent) = text.strip_suffix('%') else {
            return quantity::memory(text).map(Self::Amount).map_err(|_| HINT);
        };
        match percent.parse() {
            Ok(percent @ 0.0..=100.0) => Ok(Self::OfCapacity(Share::from_percent(percent))),
            _ => Err(HINT),
        }
    }
}

/// A workload of any kind, written as `namespace/name`.
#[derive(Clone, Debug, PartialEq)]
struct WorkloadName {
    namespace: String,
    name: String,
}

impl WorkloadName {
    fn owns(&self, pod: &Pod) -> bool {
        self.namespace == pod.namespace && self.name == pod.workload.name
    }
}

impl FromStr for WorkloadName {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parts: Vec<&str> = text.split('/').collect();
        match parts[..] {
            [namespace, name] if !namespace.is_empty() && !name.is_empty() => Ok(Self {
                namespace: namespace.into(),
                name: name.into(),
            }),
            _ => Err("write it like volcano-system/volcano-agent"),
        }
    }
}

#[cfg(test)]
mod tests {
    use plimsoll_core::model::Workload;
    use serde_json::json;

    use super::*;

    /// Reads the options from an agent's pod that has these flags among others.
    fn options_with(flags: &[&str]) -> InstallOptions {
        let args = [&["agent", "--listen=0.0.0.0:1", "--dry-run"], flags].concat();
        let pod = json!({
            "metadata": {},
            "spec": {"containers": [{"name": "agent", "args": args}]},
        });
        InstallOptions::of([&serde_json::from_value(pod).unwrap()])
    }

    /// Returns a pod of the workload "agent", which claims the class `system_cores`.
    fn pod_in(namespace: &str) -> Pod {
        Pod {
            namespace: namespace.into(),
            workload: Workload {
                name: "agent".into(),
                ..Workload::default()
            },
            system_cores: true,
            ..Pod::default()
        }
    }

    #[test]
    fn taint_keys_follow_the_autoscaler_unless_the_flag_fixes_them() {
        use TaintKeys::{Autoscaler, Usual};
        let cases: [(&[&str], _, _); 4] = [
            (&[], Usual, Autoscaler),
            (&["--autoscaler-taints=auto"], Usual, Autoscaler),
            (&["--autoscaler-taints"], Autoscaler, Autoscaler),
            (&["--autoscaler-taints=false"], Usual, Usual),
        ];

        for (flags, without_autoscaler, with_autoscaler) in cases {
            let options = options_with(flags);

            assert_eq!(options.taint_keys(false), without_autoscaler, "{flags:?}");
            assert_eq!(options.taint_keys(true), with_autoscaler, "{flags:?}");
        }
    }

    #[test]
    fn flags_can_declare_or_deny_that_a_workload_is_another_agent() {
        let options = options_with(&["--other-agent=a/agent", "--not-other-agent=b/agent"]);
        let declared = pod_in("a");
        let denied = Pod {
            is_other_agent: true,
            ..pod_in("b")
        };
        let unlisted = pod_in("c");

        assert!(options.apply_overrides(declared).is_other_agent);
        assert!(!options.apply_overrides(denied).is_other_agent);
        assert!(!options.apply_overrides(unlisted).is_other_agent);
    }

    #[test]
    fn kubelets_threshold_is_an_amount_or_a_share_of_the_capacity() {
        let capacity = Bytes(2000);
        let cases = [
            ("1Ki", Some(Bytes(1024))),
            ("5%", Some(Bytes(100))),
            ("101%", None),
            ("x", None),
        ];

        for (text, expected) in cases {
            let options = options_with(&[&format!("--kubelet-eviction-threshold={text}")]);

            let threshold = options.kubelet_eviction_threshold(capacity);
            assert_eq!(threshold, expected, "{text}");
        }
    }

    /// Returns which of two namespaces, a system's and a team's, may use `system_cores`.
    fn namespaces_with_system_cores(flags: &[&str]) -> Vec<&'static str> {
        let options = options_with(flags);
        ["katalyst-system", "team"]
            .into_iter()
            .filter(|namespace| options.apply_overrides(pod_in(namespace)).system_cores)
            .collect()
    }

    #[test]
    fn system_cores_counts_only_in_system_namespaces_unless_others_are_listed() {
        let listed = [
            "--system-cores-namespace=a",
            "--system-cores-namespace=team",
        ];
        let any = ["--system-cores-namespace=*"];

        assert_eq!(namespaces_with_system_cores(&[]), ["katalyst-system"]);
        assert_eq!(namespaces_with_system_cores(&listed), ["team"]);
        assert_eq!(
            namespaces_with_system_cores(&any),
            ["katalyst-system", "team"]
        );
    }
}
