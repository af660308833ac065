//! Measures the controller beside 5,000 Nodes: how soon it updates a policy's status, how fast its
//! webhook answers, and how much memory it takes.

use std::{
    fs,
    process::{Child, Command},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use k8s_openapi::api::core::v1::Secret;
use kube::{
    Api, Client, Config,
    api::{DynamicObject, Patch, PatchParams},
};
use plimsoll_core::policy::Kind;
use plimsoll_policy::KindExt;
use plimsoll_tests::NAMESPACE;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, sleep_until};
use tokio_rustls::rustls::pki_types::{CertificateDer, pem::PemObject};

use crate::objects::{AMPLIFIED_CPU, NODE_COUNT, POOL, REAL_CPU, node};

const POLICY_NAME: &str = "scale";
const POLICY_CHANGE_ROUNDS: usize = 3;
const STATUS_TIMEOUT: Duration = Duration::from_secs(300);
const STATUS_POLL_INTERVAL: Duration = Duration::from_millis(100);

const WEBHOOK_REQUESTS_PER_SECOND: u32 = 500;
const WEBHOOK_LOAD_SECONDS: u32 = 20;

/// Starts the controller from the binary `plimsoll`, and prints the measurements. The Nodes must
/// already exist.
pub(crate) async fn measure(client: &Client, plimsoll: &str) -> Result<()> {
    let controller = ControllerProcess::start(plimsoll)?;
    let first_status = time_status_update(client, POOL, NODE_COUNT).await?;
    println!("start to first status: {first_status:.1?}");

    // Each round points the policy at a pool with no nodes, and then back.
    let mut update_times = Vec::new();
    for _ in 0..POLICY_CHANGE_ROUNDS {
        update_times.push(time_status_update(client, "none", 0).await?);
        update_times.push(time_status_update(client, POOL, NODE_COUNT).await?);
    }
    update_times.sort();
    println!("policy change to status: {update_times:.1?}");

    let latencies = sorted_webhook_latencies(client).await?;
    let percentile = |percent: usize| latencies[latencies.len() * percent / 100];
    println!(
        "webhook at {WEBHOOK_REQUESTS_PER_SECOND} requests a second: p50 {:.1?}, p99 {:.1?}",
        percentile(50),
        percentile(99)
    );

    println!(
        "controller memory with {NODE_COUNT} nodes: {}",
        controller.describe_memory()?
    );
    Ok(())
}

/// A running controller, which is killed when this is dropped.
struct ControllerProcess(Child);

impl ControllerProcess {
    fn start(plimsoll: &str) -> Result<Self> {
        let child = Command::new(plimsoll)
            .args(["controller", "--identity=scale"])
            .spawn()?;
        Ok(Self(child))
    }

    /// Returns the present and the peak resident memory, as text.
    fn describe_memory(&self) -> Result<String> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.0.id()))?;

        let resident = field_in_mib(&status, "VmRSS:").context("the controller has ended")?;
        let peak = field_in_mib(&status, "VmHWM:").context("the controller has ended")?;
        Ok(format!("{resident:.0} MiB, at most {peak:.0} MiB"))
    }
}

impl Drop for ControllerProcess {
    fn drop(&mut self) {
        if self.0.kill().is_ok() {
            let _ = self.0.wait();
        }
    }
}

/// Reads a line of `/proc/PID/status` such as `VmRSS:  1024 kB`.
fn field_in_mib(status: &str, key: &str) -> Option<f64> {
    let value = status.lines().find_map(|line| line.strip_prefix(key))?;
    let kib: f64 = value.split_whitespace().next()?.parse().ok()?;
    Some(kib / 1024.0)
}

/// Points the policy at `pool`, and returns how long its status takes to show `expected_nodes`.
async fn time_status_update(
    client: &Client,
    pool: &str,
    expected_nodes: usize,
) -> Result<Duration> {
    let resource = Kind::NodeOvercommitConfig.api_resource();
    let policies: Api<DynamicObject> = Api::all_with(client.clone(), &resource);
    let policy = json!({
        "apiVersion": resource.api_version,
        "kind": resource.kind,
        "metadata": {"name": POLICY_NAME},
        "spec": {"nodeOvercommitSelectorVal": pool, "resourceOvercommitRatio": {"cpu": 2}},
    });

    let start = Instant::now();
    policies
        .patch(
            POLICY_NAME,
            &PatchParams::apply("scale"),
            &Patch::Apply(policy),
        )
        .await?;

    while policies.get(POLICY_NAME).await?.data["status"]["matchedNodes"] != expected_nodes {
        ensure!(
            start.elapsed() < STATUS_TIMEOUT,
            "the status did not settle"
        );
        sleep(STATUS_POLL_INTERVAL).await;
    }
    Ok(start.elapsed())
}

/// Sends the webhook requests at a fixed rate, and returns their latencies in ascending order.
///
/// The load is an open loop: no request waits for an earlier one, and each latency runs from when
/// the request was due.
async fn sorted_webhook_latencies(client: &Client) -> Result<Vec<Duration>> {
    let webhook = webhook_client(client).await?;
    let body = serde_json::to_vec(&kubelet_update_review())?;

    let start = Instant::now();
    let mut calls = Vec::new();
    for index in 0..WEBHOOK_LOAD_SECONDS * WEBHOOK_REQUESTS_PER_SECOND {
        let due = start + Duration::from_secs(1) * index / WEBHOOK_REQUESTS_PER_SECOND;
        sleep_until(due).await;

        let webhook = webhook.clone();
        let request = hyper::Request::post("/mutate").body(body.clone())?;
        calls.push(tokio::spawn(async move {
            let reply = webhook.request_text(request).await?;
            ensure!(reply.contains("JSONPatch"), "the reply has no patch");
            Ok(due.elapsed())
        }));
    }

    let outcomes = try_join_all(calls).await?;
    let mut latencies = outcomes.into_iter().collect::<Result<Vec<_>>>()?;
    latencies.sort();
    Ok(latencies)
}

/// Returns a client that calls the webhook directly, and trusts the authority in its Secret.
async fn webhook_client(client: &Client) -> Result<Client> {
    let secrets = Api::<Secret>::namespaced(client.clone(), NAMESPACE);
    let data = secrets
        .get("plimsoll-webhook")
        .await?
        .data
        .unwrap_or_default();
    let authority_pem = data.get("ca.crt").context("no authority")?;
    let authority = CertificateDer::from_pem_slice(&authority_pem.0)?;

    let mut config = Config::new("https://127.0.0.1:9443".parse()?);
    config.root_cert = Some(vec![authority.to_vec()]);
    config.tls_server_name = Some("plimsoll-webhook.plimsoll-system.svc".into());
    Ok(Client::try_from(config)?)
}

/// Returns the AdmissionReview of a kubelet that reports the real size of an amplified Node, which
/// the webhook must patch.
fn kubelet_update_review() -> Value {
    json!({
        "apiVersion": "admission.k8s.io/v1",
        "kind": "AdmissionReview",
        "request": {
            "uid": "1",
            "operation": "UPDATE",
            "userInfo": {"groups": ["system:nodes"]},
            "kind": {"group": "", "version": "v1", "kind": "Node"},
            "resource": {"group": "", "version": "v1", "resource": "nodes"},
            "object": node(0, REAL_CPU),
            "oldObject": node(0, AMPLIFIED_CPU),
        },
    })
}
