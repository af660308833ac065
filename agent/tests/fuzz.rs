//! Every parser takes or refuses damaged input, and never panics.

#![cfg(test)]

use std::collections::BTreeMap;

use jiff::Timestamp;
use plimsoll_common::RuntimeSample;
use serde_json::json;

use plimsoll_core::decide::node_write::StatusPatch;
use plimsoll_core::{
    decide::{
        CpuSignal, History, HistorySlot, Permissions, QuotaController, Reviewer, SavedState,
        Snapshot,
    },
    model::{Millicores, Moment, Node, PerResource, Resource, Share, Workload, names, quantity},
    policy::Amplification,
};
use plimsoll_offline::{
    plan::{AutoscaledReplicas, PlanInput, catalog},
    replay::{self, ReplaySummary, UsageTrace, WorkloadLimit},
    text::DataFile,
};
use plimsoll_policy::{Document, PolicySet, PolicySettings, Target, files};
use plimsoll_testing::fuzz::{run, run_text};

fn example(name: &str) -> Vec<u8> {
    std::fs::read(format!(
        "{}/../deploy/examples/{name}",
        env!("CARGO_MANIFEST_DIR")
    ))
    .unwrap()
}

fn documents(bytes: &[u8]) -> Option<Vec<Document>> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    files::read(&[file.path().into()]).ok()
}

fn plans(catalog: &[u8], objects: &[u8]) -> Option<()> {
    let documents = documents(objects)?;
    let catalog = catalog::read(DataFile::read("fuzz", catalog).ok()?).ok()?;
    let input = PlanInput::new(catalog, &documents, AutoscaledReplicas::Current).ok()?;
    input.plan().ok().map(drop)
}

#[test]
fn policies() {
    for name in [
        "amplification",
        "colocation",
        "pressure-eviction",
        "stop-line",
        "volcano-agent-configuration",
    ] {
        run(&example(&format!("{name}.yaml")), |bytes| {
            let mut set = PolicySet::new(PolicySettings::default());
            documents(bytes).is_some_and(|documents| {
                set.load(&documents);
                !set.resolve(&Target::Standalone, Timestamp::UNIX_EPOCH)
                    .policy
                    .resource_rule_sources()
                    .is_empty()
            })
        });
    }
}

/// A standalone agent ignores a `BalancePolicy`, so this one is resolved for a node in its pool.
#[test]
fn balance_policies() {
    let node = Node {
        labels: [(names::OVERCOMMIT_POOL.into(), "general".into())].into(),
        ..Node::default()
    };

    run(&example("balance.yaml"), |bytes| {
        let Some(documents) = documents(bytes) else {
            return false;
        };
        let mut set = PolicySet::new(PolicySettings::default());
        set.load(&documents);

        let resolution = set.resolve(&Target::of(&node), Timestamp::UNIX_EPOCH);
        resolution.policy.balance.is_some()
    });
}

#[test]
fn catalogues_overlays_and_workloads() {
    let catalog = example("plan/catalog.csv");
    let objects = [
        example("plan/overlays.yaml"),
        example("plan/workloads.yaml"),
    ]
    .join(&b"---\n"[..]);
    run(&catalog, |catalog| plans(catalog, &objects).is_some());
    run(&objects, |objects| plans(&catalog, objects).is_some());
}

#[test]
fn traces() {
    let target_load = PerResource::from_fn(|_| Some(Share(0.8)));
    let rule = Amplification {
        static_ratio: PolicySettings::default().caps(),
        target_load,
        ..Amplification::default()
    };
    let limit = WorkloadLimit {
        max: 512,
        advice: "",
    };
    let header = "workload,step,cpu_request_m,cpu_usage_m,mem_request_mib,mem_usage_mib";
    run(
        format!("{header}\nfirst,0,10,5,8,4\nfirst,1,10,6,8,\nsecond,1,0,1,0,1\n").as_bytes(),
        |bytes| {
            let trace =
                DataFile::read("fuzz", bytes).and_then(|input| UsageTrace::read(input, limit));
            // A long gap is only slow.
            trace
                .ok()
                .filter(|trace| trace.steps < 1000)
                .is_some_and(|trace| {
                    let steps = replay::run(&trace, &rule, PerResource::default());
                    !(replay::chart::draw(&steps).unwrap()
                        + &ReplaySummary::of(0, &steps).lines().concat())
                        .is_empty()
                })
        },
    );
}

