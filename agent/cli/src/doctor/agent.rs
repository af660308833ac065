//! Checks what one agent reports about itself and its node.

use plimsoll_core::{
    decide::{GovernorStatus, PodsStatus},
    report::AgentReport,
};

use super::{checkup::Checkup, host, kernel};

pub(super) fn check(node: &str, report: &AgentReport, checkup: &mut Checkup) {
    let status = &report.status;

    checkup.pass("cgroups", node, &report.cgroups);
    let has_tried_ebpf = report.kernel.is_some() || report.degraded.is_some();
    if has_tried_ebpf {
        kernel::check_ebpf(
            node,
            report.degraded.as_deref(),
            report.ebpf_obstacle,
            checkup,
        );
    }

    host::check(node, status, checkup);
    check_enforcement(node, report, checkup);
    check_pressure(node, status, checkup);
    check_evictions(node, status, checkup);
    check_pod_protection(node, &status.pod_features, checkup);

    if let Some(failure) = &report.state_failure {
        let fix = "free up space in the state folder, or repair it; the agent keeps working";
        checkup.warn("state", node, failure, fix);
    }
    for error in &status.policy_errors {
        let fix = "correct it; its last good version is in force meanwhile";
        checkup.fail("policies", node, error, fix);
    }
}

/// Checks that the agent runs, and that its cgroup settings take effect.
fn check_enforcement(node: &str, report: &AgentReport, checkup: &mut Checkup) {
    let status = &report.status;

    if report.cgroup_write_failures > 0 {
        let message = "the agent has failed to write cgroups";
        let fix = "read the agent's log; it must be privileged";
        checkup.fail("permissions", node, message, fix);
    }

    if !status.ready {
        let fix = "read its log; it needs the API server and kubelet's cgroups";
        checkup.fail("agents", node, "the agent is not ready", fix);
    }

    if report.systemd_failure.is_some() {
        let message = "the agent cannot set the best-effort CPU quota through systemd, so systemd \
                       resets it every minute";
        let fix = "check that the host runs D-Bus and that the chart's agent.systemd is true; \
                   under SELinux, set agent.seLinuxOptions";
        checkup.warn("systemd", node, message, fix);
    }

    // Beside another project's agent, a quota that Plimsoll did not set is expected.
    if let Some(leftover) = status.leftover
        && status.other_agent.is_none()
    {
        let fix = "run `plimsoll release NODE`, and then `plimsoll resume NODE`";
        checkup.warn("cgroups", node, leftover.to_string(), fix);
    }
}

fn check_pressure(node: &str, status: &GovernorStatus, checkup: &mut Checkup) {
    for taint in status.taints.iter().filter(|taint| taint.is_for_pressure()) {
        let message = format!("the node is overloaded, and has the taint {}", taint.key());
        let fix = "see `plimsoll top NODE` for the pods, and `plimsoll explain NODE --since 1h` for \
                   what the agent has done";
        checkup.warn("pressure", node, message, fix);
    }
}

fn check_evictions(node: &str, status: &GovernorStatus, checkup: &mut Checkup) {
    if status.policy.lacks_memory_eviction() {
        let message = "memory is amplified, and no rule evicts when it runs out";
        let fix = "add an AdminQoSConfiguration with memoryPressureEvictionConfig: {}";
        checkup.warn("evictions", node, message, fix);
    }

    for cause in status.halted.keys() {
        let rule = cause.name();
        let message =
            format!("the rule {rule} has stopped evicting, since its last evictions did not help");
        let fix = "see `plimsoll explain NODE --since 1h`";
        checkup.warn("evictions", node, message, fix);
    }

    if let Some(waiting) = &status.waiting {
        let message = format!("an eviction waits for the eviction budget: {}", waiting.why);
        let fix = "lower the load, or widen eviction.budget";
        checkup.warn("evictions", node, message, fix);
    }
}

fn check_pod_protection(node: &str, pods: &PodsStatus, checkup: &mut Checkup) {
    for workload in &pods.would_gain_from_burst {
        let message = "pods are throttled at a CPU limit that they mostly leave unused";
        let fix =
            "annotate them plimsoll.dev/cpu-burst: \"true\", under a ColocationPolicy with `burst`";
        checkup.warn("burst", workload, message, fix);
    }

    if pods.burst_withheld.is_some() {
        let message = "pods ask for a CPU burst, and get none";
        checkup.warn("burst", node, message, "see `plimsoll explain NODE`");
    }

    for pod in &pods.starving {
        let fix = "lower batch.cpuPercent, or set batch.starvation.evict";
        checkup.warn("batch", pod, "batch pods starve", fix);
    }
}
