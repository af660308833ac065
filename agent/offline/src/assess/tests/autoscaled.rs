//! Tests of pools under an autoscaler, and of prices.

use plimsoll_core::{decide::SLOTS_PER_DAY as DAY, model::Autoscaler};
use plimsoll_policy::{Document, Overlay};
use serde_json::json;

use super::{assert_warns, assess_pool, test_cluster::TestCluster, used};
use crate::{
    assess::{Assessor, NodePrices, PoolAssessment},
    plan::catalog,
    text::DataFile,
};

const NODE_GROUP: &str = "eks.amazonaws.com/nodegroup";
/// What a node costs a month: 0.5 an hour, less 20%.
const NODE_COST: f64 = 292.0;

fn assess_with_prices(mut cluster: TestCluster) -> PoolAssessment {
    cluster.label_all_nodes("node.kubernetes.io/instance-type", "m5.2xlarge");
    cluster.label_all_nodes("team", "a");

    let price_list = "name,vcpu,memory_mib,on_demand_usd_hr\nm5.2xlarge,8,32768,0.5\n";
    let overlay = Document {
        origin: "test".into(),
        value: json!({
            "apiVersion": "karpenter.sh/v1alpha1",
            "kind": "NodeOverlay",
            "metadata": {"name": "o"},
            "spec": {
                "requirements": [{"key": "team", "operator": "Exists"}],
                "priceAdjustment": "-20%",
            },
        }),
    };
    let prices = NodePrices {
        catalog: catalog::read(DataFile::read("test", price_list.as_bytes()).unwrap()).unwrap(),
        overlays: Overlay::among(&[overlay]),
    };

    let assessor = Assessor {
        prices: Some(&prices),
        ..super::default_assessor()
    };
    assessor
        .assess(vec![cluster.into_pool()], String::new(), Vec::new())
        .unwrap()
        .pools
        .remove(0)
}

/// Makes a pool whose 24 pods fill three nodes, and which has three more for as many pods again in
/// the last quarter of each day. The history ends at such a peak.
fn cluster_at_its_daily_peak() -> TestCluster {
    let mut cluster = TestCluster::idle(4 * DAY);
    cluster.label_all_nodes(NODE_GROUP, "web");
    cluster.cluster_autoscaler_runs = Some(true);

    for day in 0..4 {
        let evening = day * DAY + 3 * DAY / 4..(day + 1) * DAY;
        for index in 0..24 {
            cluster.record(
                &format!("s0-{}", 1000 + 100 * day + index),
                "n0",
                evening.clone(),
                used(50, 100),
            );
        }
    }
    cluster
}

#[test]
fn a_fixed_pool_is_priced_by_the_nodes_that_it_keeps() {
    let cost = assess_with_prices(TestCluster::idle(4))
        .monthly_cost
        .unwrap();

    assert_eq!(cost.now.round(), 6.0 * NODE_COST);
    assert_eq!(cost.needed.round(), 2.0 * NODE_COST);
}

#[test]
fn an_autoscaled_pool_is_counted_and_priced_over_its_whole_history() {
    let result = assess_with_prices(cluster_at_its_daily_peak());

    // Without Plimsoll it has three nodes by day, and six or a few more by night.
    let pool = result.autoscaler.as_ref().unwrap();
    assert!(
        (3.75..4.5).contains(&pool.mean_nodes_now),
        "{}",
        pool.mean_nodes_now
    );
    assert!(
        (2.0..3.5).contains(&pool.mean_nodes_needed),
        "{}",
        pool.mean_nodes_needed
    );
    assert_eq!(pool.settings, ["--scale-down-utilization-threshold=0.85"]);

    let cost = result.monthly_cost.unwrap();
    assert_eq!(cost.now.round(), (pool.mean_nodes_now * NODE_COST).round());
    assert_eq!(
        cost.needed.round(),
        (pool.mean_nodes_needed * NODE_COST).round()
    );
}

#[test]
fn an_autoscaled_pool_has_no_saving_before_it_has_a_day_of_history() {
    let mut cluster = TestCluster::idle(DAY / 2);
    cluster.label_all_nodes("karpenter.sh/nodepool", "web");

    let pool = assess_pool(cluster.into_pool()).autoscaler.unwrap();

    assert_eq!(pool.name, Autoscaler::Karpenter);
    assert_eq!(pool.mean_nodes_needed, pool.mean_nodes_now);
}

#[test]
fn an_autoscaler_that_cannot_be_checked_is_inferred_or_asked_about() {
    let unchecked = || {
        let mut cluster = TestCluster::idle(20);
        cluster.label_all_nodes(NODE_GROUP, "web");
        cluster.cluster_autoscaler_runs = None;
        cluster
    };
    let mut with_turnover = unchecked();
    for index in 0..3 {
        with_turnover.record(
            &format!("s0-10{index}"),
            &format!("gone-{index}"),
            5..10,
            used(50, 100),
        );
    }
    let mut with_pod = unchecked();
    with_pod.pods[0]["spec"]["containers"][0]["image"] =
        "example.com/cluster-autoscaler:v1.36".into();

    let unknown = assess_pool(unchecked().into_pool());

    assert!(unknown.autoscaler.is_none());
    assert_warns(&unknown, "could not be checked");
    assert_eq!(
        with_turnover.into_pool().autoscaler,
        Some(Autoscaler::ClusterAutoscaler)
    );
    assert_eq!(
        with_pod.into_pool().autoscaler,
        Some(Autoscaler::ClusterAutoscaler)
    );
}
