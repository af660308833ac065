use k8s_openapi::api::core::v1 as api;
use serde_json::{Value, json};

use super::{
    census::{Census, Tracks},
    page,
    pool::Pool,
    prices::Prices,
    report::{Assessment, Question, Verdict},
};
use crate::{
    plan::catalog,
    replay::{Sample, Trace, Track},
    text::Input,
};
use plimsoll_core::{
    decide::{DAY, Slot},
    model::{Bytes, Millicores, Resources},
};
use plimsoll_policy::{Document, Overlay, PolicySet, Settings, files};

const NODE: Resources = Resources {
    cpu: Millicores(8000),
    memory: Bytes(32 << 30),
};

fn assess(pools: &[Pool], prices: Option<&Prices>) -> Assessment {
    let question = Question {
        settings: &Settings::default(),
        risk: 0.001,
        prices,
        progress: &|_, _| {},
    };
    question.answer(pools, Vec::new()).unwrap()
}

fn verdict(pool: Pool) -> Verdict {
    assess(&[pool], None).pools.remove(0)
}

/// 24 workloads that request 2 cores and 1 GiB, which is 6 nodes.
fn trace(days: usize, millis: impl Fn(usize, usize) -> Option<u64>) -> Pool {
    let workloads = (0..24).map(|index| {
        let mut track = Track::default();
        track.requests.push((
            0,
            Resources {
                cpu: Millicores(2000),
                memory: Bytes(1 << 30),
            },
        ));
        for step in 0..days * DAY {
            millis(index, step).into_iter().for_each(|it| {
                track.add(
                    step,
                    Sample {
                        cpu: it as f32,
                        mib: 100.0,
                    },
                )
            });
        }
        (format!("<b>{index}"), track)
    });
    Pool::of_trace(
        Trace {
            workloads: workloads.collect(),
            steps: days * DAY,
            ..Trace::default()
        },
        NODE,
        110,
    )
}

fn figures(it: &Verdict) -> (usize, usize, &str) {
    (
        it.nodes_now,
        it.nodes_needed,
        it.binds.as_deref().unwrap_or_default(),
    )
}

#[test]
fn idle_pods_are_bound_by_the_cap_and_busy_ones_by_their_use() {
    let idle = verdict(trace(7, |_, _| Some(100)));
    assert_eq!(figures(&idle), (6, 2, "the cap on the CPU ratio"));
    assert!(idle.confident && idle.overloaded_share == 0.0 && !idle.settings.evicts_any_pod);
    assert_eq!(
        idle.settings.ratio.memory.0, 1.0,
        "memory is amplified for nothing"
    );
    assert_eq!(
        figures(&verdict(trace(2, |_, _| Some(1000)))),
        (6, 4, "CPU")
    );
    assert_eq!(verdict(trace(2, |_, _| Some(1900))).nodes_needed, 6);
}

#[test]
fn the_later_half_does_not_choose_and_its_risk_is_told() {
    let surge = |_, step| {
        Some(if (400..410).contains(&step) {
            2000
        } else {
            100
        })
    };
    let it = verdict(trace(2, surge));
    assert_eq!(
        (it.nodes_needed, it.overloaded_share),
        (3, 10.0 / DAY as f64)
    );
    assert!(it.warnings.concat().contains("keep more nodes"));
    // The same in the earlier half costs the saving.
    assert_eq!(
        verdict(trace(2, |index, step| surge(index, step + DAY))).nodes_needed,
        6
    );
}

#[test]
fn pods_that_come_later_get_room() {
    let it = verdict(trace(2, |index, step| {
        (index < 6 || step > 400).then_some(100)
    }));
    assert!(
        it.nodes_needed == 2 && it.overloaded_share == 0.0,
        "{:?}",
        figures(&it)
    );
}

