//! What each node lacks, by its Node and its agent's report.

use k8s_openapi::api::core::v1 as api;

use super::{Findings, host};
use crate::nodes::Reports;
use plimsoll_core::{model::Node, report::AgentReport};
use plimsoll_node::sense::{LOCKDOWN, REALTIME};

const OLDEST_KERNEL: [u32; 2] = [5, 15];

pub(super) fn check(nodes: &[api::Node], reports: &Reports, findings: &mut Findings) {
    for object in nodes {
        let Some(node) = Node::from_api(object) else {
            continue;
        };
        let name = &node.name;
        let system = object
            .status
            .as_ref()
            .and_then(|status| status.node_info.as_ref());
        if let Some(system) = system.filter(|system| system.operating_system == "linux") {
            kernel(name, &system.kernel_version, findings);
        }
        if !node.status_is_in_sync() {
            let fix = "see the findings on admission, and do not restart kubelet meanwhile";
            findings.fail(
                "admission",
                name,
                "the amplified size does not reach the Node",
                fix,
            );
        }
        if node.original_was_overwritten() {
            let message =
                "a webhook saves the amplified size as the real one, so the agent only observes";
            let fix = "delete Katalyst's MutatingWebhookConfiguration";
            findings.fail("rivals", name, message, fix);
        }
        let report = reports.get(name).and_then(|report| report.as_ref().ok());
        if node.is_paused()
            || node.is_released()
            || report.is_some_and(|report| report.status.paused)
        {
            findings.warn(
                "agents",
                name,
                "paused or released",
                "run `plimsoll resume`",
            );
        }
        if node.has_static_cpu_manager() && node.status.allocatable.cpu > node.real.allocatable.cpu
        {
            let message = "amplified CPU can draw pods that want more whole cores than are free";
            let fix = "keep such pods in a pool whose CPU is not amplified";
            findings.warn("cores", name, message, fix);
        }
        match reports.get(name) {
            Some(Ok(report)) => agent(name, report, findings),
            Some(Err(failure)) => {
                let fix = if failure.timed_out {
                    "raise --timeout, or name these nodes; then read their agents' logs"
                } else {
                    "read its log; asking it also needs `get` on pods/proxy"
                };
                findings.fail(
                    "agents",
                    name,
                    format!("the agent does not answer: {}", failure.message),
                    fix,
                );
            }
            None => {
                let fix = "if it should have one, check -n and the chart's nodeSelector";
                findings.warn("agents", name, "no agent", fix);
            }
        }
    }
}

fn agent(name: &str, report: &AgentReport, findings: &mut Findings) {
    findings.ok("cgroups", name, &report.cgroups);
    if report.kernel.is_some() || report.degraded.is_some() {
        ebpf(name, report.degraded.clone(), findings);
    }
    host::check(name, &report.status, findings);
    if report.cgroup_write_failures > 0 {
        let fix = "read the agent's log; it must be privileged";
        findings.fail(
            "permissions",
            name,
            "the agent has failed to write cgroups",
            fix,
        );
    }
    if !report.status.ready {
        let fix = "read its log; it needs the API server and kubelet's cgroups";
        findings.fail("agents", name, "the agent is not ready", fix);
    }
    if report.systemd_failure.is_some() {
        let message = "systemd cannot be told of the quota, and undoes it each minute";
        let fix = "the host must run D-Bus, and agent.systemd be true; under SELinux, set agent.seLinuxOptions";
        findings.warn("systemd", name, message, fix);
    }
    if let Some(leftover) = report
        .status
        .leftover
        .filter(|_| report.status.other_agent.is_none())
    {
        let fix = "run `plimsoll release NODE`, and then `plimsoll resume NODE`";
        findings.warn("cgroups", name, leftover.to_string(), fix);
    }
    if report.status.policy.lacks_memory_eviction() {
        let message = "memory is amplified, and no rule evicts when it runs out";
        let fix = "add an AdminQoSConfiguration with memoryPressureEvictionConfig: {}";
        findings.warn("evictions", name, message, fix);
    }
    for cause in report.status.halted.keys() {
        let message = format!(
            "{} has stopped evicting, since it did not help",
            cause.name()
        );
        let fix = "see `plimsoll explain NODE --since 1h`";
        findings.warn("evictions", name, message, fix);
    }
    if let Some(waiting) = &report.status.waiting {
        let message = format!("an eviction waits for the budget: {}", waiting.why);
        findings.warn(
            "evictions",
            name,
            message,
            "lower the load, or widen eviction.budget",
        );
    }
    for workload in &report.status.protected.would_gain_from_burst {
        let message = "pods are throttled at a CPU limit that they mostly leave unused";
        let fix =
            "annotate them plimsoll.dev/cpu-burst: \"true\", under a ColocationPolicy with `burst`";
        findings.warn("burst", workload, message, fix);
    }
    if report.status.protected.burst_withheld.is_some() {
        findings.warn(
            "burst",
            name,
            "pods ask for a CPU burst, and get none",
            "see `plimsoll explain NODE`",
        );
    }
    for pod in &report.status.protected.starving {
        let fix = "lower batch.cpuPercent, or set batch.starvation.evict";
        findings.warn("batch", pod, "batch pods starve", fix);
    }
    if let Some(failure) = &report.state_failure {
        let fix = "free or repair the folder; decisions go on meanwhile";
        findings.warn("state", name, failure, fix);
    }
    for error in &report.status.policy_errors {
        let fix = "correct it; its last good version is in force meanwhile";
        findings.fail("policies", name, error, fix);
    }
}

pub(super) fn kernel(subject: &str, release: &str, findings: &mut Findings) {
    let numbers: Vec<u32> = release
        .split(|c: char| !c.is_ascii_digit())
        .take(2)
        .flat_map(str::parse)
        .collect();
    if numbers[..] < OLDEST_KERNEL[..] {
        let fix = "use Linux 5.15 or later, which the idle class and the kernel programs need";
        findings.warn("kernel", subject, format!("Linux {release}"), fix);
    } else {
        findings.ok("kernel", subject, format!("Linux {release}"));
    }
}

pub(super) fn ebpf(subject: &str, failure: Option<String>, findings: &mut Findings) {
    let Some(why) = failure else {
        return findings.ok("eBPF", subject, "BTF is there, and the programs load");
    };
    let fix = if why.contains(LOCKDOWN) {
        "boot with lockdown=integrity; cgroup files are read meanwhile"
    } else if why.contains(REALTIME) {
        "use Linux 6.12, or agent.sensor=ebpf if CVE-2024-50138 is fixed; cgroup files are read meanwhile"
    } else {
        "run as root, with CONFIG_DEBUG_INFO_BTF; cgroup files are read meanwhile"
    };
    findings.warn("eBPF", subject, why, fix);
}
