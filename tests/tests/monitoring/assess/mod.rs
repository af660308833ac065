//! Tests of `plimsoll assess` on ordinary clusters, and on the ways in which their monitoring differs.

mod cluster;
mod stage;

use std::time::UNIX_EPOCH;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use self::{
    cluster::{DAY, HOUR, MadeUpCluster, MadeUpWorkload},
    stage::{Address, Front, Stage},
};

/// What the usual 18 pods use together.
const USUAL_MILLICORES: u64 = 10_800;

fn usual_web() -> MadeUpWorkload {
    MadeUpWorkload::web(18, 0.6)
}

/// A cluster of one workload, with only as much history as shows how its series are read.
fn with_short_history(workload: MadeUpWorkload) -> MadeUpCluster {
    MadeUpCluster {
        age: 3 * HOUR,
        ..MadeUpCluster::new(vec![workload])
    }
}

fn first_pool(stage: Stage) -> Result<Value> {
    Ok(stage.assess()?["pools"][0].take())
}

fn assess(cluster: MadeUpCluster) -> Result<Value> {
    first_pool(Stage::new(cluster))
}

fn error_of(stage: Stage) -> Result<String> {
    Ok(stage
        .assess()
        .err()
        .context("the command succeeded")?
        .to_string())
}

fn number(pool: &Value, pointer: &str) -> f64 {
    pool.pointer(pointer)
        .and_then(Value::as_f64)
        .unwrap_or(f64::NAN)
}

/// Checks for the usual cluster's result, from so many whole days.
fn ensure_usual_result(pool: &Value, days: f64) -> Result<()> {
    ensure!(
        pool["confident"] == true && pool["nodesNeeded"] == 3,
        "{pool}"
    );
    ensure!(pool["usage"]["cpuMillis"] == USUAL_MILLICORES, "{pool}");
    ensure!((number(pool, "/days") - days).abs() < 0.02, "{pool}");
    ensure!(number(pool, "/missingShare") < 0.001, "{pool}");
    Ok(())
}

#[test]
#[ignore = "needs Prometheus"]
fn prometheus_is_found_through_the_api_server_and_lost_connections_are_retried() -> Result<()> {
    let mut requests = 0;
    let stage = Stage {
        address: Address::Found,
        front: Box::new(move |_| {
            requests += 1;
            if [3, 14].contains(&requests) {
                Front::HangUp
            } else {
                Front::Forward
            }
        }),
        ..Stage::new(MadeUpCluster::new(vec![usual_web()]))
    };

    let assessment = stage.assess()?;

    let source = "The history is from Prometheus at the Service monitoring/prometheus-operated.";
    assert_eq!(assessment["source"], source);
    ensure_usual_result(&assessment["pools"][0], 8.0)
}

#[test]
#[ignore = "needs Prometheus"]
fn a_warning_about_the_days_before_retention_ends_the_history_there() -> Result<()> {
    let oldest = UNIX_EPOCH.elapsed()?.as_secs() as i64 - 8 * DAY - HOUR;
    let front = move |query: &str| {
        let end = query
            .split('&')
            .find_map(|pair| pair.strip_prefix("end=")?.parse::<i64>().ok());
        if end.is_some_and(|end| end < oldest) {
            Front::Reply(
                json!({"data": {"result": []}, "warnings": ["No StoreAPIs matched for this query"]}),
            )
        } else {
            Front::Forward
        }
    };
    let stage = Stage {
        front: Box::new(front),
        ..Stage::new(MadeUpCluster::new(vec![usual_web()]))
    };

    ensure_usual_result(&first_pool(stage)?, 8.0)
}

#[test]
#[ignore = "needs Prometheus"]
fn earlier_revisions_of_a_long_name_and_of_an_argo_rollout_are_traced() -> Result<()> {
    let long_name = MadeUpWorkload {
        name: "checkout-frontend-with-a-very-long-release-name-europe",
        ..MadeUpWorkload::web(9, 0.6).rolled_out(&[100, 30])
    };
    let rollout = MadeUpWorkload {
        kind: "Rollout",
        ..MadeUpWorkload::web(9, 0.6).rolled_out(&[150, 100, 30])
    };

    let pool = assess(MadeUpCluster::new(vec![long_name, rollout]))?;

    assert_eq!(pool["warnings"], json!([]));
    ensure_usual_result(&pool, 8.0)
}

#[test]
#[ignore = "needs Prometheus"]
fn a_scrape_every_five_minutes_and_a_series_for_each_core_give_the_whole_use() -> Result<()> {
    let slow = MadeUpCluster {
        scrape_interval: 300,
        ..with_short_history(usual_web())
    };
    let per_core = with_short_history(MadeUpWorkload {
        cpu_series: 8,
        ..usual_web()
    });

    for cluster in [slow, per_core] {
        let pool = assess(cluster)?;

        assert_eq!(pool["usage"]["cpuMillis"], USUAL_MILLICORES);
        assert_eq!(pool["missingShare"], 0.0);
    }
    Ok(())
}

