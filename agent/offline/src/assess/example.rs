//! A made-up cluster, for `plimsoll assess --example`.
//!
//! It has a fixed pool and one of Karpenter's, and goes through the same code as a real cluster.

use std::f32::consts::TAU;

use anyhow::Result;
use jiff::Timestamp;
use plimsoll_core::{
    decide::{HistorySlot, SLOTS_PER_DAY},
    model::names::{ARCH, INSTANCE_TYPE, NODE_POOL, ZONE},
};
use serde_json::{Value, from_value, json};

use super::{ClusterInventory, InventoryOptions, NodePrices, PoolHistory, RecordedUsage};
use crate::{plan::catalog, replay::UsageSample, text::DataFile};

const DAYS: usize = 14;
const NAMESPACE: &str = "shop";
const ZONES: [&str; 3] = ["zone-a", "zone-b", "zone-c"];
const PRICES: &str = "name,vcpu,memory_mib,price\nexample.4xlarge,16,65536,0.70\n";

struct ExamplePool {
    label: &'static str,
    name: &'static str,
    arch: &'static str,
    nodes: usize,
    services: &'static [Service],
}

/// A Deployment whose CPU follows the time of day.
struct Service {
    name: &'static str,
    replicas: usize,
    cores: f32,
    gib: f32,
    /// The share of its request that it uses at its busiest.
    peak_share: f32,
    peak_hour: f32,
}

const fn service(
    name: &'static str,
    replicas: usize,
    cores: f32,
    gib: f32,
    peak_share: f32,
    peak_hour: f32,
) -> Service {
    Service {
        name,
        replicas,
        cores,
        gib,
        peak_share,
        peak_hour,
    }
}

const POOLS: [ExamplePool; 2] = [
    ExamplePool {
        label: "eks.amazonaws.com/nodegroup",
        name: "general",
        arch: "amd64",
        nodes: 18,
        services: &[
            service("storefront", 36, 2.0, 3.0, 0.35, 19.0),
            service("search", 18, 4.0, 8.0, 0.25, 20.0),
            service("checkout", 24, 2.0, 2.0, 0.2, 18.0),
            service("reports", 12, 4.0, 6.0, 0.45, 3.0),
            service("admin", 30, 1.0, 1.0, 0.1, 11.0),
        ],
    },
    ExamplePool {
        label: NODE_POOL,
        name: "workers",
        arch: "arm64",
        nodes: 10,
        services: &[
            service("thumbnails", 40, 2.0, 2.0, 0.4, 14.0),
            service("mailer", 36, 1.0, 2.0, 0.2, 8.0),
            service("indexer", 20, 2.0, 4.0, 0.5, 2.0),
        ],
    },
];

/// Returns the made-up cluster's pools, with a history that ends at the last midnight before `now`.
pub fn pools(now: Timestamp) -> Result<Vec<PoolHistory>> {
    let mut nodes = Vec::new();
    for pool in &POOLS {
        for index in 0..pool.nodes {
            nodes.push(from_value(node(pool, index))?);
        }
    }
    let mut inventory = ClusterInventory::new(&nodes, &InventoryOptions::default());
    inventory.cluster_autoscaler_runs = Some(false);

    let first_day = HistorySlot::of(now).day() - DAYS as i64;
    let mut usage = RecordedUsage {
        start: HistorySlot(first_day * SLOTS_PER_DAY as i64),
        steps: DAYS * SLOTS_PER_DAY,
        ..RecordedUsage::default()
    };

    let mut random = fastrand::Rng::with_seed(0);
    for pool in &POOLS {
        let services = pool.services.iter();
        let replicas = services.flat_map(|service| (0..service.replicas).map(move |_| service));
        for (index, service) in replicas.enumerate() {
            let name = format!("{}-{index}", service.name);
            let node_name = format!("{}-{}", pool.name, index % pool.nodes);
            inventory.add_pod(from_value(pod(service, &name, &node_name))?);

            let recorded = usage.pod(NAMESPACE, &name);
            recorded.node = Some(node_name);
            for step in 0..DAYS * SLOTS_PER_DAY {
                recorded
                    .timeline
                    .add(step, service.usage_at(step, &mut random));
            }
        }
    }

    let (pools, _warnings) = inventory.finish(usage)?;
    Ok(pools)
}

/// Returns the made-up price of the made-up machines.
pub fn prices() -> Result<NodePrices> {
    Ok(NodePrices {
        catalog: catalog::read(DataFile::read("the example", PRICES.as_bytes())?)?,
        overlays: Vec::new(),
    })
}

impl Service {
    fn usage_at(&self, step: usize, random: &mut fastrand::Rng) -> UsageSample {
        let days_from_peak = step as f32 / SLOTS_PER_DAY as f32 - self.peak_hour / 24.0;
        let time_of_day = 0.6 + 0.4 * (TAU * days_from_peak).cos();
        let is_weekend = step / SLOTS_PER_DAY % 7 >= 5;
        let day_of_week = if is_weekend { 0.75 } else { 1.0 };
        let noise = 0.7 + 0.6 * random.f32();

        UsageSample {
            millicores: 1000.0 * self.cores * self.peak_share * time_of_day * day_of_week * noise,
            mib: 1024.0 * self.gib * (0.45 + 0.15 * time_of_day),
        }
    }
}

fn node(pool: &ExamplePool, index: usize) -> Value {
    let size = json!({"cpu": "16", "memory": "64Gi", "pods": "110"});
    let labels = json!({
        pool.label: pool.name,
        ARCH: pool.arch,
        INSTANCE_TYPE: "example.4xlarge",
        ZONE: ZONES[index % ZONES.len()],
    });
    json!({
        "metadata": {"name": format!("{}-{index}", pool.name), "labels": labels},
        "status": {"capacity": size, "allocatable": size},
    })
}

fn pod(service: &Service, name: &str, node_name: &str) -> Value {
    let owner = json!({
        "apiVersion": "apps/v1",
        "kind": "ReplicaSet",
        "name": format!("{}-hash", service.name),
        "uid": service.name,
        "controller": true,
    });
    let requests =
        json!({"cpu": service.cores.to_string(), "memory": format!("{}Gi", service.gib)});
    json!({
        "metadata": {
            "name": name,
            "namespace": NAMESPACE,
            "labels": {"pod-template-hash": "hash"},
            "ownerReferences": [owner],
        },
        "spec": {
            "nodeName": node_name,
            "containers": [{"name": "main", "resources": {"requests": requests}}],
        },
    })
}
