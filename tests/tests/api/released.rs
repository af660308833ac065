//! Tests that the agent, the controller and the commands keep the HTTP routes and the JSON fields
//! that earlier releases made public. `tests/released` lists those.

use anyhow::{Result, ensure};
use plimsoll_rig::{Qos, Tree, sibling_binary};
use plimsoll_tests::{Workload, has_fields, released_names};
use serde_json::json;
use xtask::lab::NODE;

use crate::support::{lab_with_node, set_cpu_ratio};

#[test]
#[ignore = "needs a lab with no guest"]
fn every_route_is_still_served() -> Result<()> {
    // The controller serves history only if it has a Prometheus to ask. None needs to answer.
    let lab = lab_with_node(&["prometheus.url=http://127.0.0.1:9090"])?;
    let tree = Tree::create("routes")?;
    let controller = lab.start_controller()?;
    let agent = lab.start_agent(NODE, &tree)?;

    for (component, routes) in released_names("route")? {
        let process = if component == "agent" {
            &agent
        } else {
            &controller
        };

        // Only a 404 counts. A route that wants credentials, or other parameters, is still there.
        let is_missing = |route| {
            let page = lab.page(process, route);
            page.is_err_and(|error| error.to_string().contains("NotFound"))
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
    // A running pod with cgroups, and several policies, give the commands something to print.
    let lab = lab_with_node(&[])?;
    lab.create(
        &Workload::idle("web")
            .request("cpu", "100m")
            .with("spec nodeName", NODE),
    )?;
    lab.report_running("default", "web")?;
    let tree = Tree::create("fields")?;
    let uid = serde_json::from_value(lab.pod("web")?["metadata"]["uid"].take())?;
    tree.add_pod_with_uid(uid, Qos::Burstable, 100)?;

    set_cpu_ratio(&lab, 2.0)?;
    lab.colocate(&json!({"slowPods": {}}))?;
    lab.apply_policy("plimsoll.dev/v1alpha1", "BalancePolicy", &json!({}))?;
    let _controller = lab.start_controller()?;
    let _agent = lab.start_agent(NODE, &tree)?;
    lab.until_node("the amplified size", |node| node.status != node.real)?;

    for (command, fields) in released_names("api-json")? {
        // The exit status is ignored: `doctor` fails for what a lab with no guest lacks, and prints
        // all the same.
        let output = lab
            .command(sibling_binary("plimsoll")?)
            .args(command.split(' '))
            .arg("--output=json")
            .output()?;

        let stderr = String::from_utf8_lossy(&output.stderr);
        ensure!(
            !output.stdout.is_empty(),
            "`{command}` printed nothing: {stderr}"
        );
        has_fields(command, &String::from_utf8(output.stdout)?, &fields)?;
    }
    Ok(())
}