#[test]
#[ignore = "needs Prometheus"]
fn pods_that_are_gone_count_in_any_namespace_at_their_peak_and_for_memory() -> Result<()> {
    let runners = MadeUpWorkload {
        namespace: "ci",
        ..MadeUpWorkload::daily("Pod", "runner", 9, 2.8)
    };
    let nightly = MadeUpWorkload::daily("Pod", "etl", 1, 2.9);
    let notebooks = MadeUpWorkload {
        replicas: 6,
        mib: 19_000,
        ..MadeUpWorkload::daily("Pod", "notebook", 9, 0.02)
    };

    for (gone, web_cores, least_nodes) in [
        (runners, 0.6, 4.0),
        (nightly, 0.9, 5.0),
        (notebooks, 0.6, 4.0),
    ] {
        let cluster = MadeUpCluster {
            age: 2 * DAY,
            ..MadeUpCluster::new(vec![MadeUpWorkload::web(12, web_cores), gone])
        };

        let pool = assess(cluster)?;

        ensure!(number(&pool, "/nodesNeeded") >= least_nodes, "{pool}");
        ensure!(
            pool["warnings"].to_string().contains("pods that are gone"),
            "{pool}"
        );
    }
    Ok(())
}

fn api() -> MadeUpWorkload {
    MadeUpWorkload {
        name: "api",
        requests: Some((4.0, 4)),
        ..MadeUpWorkload::web(6, 0.8)
    }
}

fn mean_requests_of(pool: &Value, workload: &str) -> Result<f64> {
    let mut idlest = pool["idlest"].as_array().into_iter().flatten();
    let found = idlest.find(|idle| idle["workload"] == workload);
    Ok(number(
        found.with_context(|| format!("no {workload} in {pool}"))?,
        "/requests/cpuMillis",
    ))
}

#[test]
#[ignore = "needs Prometheus"]
fn a_deleted_jobs_pods_are_no_replicas_of_a_deployment_whose_name_begins_alike() -> Result<()> {
    let job = MadeUpWorkload::daily("Job", "api-import", 2, 0.1);

    let pool = assess(MadeUpCluster::new(vec![api(), job]))?;

    assert_eq!(mean_requests_of(&pool, "shop/Deployment/api")?, 24_000.0);
    assert_eq!(pool["nodesNeeded"], 2);
    Ok(())
}

#[test]
#[ignore = "needs Prometheus"]
fn kube_state_metrics_name_the_owner_and_the_requests_of_pods_that_are_gone() -> Result<()> {
    // By its name, each of this Job's pods could be one of the Deployment `api`.
    let job = MadeUpWorkload::daily("Job", "api-5d9c7b", 6, 0.1);
    let cluster = MadeUpCluster {
        age: DAY,
        has_kube_state_metrics: true,
        ..MadeUpCluster::new(vec![api(), job])
    };

    let pool = assess(cluster)?;

    // Eight pods of 3 cores run for a quarter of the day.
    assert_eq!(mean_requests_of(&pool, "shop/Deployment/api")?, 24_000.0);
    let of_job = mean_requests_of(&pool, "shop/Job/api-5d9c7b")?;
    ensure!((6000.0..6200.0).contains(&of_job), "{of_job}");
    Ok(())
}

#[test]
#[ignore = "needs Prometheus"]
fn a_pod_that_starts_just_before_a_step_ends_does_not_count_at_its_request() -> Result<()> {
    let mut import = MadeUpWorkload {
        requests: Some((4.0, 4)),
        keeps_finished_pods: true,
        ..MadeUpWorkload::daily("CronJob", "import", 2, 0.1)
    };
    for generation in &mut import.generations {
        generation.start -= 242;
    }
    let cluster = MadeUpCluster {
        scrape_interval: 60,
        ..MadeUpCluster::new(vec![api(), import])
    };

    let pool = assess(cluster)?;

    ensure!(
        number(&pool, "/nodesNeeded") <= 4.0 && pool["overloadedShare"] == 0.0,
        "{pool}"
    );
    assert_eq!(pool["peakUsage"]["cpuMillis"], 5600);
    Ok(())
}

#[test]
#[ignore = "needs Prometheus"]
fn a_cron_job_that_runs_for_40_s_each_minute_counts_once() -> Result<()> {
    let begins = (1..120).rev().map(|minutes| 60 * minutes);
    let tick = MadeUpWorkload {
        kind: "CronJob",
        name: "tick",
        generations: begins.map(|begin| begin..begin - 40).collect(),
        keeps_finished_pods: true,
        ..MadeUpWorkload::web(1, 2.0)
    };
    let cluster = MadeUpCluster {
        age: 2 * HOUR,
        scrape_interval: 10,
        ..MadeUpCluster::new(vec![api(), tick])
    };

    let pool = assess(cluster)?;

    assert_eq!(pool["requests"]["cpuMillis"], 24_000 + 2000);
    Ok(())
}