#[test]
fn stored_history() {
    let workload: Workload = "a/Job/b".parse().unwrap();
    let good = r#"[[{"namespace":"a","kind":"Job","name":"b"},{"cpu":{"1":[7,8],"2":[0,251]},"memory":{}}]]"#;
    run(good.as_bytes(), |bytes| {
        serde_json::from_slice::<History>(bytes).is_ok_and(|mut history| {
            history
                .series_mut(&workload)
                .record(Resource::Cpu, HistorySlot(600), 1.0);
            history
                .week(&workload, Resource::Cpu, HistorySlot(600))
                .is_some()
        })
    });
}

/// The API server checks no annotation, and a stolen token can write Plimsoll's.
#[test]
fn a_nodes_annotations() {
    let good = r#"{"original_allocatable_cpu": "4", "overcommit_allocatable_cpu": "8", "overcommit_capacity_cpu": "8",
            "overcommit_allocatable_memory": "1Gi", "overcommit_capacity_memory": "1Gi", "predict_cpu_overcommit_ratio": "1.5"}"#;
    let mut set = PolicySet::new(PolicySettings::default());
    set.load(&documents(&example("amplification.yaml")).unwrap());
    let policy = set
        .resolve(&Target::Standalone, Timestamp::UNIX_EPOCH)
        .policy;
    run_text(good, |text| {
        let notes: BTreeMap<String, String> = serde_json::from_str(text).unwrap_or_default();
        let named = notes
            .into_iter()
            .map(|(key, value)| (format!("katalyst.kubewharf.io/{key}"), value));
        let metadata = json!({"name": "a", "annotations": BTreeMap::from_iter(named)});
        let object =
            json!({"metadata": metadata, "status": {"capacity": {"cpu": "8", "memory": "1Gi"}}});
        Node::from_api(&serde_json::from_value(object).unwrap()).is_some_and(|node| {
            let snapshot = Snapshot {
                node,
                ..Snapshot::default()
            };
            let intent = Reviewer::default()
                .review(&snapshot, &policy, Permissions::default())
                .node;
            StatusPatch::between(&snapshot.node, &intent).is_some()
                && snapshot.node.amplified.is_some()
        })
    });
}

/// It is acted on before the API server has answered.
#[test]
fn stored_state() {
    let mut set = PolicySet::new(PolicySettings::default());
    let names = ["colocation.yaml", "pressure-eviction.yaml"];
    set.load(
        &names
            .map(|name| documents(&example(name)).unwrap())
            .concat(),
    );
    let policy = set
        .resolve(&Target::Standalone, Timestamp::UNIX_EPOCH)
        .policy;
    let good = serde_json::to_vec(&SavedState {
        policy,
        ..SavedState::default()
    })
    .unwrap();
    run(&good, |bytes| {
        let policy = serde_json::from_slice::<SavedState>(bytes)
            .unwrap_or_default()
            .policy;
        let mut controller = QuotaController::default();
        let mut quota_at = |seconds: u64| {
            let online = RuntimeSample {
                at_ns: seconds << 30,
                runtime_ns: seconds << 29,
            };
            let (now, contention) = (Moment::from_nanos(online.at_ns), Some(Default::default()));
            let signal = CpuSignal {
                now,
                online: Some(online),
                contention,
                ..CpuSignal::default()
            };
            controller
                .decide(&signal, Millicores(4000), policy.throttling.as_ref())
                .quota
                .limit()
        };
        [1, 2, 3].map(&mut quota_at)[2].is_some()
    });
}

#[test]
fn quantities_and_names() {
    for good in ["1.5Gi", "250m", "12e3"] {
        run_text(good, |text| {
            quantity::cpu(text).is_ok() | quantity::memory(text).is_ok()
        });
    }
    run_text("1h30m", |text| {
        plimsoll_core::text::parse_duration(text).is_ok()
    });
    run_text("team/Deployment/web-1", |text| {
        text.parse::<Workload>().is_ok()
    });
}
