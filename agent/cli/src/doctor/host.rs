//! What a node's kernel or hypervisor does that limits the agent.

use super::Findings;
use plimsoll_core::{
    decide::{GovernorStatus, QuotaFailure},
    model::Amount,
};

/// Steal of this share of the node's CPUs gets a warning.
const MUCH_STEAL: f64 = 0.05;

pub(super) fn check(node: &str, status: &GovernorStatus, findings: &mut Findings) {
    if let Some((steal, real)) = status.steal_millis.zip(status.real)
        && steal >= real.capacity.cpu.scale(MUCH_STEAL)
    {
        let percent = 100.0 * MUCH_STEAL;
        let message =
            format!("the hypervisor steals {percent:.0}% of the CPU or more, which counts as use");
        let fix = "see plimsoll_cpu_steal_cores; use machines that are not burstable or shared";
        findings.warn("steal", node, message, fix);
    }

    if let Some(failure) = status.quota_failure {
        let fix = match failure {
            QuotaFailure::SchedExt => "unload the scheduler, or keep best-effort pods off the node",
            QuotaFailure::Overrun => {
                "look for failed writes in the agent's log, and for best-effort real-time threads"
            }
        };
        findings.warn("quota", node, failure.to_string(), fix);
    }

    let amplification = status.policy.amplification.as_ref();
    let wants_more_memory = amplification.is_some_and(|it| it.rule.static_ratio.memory.0 > 1.0);
    if status.memory_is_protected && wants_more_memory {
        let message = "memory is not amplified, since kubepods has a memory.min or memory.low, \
                       which is safe only while requests fit the node";
        let fix = "to amplify memory, set kubelet's memoryReservationPolicy to None, or turn MemoryQoS off";
        findings.warn("memory", node, message, fix);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use plimsoll_core::{
        model::{Millicores, NodeSize, PerResource, Ratio},
        policy::{Amplification, Source, Sourced},
    };

    fn checks(status: Value, memory_ratio: f64) -> Vec<&'static str> {
        let mut status: GovernorStatus = serde_json::from_value(status).unwrap();
        let mut real = NodeSize::default();
        real.capacity.cpu = Millicores(8000);
        status.real = Some(real);
        let static_ratio = PerResource {
            cpu: Ratio(2.0),
            memory: Ratio(memory_ratio),
        };
        let rule = Amplification {
            static_ratio,
            target_load: PerResource::default(),
        };
        status.policy.amplification = Some(Sourced {
            source: Source::Flag("test".into()),
            observe: false,
            rule,
        });

        let mut findings = Findings::default();
        check("node", &status, &mut findings);
        findings.0.iter().map(|finding| finding.check).collect()
    }

    #[test]
    fn each_is_named_only_where_it_matters() {
        assert!(checks(json!({"stealMillis": 399, "memoryIsProtected": true}), 1.0).is_empty());
        let all =
            json!({"stealMillis": 400, "memoryIsProtected": true, "quotaFailure": "schedExt"});
        assert_eq!(checks(all, 1.5), ["steal", "quota", "memory"]);
    }
}