#[test]
fn a_short_or_patchy_history_gives_no_confident_figure() {
    for (pool, word) in [
        (trace(2, |_, _| Some(100)), "short"),
        (
            trace(7, |index, step| ((index + step) % 4 > 0).then_some(100)),
            "patchy",
        ),
    ] {
        let it = verdict(pool);
        assert!(
            !it.confident
                && it.warnings.concat().contains(word)
                && it.headline().contains("cannot show")
        );
        assert_eq!(it.nodes_now, 6);
    }
}

#[test]
fn the_page_keeps_names_as_text_and_the_policies_only_observe() {
    let assessment = assess(&[trace(1, |_, _| Some(100))], None);
    let page = page::draw(&assessment);
    assert!(page.contains("&lt;b&gt;0") && !page.contains("<b>") && !page.contains("<script"));
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, &assessment.policies).unwrap();
    let mut set = PolicySet::new(Settings::default());
    set.load(&files::read(&[file.path().into()]).unwrap());
    let policy = set
        .resolve(
            &plimsoll_policy::Target::Standalone,
            jiff::Timestamp::UNIX_EPOCH,
        )
        .policy;
    assert!(
        policy.amplification.is_some()
            && policy.stop_line.is_some()
            && policy.cpu_pressure.is_some()
            && !policy.enforces_any_resource_rule()
    );
}

fn node(index: usize, labels: &Value) -> api::Node {
    let size = json!({"cpu": "8", "memory": "32Gi", "pods": "20", "nvidia.com/gpu": "5"});
    let metadata = json!({"name": format!("n{index}"), "labels": labels});
    serde_json::from_value(
        json!({"metadata": metadata, "status": {"capacity": size, "allocatable": size}}),
    )
    .unwrap()
}

fn pod(
    [kind, owner, name]: [&str; 3],
    node: usize,
    resources: &Value,
    mut spec: Value,
) -> api::Pod {
    let owners = json!([{"apiVersion": "apps/v1", "kind": kind, "name": owner, "uid": "u", "controller": true}]);
    let labels = json!({"app": owner, "pod-template-hash": "abc"});
    (spec["nodeName"], spec["containers"]) = (
        json!(format!("n{node}")),
        json!([{"name": "c", "resources": resources}]),
    );
    let metadata = json!({"name": name, "namespace": "a", "uid": name, "labels": labels, "ownerReferences": owners});
    serde_json::from_value(json!({"metadata": metadata, "spec": spec})).unwrap()
}

fn idle(steps: std::ops::Range<usize>) -> Track {
    let mut track = Track::default();
    track.fill(
        steps,
        Sample {
            cpu: 50.0,
            mib: 100.0,
        },
    );
    track
}

/// Six nodes with 24 idle pods of these resources, and some more.
fn cluster(
    labels: &Value,
    (resources, spec): (&Value, &Value),
    more: Vec<api::Pod>,
    exclusive: bool,
) -> Pool {
    let mut census = Census::of(
        &Vec::from_iter((0..6).map(|index| node(index, labels))),
        None,
        &[],
        exclusive,
    );
    let pods = (0..24).map(|index| {
        pod(
            [
                "StatefulSet",
                &format!("s{}", index / 5),
                &format!("p{index}"),
            ],
            index % 6,
            resources,
            spec.clone(),
        )
    });
    let mut tracks = Tracks::new();
    for pod in pods.chain(more) {
        tracks.insert(pod.metadata.name.clone().unwrap(), idle(0..4));
        census.add(pod);
    }
    census.read("a", tracks, &(Slot(0)..Slot(4)));
    census.finish(4).0.remove(0)
}

