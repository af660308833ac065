//! Checks each node: its Node object, and whether its agent answers.

use k8s_openapi::api::core::v1 as api;
use plimsoll_core::{model::Node, report::AgentReport};

use super::{agent, checkup::Checkup, kernel};
use crate::fleet::{ReportFailure, ReportsByNode};

pub(super) fn check(api_nodes: &[api::Node], reports: &ReportsByNode, checkup: &mut Checkup) {
    for api_node in api_nodes {
        let Some(node) = Node::from_api(api_node) else {
            continue;
        };
        let name = &node.name;
        let answer = reports.get(name);

        if let Some(release) = linux_release(api_node) {
            kernel::check_version(name, release, checkup);
        }

        let report = answer.and_then(|answer| answer.as_ref().ok());
        check_node_state(&node, report, checkup);

        match answer {
            Some(Ok(report)) => agent::check(name, report, checkup),
            Some(Err(failure)) => report_unreachable_agent(name, failure, checkup),
            None => {
                let fix = "if it should have one, check -n and the chart's nodeSelector";
                checkup.warn("agents", name, "no agent", fix);
            }
        }
    }
}

/// Returns the node's kernel release, unless it runs another operating system.
fn linux_release(node: &api::Node) -> Option<&str> {
    let system = node.status.as_ref()?.node_info.as_ref()?;
    if system.operating_system != "linux" {
        return None;
    }
    Some(&system.kernel_version)
}

fn check_node_state(node: &Node, report: Option<&AgentReport>, checkup: &mut Checkup) {
    let name = &node.name;

    if !node.status_is_in_sync() {
        let message = "the amplified size does not reach the Node";
        let fix = "see the findings on admission, and do not restart kubelet meanwhile";
        checkup.fail("admission", name, message, fix);
    }

    if node.original_was_overwritten() {
        let message =
            "a webhook saves the amplified size as the real one, so the agent only observes";
        let fix = "delete Katalyst's MutatingWebhookConfiguration";
        checkup.fail("other agents", name, message, fix);
    }

    // A pause of the whole cluster shows only in the agent's report.
    let agent_is_paused = report.is_some_and(|report| report.status.paused);
    if node.is_paused() || node.is_released() || agent_is_paused {
        let fix = "run `plimsoll resume`";
        checkup.warn("agents", name, "paused or released", fix);
    }

    let cpu_is_amplified = node.status.allocatable.cpu > node.real.allocatable.cpu;
    if node.has_static_cpu_manager() && cpu_is_amplified {
        let message = "amplified CPU can draw pods that want more whole cores than are free";
        let fix = "keep such pods in a pool whose CPU is not amplified";
        checkup.warn("cores", name, message, fix);
    }
}

fn report_unreachable_agent(node: &str, failure: &ReportFailure, checkup: &mut Checkup) {
    let message = format!("the agent does not answer: {}", failure.message);
    let fix = if failure.timed_out {
        "raise --timeout, or name these nodes; then read their agents' logs"
    } else {
        "read its log; asking it also needs `get` on pods/proxy"
    };
    checkup.fail("agents", node, message, fix);
}
