//! Who may have `/why` and `/history`.

use std::fs;

use anyhow::{Context, Result, ensure};
use plimsoll_rig::Tree;
use plimsoll_tests::{ApiLab, HostProcess};
use serde_json::json;
use tempfile::NamedTempFile;
use xtask::lab::NODE;

const WHY: &str = "/why/no-such-pod/100/1";
const HISTORY: &str = "/history/default/Deployment/web";
/// The agent's answer to a caller whom it lets in.
const NO_SUCH_POD: &str = "no pod with the UID";

/// The HTTP status of a page, asked for directly, as any pod could.
fn status(lab: &ApiLab, process: &HostProcess, path: &str, token: Option<&str>) -> Result<u16> {
    let mut curl = lab.command("curl");
    curl.args([
        "--silent",
        "--noproxy",
        "*",
        "--output",
        "/dev/null",
        "--write-out",
        "%{http_code}",
    ]);
    if let Some(token) = token {
        curl.args(["--header", &format!("Plimsoll-Token: {token}")]);
    }
    let output = curl
        .arg(format!("http://{}{path}", process.address))
        .output()?;
    Ok(String::from_utf8(output.stdout)?.parse()?)
}

fn token(lab: &ApiLab, arguments: &str) -> Result<String> {
    Ok(lab.run(&format!("create token {arguments}"))?.trim().into())
}

/// A kubeconfig whose only credential is this token.
fn kubeconfig_with(lab: &ApiLab, token: &str) -> Result<NamedTempFile> {
    let authority = lab.kubeconfig().with_file_name("ca.crt");
    let cluster = json!({"server": "https://127.0.0.1", "certificate-authority": authority});
    let config = json!({
        "clusters": [{"name": "lab", "cluster": cluster}],
        "users": [{"name": "caller", "user": {"token": token}}],
        "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "caller"}}],
        "current-context": "lab",
    });

    let file = NamedTempFile::new()?;
    fs::write(&file, config.to_string())?;
    Ok(file)
}

#[test]
#[ignore = "needs a lab with no guest"]
fn why_needs_a_token_that_kubernetes_issued_for_it() -> Result<()> {
    let lab = ApiLab::installed(&[])?;
    lab.add_node(NODE, "2", "4Gi")?;
    let tree = Tree::create("page-access")?;
    let agent = lab.start_agent(NODE, &tree)?;

    for open in ["/metrics", "/healthz", "/readyz", "/status", "/journal"] {
        ensure!(status(&lab, &agent, open, None)? == 200, "{open}");
    }
    ensure!(status(&lab, &agent, WHY, None)? == 401);
    for wrong in [
        "default -n default --audience=plimsoll.dev/why",
        "plimsoll-why -n plimsoll-system",
        "plimsoll-why -n plimsoll-system --audience=plimsoll.dev/history",
    ] {
        ensure!(
            status(&lab, &agent, WHY, Some(&token(&lab, wrong)?))? == 403,
            "{wrong}"
        );
    }
    let right = token(
        &lab,
        "plimsoll-why -n plimsoll-system --audience=plimsoll.dev/why",
    )?;
    ensure!(status(&lab, &agent, WHY, Some(&right))? == 200);

    let stolen = kubeconfig_with(&lab, &right)?;
    let replayed = lab.run(&format!(
        "--kubeconfig={} get --raw /api",
        stolen.path().display()
    ));
    ensure!(
        format!("{replayed:?}").contains("must be logged in"),
        "{replayed:?}"
    );

    // The command gets its own token, both through the proxy and at an address.
    let pod = json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": "web", "namespace": "default"},
        "spec": {"nodeName": NODE, "containers": [{"name": "main", "image": "none"}]},
    });
    lab.apply(&pod.to_string())?;
    for arguments in [
        &["why", "web"][..],
        &["why", "no-such-pod", "--address", &agent.address],
    ] {
        let answer = lab
            .plimsoll(arguments)
            .err()
            .context("a pod with no cgroup was traced")?;
        ensure!(answer.to_string().contains(NO_SUCH_POD), "{answer}");
    }

    // A user who may not create the token is told which Role grants it.
    let tenant = kubeconfig_with(&lab, &token(&lab, "default -n default")?)?;
    let flag = format!("--kubeconfig={}", tenant.path().display());
    let refused = lab.plimsoll(&["why", "no-such-pod", "--address", &agent.address, &flag]);
    let refused = refused.err().context("a tenant could trace")?.to_string();
    ensure!(refused.contains("the Role plimsoll-why"), "{refused}");
    Ok(())
}

#[test]
#[ignore = "needs a lab with no guest"]
fn history_needs_a_token_that_the_agents_may_create() -> Result<()> {
    let lab = ApiLab::installed(&["prometheus.url=http://127.0.0.1:9090"])?;
    let controller = lab.start_controller()?;

    ensure!(status(&lab, &controller, "/metrics", None)? == 200);
    ensure!(status(&lab, &controller, HISTORY, None)? == 401);

    let as_agent = "-n plimsoll-system --as=system:serviceaccount:plimsoll-system:plimsoll-agent";
    let right = token(
        &lab,
        &format!("plimsoll-history {as_agent} --audience=plimsoll.dev/history"),
    )?;
    ensure!(status(&lab, &controller, HISTORY, Some(&right))? == 200);
    for other in ["plimsoll-why", "plimsoll-agent", "plimsoll-controller"] {
        ensure!(
            token(&lab, &format!("{other} {as_agent}")).is_err(),
            "an agent can act as {other}"
        );
    }
    Ok(())
}
