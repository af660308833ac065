//! Checks for the things that a node's kernel or hypervisor does which limit the agent.

use plimsoll_core::{
    decide::{GovernorStatus, LongSliceSupport, QuotaFailure},
    model::Amount,
};

use super::checkup::Checkup;

/// CPU steal gets a warning from this share of the node's CPUs.
const STEAL_WARNING_THRESHOLD: f64 = 0.05;

pub(super) fn check(node: &str, status: &GovernorStatus, checkup: &mut Checkup) {
    check_steal(node, status, checkup);
    check_quota(node, status, checkup);
    check_long_slice(node, status, checkup);
    check_memory_protection(node, status, checkup);
}

fn check_steal(node: &str, status: &GovernorStatus, checkup: &mut Checkup) {
    if let Some(steal) = status.steal_millis
        && let Some(real) = status.real
        && steal >= real.capacity.cpu.scale(STEAL_WARNING_THRESHOLD)
    {
        let percent = 100.0 * STEAL_WARNING_THRESHOLD;
        let message =
            format!("the hypervisor steals {percent:.0}% of the CPU or more, which counts as use");
        let fix = "see plimsoll_cpu_steal_cores; use machines that are not burstable or shared";
        checkup.warn("steal", node, message, fix);
    }
}

fn check_quota(node: &str, status: &GovernorStatus, checkup: &mut Checkup) {
    let Some(failure) = status.quota_failure else {
        return;
    };

    let fix = match failure {
        QuotaFailure::SchedExt => "unload the scheduler, or keep best-effort pods off the node",
        QuotaFailure::Overrun => {
            "look for failed writes in the agent's log, and for best-effort real-time threads"
        }
    };
    checkup.warn("quota", node, failure.to_string(), fix);
}

/// Says why online pods do not preempt best-effort work, on a node whose policy wants them to.
fn check_long_slice(node: &str, status: &GovernorStatus, checkup: &mut Checkup) {
    let (Some(throttling), Some(support)) = (&status.policy.throttling, status.long_slice_support)
    else {
        return;
    };

    let (cause, fix) = match support {
        _ if !throttling.rule.long_slice => {
            if !status.omits_default_budget {
                return;
            }
            ("the policy turns it off", "remove cpu.longSlice")
        }
        LongSliceSupport::Supported => {
            checkup.pass(
                "long slice",
                node,
                "online pods preempt best-effort threads",
            );
            return;
        }
        LongSliceSupport::OldKernel => ("the kernel lacks it", "use Linux 6.12 or later"),
        LongSliceSupport::NoHostPid => (
            "the agent is not in the host's PID namespace",
            "set the chart's agent.hostPID=true; a node that is itself a container cannot have it",
        ),
        LongSliceSupport::NoEbpf => (
            "the eBPF programs are not loaded",
            "set the chart's agent.sensor=auto, and see the check of eBPF",
        ),
    };

    let mut message = format!("best-effort threads get no long time slice, since {cause}");
    if status.omits_default_budget {
        message += "; so the node has no fixed CPU budget, which would lengthen online pods' waits";
    }
    checkup.warn("long slice", node, message, fix);
}

fn check_memory_protection(node: &str, status: &GovernorStatus, checkup: &mut Checkup) {
    let amplification = status.policy.amplification.as_ref();
    let policy_amplifies_memory =
        amplification.is_some_and(|sourced| sourced.rule.static_ratio.memory.0 > 1.0);

    if status.memory_is_protected && policy_amplifies_memory {
        let message = "memory is not amplified, since kubepods has a memory.min or memory.low, \
                       which is safe only while requests fit the node";
        let fix = "to amplify memory, set kubelet's memoryReservationPolicy to None, or turn \
                   MemoryQoS off";
        checkup.warn("memory", node, message, fix);
    }
}

#[cfg(test)]
mod tests {
    use plimsoll_core::{
        model::{Millicores, NodeSize, PerResource, Ratio},
        policy::{Amplification, Source, Sourced},
    };
    use serde_json::{Value, json};

    use super::*;

    /// Returns the checks that warn of a node with 8 cores and this status.
    fn warned_checks(status: Value, memory_ratio: Ratio) -> Vec<&'static str> {
        let mut status: GovernorStatus = serde_json::from_value(status).unwrap();

        let mut real = NodeSize::default();
        real.capacity.cpu = Millicores(8000);
        status.real = Some(real);

        let rule = Amplification {
            static_ratio: PerResource {
                cpu: Ratio(2.0),
                memory: memory_ratio,
            },
            target_load: PerResource::default(),
            ..Amplification::default()
        };
        status.policy.amplification = Some(Sourced {
            source: Source::Flag("test".into()),
            observe: false,
            rule,
        });

        let mut checkup = Checkup::default();
        check("node", &status, &mut checkup);
        let results = checkup.results();
        results.iter().map(|result| result.check).collect()
    }

    #[test]
    fn little_steal_and_protected_memory_that_is_not_amplified_get_no_warning() {
        let status = json!({"stealMillis": 399, "memoryIsProtected": true});

        assert!(warned_checks(status, Ratio(1.0)).is_empty());
    }

    #[test]
    fn a_missing_host_pid_namespace_is_named_only_where_a_policy_throttles() {
        let mut status = json!({"longSliceSupport": "noHostPid"});
        assert!(warned_checks(status.clone(), Ratio(1.0)).is_empty());

        let rule = json!({"jitter": 0.01, "recovery": 0.1, "idleClass": true});
        let throttling = json!({"source": Source::Default, "observe": false, "rule": rule});
        status["policy"] = json!({"throttling": throttling});
        assert_eq!(warned_checks(status, Ratio(1.0)), ["long slice"]);
    }

    #[test]
    fn each_limitation_gets_a_warning() {
        let status =
            json!({"stealMillis": 400, "memoryIsProtected": true, "quotaFailure": "schedExt"});

        let checks = warned_checks(status, Ratio(1.5));

        assert_eq!(checks, ["steal", "quota", "memory"]);
    }
}