#[test]
#[ignore = "needs Prometheus"]
fn use_that_only_the_nodes_series_show_counts() -> Result<()> {
    let cluster = MadeUpCluster {
        kubepods_cores: Some(5.0),
        ..with_short_history(usual_web())
    };

    let pool = assess(cluster)?;

    assert_eq!(pool["usage"]["cpuMillis"], 6 * 5000);
    assert_eq!(pool["nodesNeeded"], 6);
    Ok(())
}

#[test]
#[ignore = "needs Prometheus"]
fn pods_with_no_requests_need_nodes_for_their_use() -> Result<()> {
    let storefront = MadeUpWorkload {
        requests: None,
        ..MadeUpWorkload::web(18, 1.8)
    };

    let pool = assess(with_short_history(storefront))?;

    ensure!(number(&pool, "/nodesNeeded") >= 5.0, "{pool}");
    Ok(())
}

#[test]
#[ignore = "needs Prometheus"]
fn masters_and_cordoned_nodes_are_no_saving_and_a_selected_node_holds_no_others() -> Result<()> {
    let database = MadeUpWorkload {
        kind: "StatefulSet",
        name: "postgres",
        on: "z-storage",
        requests: Some((1.0, 4)),
        node_selector: json!({"disk": "ssd"}),
        ..MadeUpWorkload::web(1, 0.5)
    };
    let mut cluster = MadeUpCluster {
        age: 2 * DAY,
        ..MadeUpCluster::new(vec![usual_web(), database])
    };
    let master_taint = json!({"key": "node-role.kubernetes.io/master", "effect": "NoSchedule"});
    cluster.add_nodes("master", 3, &json!({}), &json!({"taints": [master_taint]}));
    cluster.add_nodes("old", 3, &json!({}), &json!({"unschedulable": true}));
    cluster.add_nodes("z-storage", 1, &json!({"disk": "ssd"}), &json!({}));

    let pool = assess(cluster)?;

    assert_eq!([&pool["nodesNow"], &pool["nodesNeeded"]], [7, 3]);
    ensure!(
        pool["warnings"]
            .to_string()
            .contains("old-0, old-1, old-2: is cordoned")
    );
    Ok(())
}

#[test]
#[ignore = "needs Prometheus"]
fn preemptible_nodes_cost_what_spot_nodes_do() -> Result<()> {
    let mut cluster = with_short_history(usual_web());
    for node in &mut cluster.nodes {
        node["metadata"]["labels"] = json!({
            "node.kubernetes.io/instance-type": "n2-standard-8",
            "cloud.google.com/gke-preemptible": "true",
        });
    }
    let stage = Stage {
        price_list: Some("name,vcpu,memory_mib,price,spot\nn2-standard-8,8,32768,0.40,0.10\n"),
        ..Stage::new(cluster)
    };

    assert_eq!(
        number(&first_pool(stage)?, "/monthlyCost/now").round(),
        438.0
    );
    Ok(())
}

#[test]
#[ignore = "needs Prometheus"]
fn a_server_that_cannot_give_this_clusters_history_is_named_with_the_cause() -> Result<()> {
    let ours = MadeUpWorkload {
        series_labels: vec![("cluster", "prod-us")],
        ..usual_web()
    };
    let theirs = MadeUpWorkload {
        series_labels: vec![("cluster", "prod-eu"), ("node", "elsewhere")],
        is_in_this_cluster: false,
        ..usual_web()
    };
    let mut two_clusters = with_short_history(ours);
    two_clusters.workloads.push(theirs.clone());
    let no_pod_label = MadeUpWorkload {
        replicas: 6,
        series_labels: vec![("pod", "")],
        ..usual_web()
    };
    let unreachable = Stage {
        address: Address::Closed,
        ..Stage::new(with_short_history(usual_web()))
    };

    for (stage, cause) in [
        (
            Stage::new(two_clusters),
            "holds several clusters (prod-eu, prod-us); name this cluster",
        ),
        (
            Stage::new(with_short_history(theirs)),
            "belongs to a pod of this cluster",
        ),
        (
            Stage::new(with_short_history(no_pod_label)),
            "with the labels namespace, pod and container",
        ),
        (unreachable, "cannot be reached: Connection refused"),
    ] {
        let error = error_of(stage)?;
        ensure!(
            error.contains(cause) && error.contains("Prometheus"),
            "{error}"
        );
    }
    Ok(())
}
