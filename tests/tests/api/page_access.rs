//! Tests of who may fetch the agent's `/why` and the controller's `/history`.
//!
//! Each of these pages needs a token of one service account, issued for one audience. Kubernetes'
//! RBAC thus decides who gets in, by deciding who may create that token.

use std::fs;

use anyhow::{Result, ensure};
use plimsoll_rig::Tree;
use plimsoll_tests::{ApiLab, HostProcess, NAMESPACE};
use serde_json::json;
use tempfile::NamedTempFile;
use xtask::lab::NODE;

use crate::support::{ensure_fails_with, lab_with_node};

const WHY_PAGE: &str = "/why/no-such-pod/100/1";
const HISTORY_PAGE: &str = "/history/default/Deployment/web";

/// The agent's answer about a pod that has no cgroup. Only a caller who is let in gets it.
const NO_SUCH_POD: &str = "no pod with the UID";

/// Fetches a page directly, as any pod could, and returns the HTTP status.
fn http_status(
    lab: &ApiLab,
    process: &HostProcess,
    path: &str,
    token: Option<&str>,
) -> Result<u16> {
    let mut curl = lab.command("curl");
    curl.args(["--silent", "--noproxy", "*"]);
    curl.args(["--output", "/dev/null", "--write-out", "%{http_code}"]);
    if let Some(token) = token {
        curl.args(["--header", &format!("Plimsoll-Token: {token}")]);
    }

    let output = curl
        .arg(format!("http://{}{path}", process.address))
        .output()?;
    Ok(String::from_utf8(output.stdout)?.parse()?)
}

/// Runs `kubectl create token` with these arguments.
fn create_token(lab: &ApiLab, arguments: &str) -> Result<String> {
    Ok(lab
        .run(&format!("create token {arguments}"))?
        .trim()
        .to_owned())
}

/// Writes a kubeconfig whose only credential is this token.
fn kubeconfig_file(lab: &ApiLab, token: &str) -> Result<NamedTempFile> {
    let file = NamedTempFile::new()?;
    fs::write(&file, lab.kubeconfig_with_token(token))?;
    Ok(file)
}

#[test]
#[ignore = "needs a lab with no guest"]
fn why_needs_a_token_that_kubernetes_issued_for_it() -> Result<()> {
    let lab = lab_with_node(&[])?;
    let tree = Tree::create("page-access")?;
    let agent = lab.start_agent(NODE, &tree)?;

    for open_page in ["/metrics", "/healthz", "/readyz", "/status", "/journal"] {
        ensure!(
            http_status(&lab, &agent, open_page, None)? == 200,
            "{open_page}"
        );
    }
    ensure!(http_status(&lab, &agent, WHY_PAGE, None)? == 401);

    // The first has the wrong account, and the others the wrong audience.
    for arguments in [
        "default -n default --audience=plimsoll.dev/why",
        "plimsoll-why -n plimsoll-system",
        "plimsoll-why -n plimsoll-system --audience=plimsoll.dev/history",
    ] {
        let token = create_token(&lab, arguments)?;
        ensure!(
            http_status(&lab, &agent, WHY_PAGE, Some(&token))? == 403,
            "{arguments}"
        );
    }

    let token = create_token(
        &lab,
        "plimsoll-why -n plimsoll-system --audience=plimsoll.dev/why",
    )?;
    ensure!(http_status(&lab, &agent, WHY_PAGE, Some(&token))? == 200);

    // Whoever overhears that token cannot use it on the API server.
    let overheard = kubeconfig_file(&lab, &token)?;
    let replay = lab.run(&format!(
        "--kubeconfig={} get --raw /api",
        overheard.path().display()
    ));
    ensure_fails_with(replay, "must be logged in")?;

    // The command creates its own token, both through the API server's proxy and at an address.
    let pod = json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": "web", "namespace": "default"},
        "spec": {"nodeName": NODE, "containers": [{"name": "main", "image": "none"}]},
    });
    lab.apply(&pod.to_string())?;
    ensure_fails_with(lab.plimsoll(&["why", "web"]), NO_SUCH_POD)?;
    let at_address = lab.plimsoll(&["why", "no-such-pod", "--address", &agent.address]);
    ensure_fails_with(at_address, NO_SUCH_POD)?;

    // A user who may not create the token is told which Role grants that.
    let tenant = kubeconfig_file(&lab, &create_token(&lab, "default -n default")?)?;
    let as_tenant = format!("--kubeconfig={}", tenant.path().display());
    let by_tenant = lab.plimsoll(&[
        "why",
        "no-such-pod",
        "--address",
        &agent.address,
        &as_tenant,
    ]);
    ensure_fails_with(by_tenant, "the Role plimsoll-why")
}

#[test]
#[ignore = "needs a lab with no guest"]
fn history_needs_a_token_that_the_agents_may_create() -> Result<()> {
    let lab = ApiLab::installed(&["prometheus.url=http://127.0.0.1:9090"])?;
    let controller = lab.start_controller()?;
    let as_agent = format!("-n {NAMESPACE} --as=system:serviceaccount:{NAMESPACE}:plimsoll-agent");

    ensure!(http_status(&lab, &controller, "/metrics", None)? == 200);
    ensure!(http_status(&lab, &controller, HISTORY_PAGE, None)? == 401);

    let arguments = format!("plimsoll-history {as_agent} --audience=plimsoll.dev/history");
    let token = create_token(&lab, &arguments)?;
    ensure!(http_status(&lab, &controller, HISTORY_PAGE, Some(&token))? == 200);

    // The agents may create tokens for that one account only.
    for account in ["plimsoll-why", "plimsoll-agent", "plimsoll-controller"] {
        let outcome = create_token(&lab, &format!("{account} {as_agent}"));
        ensure!(outcome.is_err(), "an agent can act as {account}");
    }
    Ok(())
}
