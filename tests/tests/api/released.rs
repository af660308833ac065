//! The routes and the JSON fields of releases, on today's agent and controller.

use anyhow::{Result, ensure};
use plimsoll_rig::{Qos, Tree, sibling_binary};
use plimsoll_tests::{ApiLab, Workload, has_fields, released_names};
use serde_json::json;
use xtask::lab::NODE;

#[test]
#[ignore = "needs a lab with no guest"]
fn every_route_is_still_served() -> Result<()> {
    // The controller serves history only where it has a server to ask. None needs to answer.
    let lab = ApiLab::installed(&["prometheus.url=http://127.0.0.1:9090"])?;
    lab.add_node(NODE, "2", "4Gi")?;
    let tree = Tree::create("routes")?;
    let controller = lab.start_controller()?;
    let agent = lab.start_agent(NODE, &tree)?;

    for (component, routes) in released_names("route")? {
        let process = if component == "agent" {
            &agent
        } else {
            &controller
        };
        // A route that wants credentials, or other parameters, is still there.
        let is_missing = |route| {
            lab.page(process, route)
                .is_err_and(|it| it.to_string().contains("NotFound"))
        };
        ensure!(is_missing("/absent"), "the {component} answers at any path");
        for route in routes {
            ensure!(
                !is_missing(route),
                "the {component} no longer serves {route}"
            );
        }
    }
    Ok(())
}

#[test]
#[ignore = "needs a lab with no guest"]
fn the_commands_that_ask_a_cluster_keep_their_fields() -> Result<()> {
    let lab = ApiLab::installed(&[])?;
    lab.add_node(NODE, "2", "4Gi")?;
    lab.create(
        &Workload::idle("web")
            .request("cpu", "100m")
            .with("spec nodeName", NODE),
    )?;
    lab.report_running("default", "web")?;
    let tree = Tree::create("fields")?;
    let uid = serde_json::from_value(lab.pod("web")?["metadata"]["uid"].take())?;
    tree.add_pod_with_uid(uid, Qos::Burstable, 100)?;

    lab.amplify(json!({"resourceOvercommitRatio": {"cpu": 2}}))?;
    lab.colocate(&json!({"slowPods": {}}))?;
    lab.apply_policy("plimsoll.dev/v1alpha1", "BalancePolicy", &json!({}))?;
    let _controller = lab.start_controller()?;
    let _agent = lab.start_agent(NODE, &tree)?;
    lab.until_node("the amplified size", |node| node.status != node.real)?;

    for (command, fields) in released_names("api-json")? {
        // `doctor` fails for what a lab with no guest lacks, and prints all the same.
        let mut plimsoll = lab.command(sibling_binary("plimsoll")?);
        let output = plimsoll
            .args(command.split(' '))
            .arg("--output=json")
            .output()?;
        let complaint = String::from_utf8_lossy(&output.stderr).into_owned();
        ensure!(
            !output.stdout.is_empty(),
            "`{command}` printed nothing: {complaint}"
        );
        has_fields(command, &String::from_utf8(output.stdout)?, &fields)?;
    }
    Ok(())
}
