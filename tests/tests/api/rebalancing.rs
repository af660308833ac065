//! A test of what a `BalancePolicy` reports when the controller cannot reach the agents.

use anyhow::Result;
use plimsoll_rig::Tree;
use serde_json::json;
use xtask::lab::NODE;

use crate::support::{REAL_CPU, REAL_MEMORY, conditions_text, lab_with_node};

#[test]
#[ignore = "needs a lab with no guest"]
fn the_policy_counts_the_agents_that_do_not_answer() -> Result<()> {
    // The second node's agent never starts, so it must not be counted.
    let lab = lab_with_node(&[])?;
    lab.add_node("without-agent", REAL_CPU, REAL_MEMORY)?;

    // The first node's agent is killed. Its pod stays Ready, and nothing answers at its address.
    let tree = Tree::create("unreachable")?;
    drop(lab.start_agent(NODE, &tree)?);

    let _controller = lab.start_controller()?;
    let spec = json!({"rebalance": {"enabled": true}});
    lab.apply_policy("plimsoll.dev/v1alpha1", "BalancePolicy", &spec)?;

    lab.until("the condition", || {
        let conditions = conditions_text(&lab, "bap test")?;
        Ok(conditions.contains("CannotRebalance") && conditions.contains("1 agent did not answer"))
    })
}
