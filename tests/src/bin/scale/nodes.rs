//! The controller beside 5,000 Nodes.

use std::{
    fs,
    process::{Child, Command},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::Secret;
use kube::{
    Api, Client, Config,
    api::{DynamicObject, Patch, PatchParams},
};
use plimsoll_core::policy::Kind;
use plimsoll_policy::KindExt;
use plimsoll_tests::POOL_LABEL;
use serde_json::{Value, json};
use tokio::time::{sleep, sleep_until};
use tokio_rustls::rustls::pki_types::{CertificateDer, pem::PemObject};

use crate::create_all;

pub(crate) const NODES: usize = 5000;
const RATE: u32 = 500;
const REQUESTS: u32 = 20 * RATE;
const TIMEOUT: Duration = Duration::from_secs(300);

struct Controller(Child);

impl Drop for Controller {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

impl Controller {
    fn memory(&self) -> Result<String> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.0.id()))?;
        let mib = |key| {
            let kib = status.lines().find_map(|line| {
                line.strip_prefix(key)?
                    .split_whitespace()
                    .next()?
                    .parse::<f64>()
                    .ok()
            });
            kib.map(|kib| kib / 1024.0)
                .context("the controller has ended")
        };
        Ok(format!(
            "{:.0} MiB, at most {:.0} MiB",
            mib("VmRSS:")?,
            mib("VmHWM:")?
        ))
    }
}

pub(crate) fn name(number: usize) -> String {
    format!("node-{number:04}.region-1.compute.example")
}

/// As large as a cloud's node: 20 labels, 50 images, and Plimsoll's annotations. `cpu` is in its status.
fn node(number: usize, cpu: &str) -> Value {
    let size = json!({"cpu": cpu, "memory": "64Gi", "pods": "110"});
    let image = |n| json!({"names": [format!("registry.example/team/image-{n}@sha256:{n:064}")], "sizeBytes": 1 << 28});
    let mut node = json!({
        "apiVersion": "v1", "kind": "Node",
        "metadata": {"name": name(number), "labels": {POOL_LABEL: "scale"}},
        "spec": {"unschedulable": true},
        "status": {"capacity": size, "allocatable": size, "images": (0..50).map(image).collect::<Vec<_>>()},
    });
    let metadata = &mut node["metadata"];
    for n in 1..20 {
        metadata["labels"][format!("topology.example/label-{n}")] =
            format!("value-{}", number % n).into();
    }
    for (resource, real, amplified) in [("cpu", "16", "32"), ("memory", "64Gi", "64Gi")] {
        let notes = &mut metadata["annotations"];
        notes[format!("plimsoll.dev/computed-for-{resource}")] = real.into();
        for field in ["capacity", "allocatable"] {
            notes[format!("katalyst.kubewharf.io/original_{field}_{resource}")] = real.into();
            notes[format!("katalyst.kubewharf.io/overcommit_{field}_{resource}")] =
                amplified.into();
        }
    }
    node
}

/// Gives a policy to a pool, and returns how long its status takes to show `expected` nodes.
async fn settle(client: &Client, pool: &str, expected: usize) -> Result<Duration> {
    let resource = Kind::NodeOvercommitConfig.api_resource();
    let policies: Api<DynamicObject> = Api::all_with(client.clone(), &resource);
    let spec = json!({"nodeOvercommitSelectorVal": pool, "resourceOvercommitRatio": {"cpu": 2}});
    let policy = json!({"apiVersion": resource.api_version, "kind": resource.kind, "metadata": {"name": "scale"}, "spec": spec});
    let start = Instant::now();
    policies
        .patch("scale", &PatchParams::apply("scale"), &Patch::Apply(policy))
        .await?;
    while policies.get("scale").await?.data["status"]["matchedNodes"] != expected {
        ensure!(start.elapsed() < TIMEOUT, "the status did not settle");
        sleep(Duration::from_millis(100)).await;
    }
    Ok(start.elapsed())
}

/// Open loop: each latency runs from when the request was due. Sorted.
async fn webhook_latencies(client: &Client) -> Result<Vec<Duration>> {
    let secret = Api::<Secret>::namespaced(client.clone(), "plimsoll-system")
        .get("plimsoll-webhook")
        .await?;
    let authority = secret
        .data
        .and_then(|mut data| data.remove("ca.crt"))
        .context("no authority")?;
    let mut config = Config::new("https://127.0.0.1:9443".parse()?);
    config.root_cert = Some(vec![CertificateDer::from_pem_slice(&authority.0)?.to_vec()]);
    config.tls_server_name = Some("plimsoll-webhook.plimsoll-system.svc".into());
    let webhook = Client::try_from(config)?;
    let update = json!({
        "uid": "1", "operation": "UPDATE", "userInfo": {"groups": ["system:nodes"]},
        "kind": {"group": "", "version": "v1", "kind": "Node"},
        "resource": {"group": "", "version": "v1", "resource": "nodes"},
        "object": node(0, "16"), "oldObject": node(0, "32"),
    });
    let body = serde_json::to_vec(
        &json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": update}),
    )?;

    let (start, mut calls) = (tokio::time::Instant::now(), Vec::new());
    for number in 0..REQUESTS {
        let due = start + Duration::from_secs(1) * number / RATE;
        sleep_until(due).await;
        let (webhook, request) = (
            webhook.clone(),
            hyper::Request::post("/mutate").body(body.clone())?,
        );
        calls.push(tokio::spawn(async move {
            ensure!(
                webhook.request_text(request).await?.contains("JSONPatch"),
                "the reply has no patch"
            );
            Ok(due.elapsed())
        }));
    }
    let mut latencies = futures::future::try_join_all(calls)
        .await?
        .into_iter()
        .collect::<Result<Vec<_>>>()?;
    latencies.sort();
    Ok(latencies)
}

pub(crate) async fn measure(client: &Client, binary: &str) -> Result<()> {
    create_all(client, (0..NODES).map(|number| node(number, "32"))).await?;
    let controller = Controller(
        Command::new(binary)
            .args(["controller", "--identity=scale"])
            .spawn()?,
    );
    println!(
        "start to first status: {:.1?}",
        settle(client, "scale", NODES).await?
    );
    let mut times = Vec::new();
    for (pool, expected) in [("none", 0), ("scale", NODES)].repeat(3) {
        times.push(settle(client, pool, expected).await?);
    }
    times.sort();
    println!("policy change to status: {times:.1?}");
    let latencies = webhook_latencies(client).await?;
    let [p50, p99] = [50, 99].map(|percent| latencies[latencies.len() * percent / 100]);
    println!("webhook at {RATE} requests a second: p50 {p50:.1?}, p99 {p99:.1?}");
    println!(
        "controller memory with {NODES} nodes: {}",
        controller.memory()?
    );
    Ok(())
}
