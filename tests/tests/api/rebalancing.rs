//! What a `BalancePolicy` says when the controller cannot reach the agents.

use anyhow::Result;
use plimsoll_rig::Tree;
use plimsoll_tests::ApiLab;
use serde_json::json;
use xtask::lab::NODE;

#[test]
#[ignore = "needs a lab with no guest"]
fn the_policy_counts_the_agents_that_do_not_answer() -> Result<()> {
    let lab = ApiLab::installed(&[])?;
    lab.add_node(NODE, "2", "4Gi")?;
    lab.add_node("without-agent", "2", "4Gi")?;
    let tree = Tree::create("unreachable")?;
    // Its pod stays Ready, and nothing answers at the pod's address.
    drop(lab.start_agent(NODE, &tree)?);

    let _controller = lab.start_controller()?;
    let spec = json!({"rebalance": {"enabled": true}});
    lab.apply_policy("plimsoll.dev/v1alpha1", "BalancePolicy", &spec)?;

    lab.until("the condition", || {
        let conditions = lab.get("bap test")?["status"]["conditions"].to_string();
        Ok(conditions.contains("CannotRebalance") && conditions.contains("1 agent did not answer"))
    })
}
