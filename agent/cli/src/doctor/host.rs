//! Checks for the things that a node's kernel or hypervisor does which limit the agent.

use plimsoll_core::{
    decide::{GovernorStatus, QuotaFailure},
    model::Amount,
};

use super::checkup::Checkup;

/// CPU steal gets a warning from this share of the node's CPUs.
const STEAL_WARNING_THRESHOLD: f64 = 0.05;

pub(super) fn check(node: &str, status: &GovernorStatus, checkup: &mut Checkup) {
    check_steal(node, status, checkup);
    check_quota(node, status, checkup);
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
    fn each_limitation_gets_a_warning() {
        let status =
            json!({"stealMillis": 400, "memoryIsProtected": true, "quotaFailure": "schedExt"});

        let checks = warned_checks(status, Ratio(1.5));

        assert_eq!(checks, ["steal", "quota", "memory"]);
    }
}