#[test]
fn daemons_exclusive_cores_devices_and_anti_affinity_count_as_they_do_live() {
    let (none, usual) = (json!({}), json!({"requests": {"cpu": "1"}}));
    let found = |resources, spec, more, exclusive| {
        let it = verdict(cluster(&none, (resources, spec), more, exclusive));
        (it.nodes_needed, it.binds.unwrap_or_default())
    };
    assert_eq!(found(&usual, &none, vec![], false).0, 2);
    let daemons = (0..6 * 12).map(|index| {
        pod(
            [
                "DaemonSet",
                &format!("d{}", index / 6),
                &format!("d-{index}"),
            ],
            index % 6,
            &none,
            json!({}),
        )
    });
    assert_eq!(
        found(&usual, &none, daemons.collect(), false),
        (3, "the pod limit".into())
    );
    let whole = json!({"cpu": "1", "memory": "1Gi"});
    let guaranteed = json!({"requests": whole, "limits": whole});
    assert_eq!(
        [false, true].map(|exclusive| found(&guaranteed, &none, vec![], exclusive).0),
        [2, 3]
    );
    let gpu = json!({"requests": {"cpu": "1", "nvidia.com/gpu": "1"}});
    assert_eq!(
        found(&gpu, &none, vec![], false),
        (5, "nvidia.com/gpu".into())
    );
    let term = json!({"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"app": "db"}}});
    let apart = json!({"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}});
    let databases = (0..4).map(|index| {
        pod(
            ["StatefulSet", "db", &format!("db-{index}")],
            index,
            &usual,
            apart.clone(),
        )
    });
    assert_eq!(found(&usual, &none, databases.collect(), false).0, 4);
}

#[test]
fn karpenters_pool_keeps_its_nodes_and_others_are_priced_with_overlays() {
    let list = "name,vcpu,memory_mib,on_demand_usd_hr\nm5.2xlarge,8,32768,0.5\n";
    let spec =
        json!({"requirements": [{"key": "team", "operator": "Exists"}], "priceAdjustment": "-20%"});
    let value = json!({"apiVersion": "karpenter.sh/v1alpha1", "kind": "NodeOverlay", "metadata": {"name": "o"}, "spec": spec});
    let overlays = Overlay::among(&[Document {
        origin: "test".into(),
        value,
    }]);
    let prices = Prices {
        catalog: catalog::read(Input::read("test", list.as_bytes()).unwrap()).unwrap(),
        overlays,
    };
    let pools = ["eks.amazonaws.com/nodegroup", "karpenter.sh/nodepool"].map(|key| {
        let labels =
            json!({key: "web", "team": "a", "node.kubernetes.io/instance-type": "m5.2xlarge"});
        cluster(
            &labels,
            (&json!({"requests": {"cpu": "1"}}), &json!({})),
            vec![],
            false,
        )
    });
    let Assessment {
        pools, policies, ..
    } = assess(&pools, Some(&prices));
    assert_eq!(
        pools[0]
            .monthly_cost
            .as_ref()
            .map(|it| [it.now, it.needed].map(f64::round)),
        Some([1752.0, 584.0])
    );
    assert_eq!(
        (pools[1].nodes_needed, pools[1].nodes_if_amplified),
        (6, Some(2))
    );
    assert_eq!(policies.matches("kubectl label nodes -l").count(), 1);
}

#[test]
fn past_pods_join_their_workloads_replicas_and_strangers_are_told_of() {
    let mut census = Census::of(&[node(0, &json!({}))], None, &[], false);
    let mut live = pod(
        ["ReplicaSet", "web-abc", "web-abc-11111"],
        0,
        &json!({"requests": {"cpu": "1"}}),
        json!({}),
    );
    live.status = Some(serde_json::from_value(json!({"startTime": Slot(50).start()})).unwrap());
    census.add(live);
    let past = [
        ("web-abc-11111", 50..100),
        ("web-old-22222", 0..51),
        ("web-old-33333", 10..30),
        ("gone-old-44444", 0..100),
    ];
    census.read(
        "a",
        past.map(|(name, steps)| (name.into(), idle(steps))).into(),
        &(Slot(0)..Slot(100)),
    );
    let pool = census.finish(100).0.remove(0);
    assert_eq!(
        Vec::from_iter(pool.replicas.iter().map(|it| it.track.steps())),
        [0..100, 10..30]
    );
    assert_eq!(
        pool.doubts,
        ["45% of past CPU use was by workloads that are gone, and is not counted"]
    );
}
