use serde_json::{Value, json};

use super::{
    catalog,
    overlays::broken_promises,
    ranking::{Hosting, Ranked},
    reservation::{Machine, Profile},
    size::RealNode,
    types::{Plan, Question},
};
use crate::text::Input;
use plimsoll_core::{
    model::{
        Bytes, Millicores, PerResource, Ratio,
        names::{CAPACITY_TYPE, INSTANCE_TYPE, ZONE},
    },
    policy::Amplification,
};
use plimsoll_policy::{Document, Overlay};

const CATALOG: &str = "name,arch,vcpu,memory_mib,max_pods,on_demand_usd_hr,spot_usd_hr
m5.large,amd64,2,8192,29,0.096,0.04
m5.xlarge,amd64,4,16384,58,0.192,
m6i.large,amd64,2,8192,29,0.096,
m6i.xlarge,amd64,4,16384,58,0.192,
m6g.large,arm64,2,8192,29,0.077,";
const M5: [&str; 2] = ["m5.large", "m5.xlarge"];

fn documents(objects: &[Value]) -> Vec<Document> {
    objects
        .iter()
        .map(|value| Document {
            origin: "test".into(),
            value: value.clone(),
        })
        .collect()
}

fn question(catalog: &str, objects: &[Value]) -> Question {
    let catalog = catalog::read(Input::read("test", catalog.as_bytes()).unwrap()).unwrap();
    Question::new(catalog, &documents(objects), false).unwrap()
}

fn plan(objects: &[Value]) -> Plan {
    question(CATALOG, objects).answer().unwrap()
}

fn among(key: &str, values: &[&str]) -> Value {
    json!({"key": key, "operator": "In", "values": values})
}

fn overlay(name: &str, requirements: &[Value], mut spec: Value) -> Value {
    spec["requirements"] = requirements.into();
    json!({"apiVersion": "karpenter.sh/v1alpha1", "kind": "NodeOverlay", "metadata": {"name": name}, "spec": spec})
}

fn deployment(name: &str, replicas: u64, requests: Value) -> Value {
    let spec = json!({"containers": [{"name": "c", "resources": {"requests": requests}}]});
    json!({"kind": "Deployment", "metadata": {"name": name}, "spec": {"replicas": replicas, "template": {"spec": spec}}})
}

fn offering<'a>(plan: &'a Plan, name: &str, capacity_type: &str) -> &'a Ranked {
    plan.offerings
        .iter()
        .find(|each| each.instance_type == name && each.capacity_type == capacity_type)
        .unwrap()
}

fn price(plan: &Plan, name: &str, capacity_type: &str) -> f64 {
    (offering(plan, name, capacity_type).price * 1e6).round() / 1e6
}

fn reasons(plan: &Plan) -> Vec<&str> {
    plan.overlays.iter().map(|verdict| verdict.reason).collect()
}

fn nodes(plan: &Plan, name: &str) -> Result<[u64; 2], String> {
    match offering(plan, name, "on-demand").hosting.as_ref().unwrap() {
        Hosting::Fits { real, amplified } => Ok([real.nodes, amplified.nodes]),
        Hosting::Cannot { reason } => Err(reason.clone()),
    }
}

fn discount() -> Value {
    let requirements = [
        among(INSTANCE_TYPE, &M5),
        among(CAPACITY_TYPE, &["on-demand"]),
    ];
    overlay(
        "discount",
        &requirements,
        json!({"weight": 10, "priceAdjustment": "-30%"}),
    )
}

fn penalty() -> Value {
    overlay(
        "penalty",
        &[among(INSTANCE_TYPE, &M5)],
        json!({"weight": 5, "priceAdjustment": "+15%"}),
    )
}

fn devices() -> Value {
    let capacity = json!({"smarter-devices/fuse": 1, "hugepages-2Mi": "100Mi"});
    overlay(
        "devices",
        &[among(INSTANCE_TYPE, &M5)],
        json!({"weight": 10, "capacity": capacity}),
    )
}

#[test]
fn published_nodes_have_exactly_this_allocatable() {
    for (profile, cores, mib, pods, capacity_ki, expected) in [
        (
            Profile::AksLegacy,
            2,
            7168,
            110,
            7_113_660,
            (1900, 4_668_348),
        ),
        (
            Profile::AksLegacy,
            2,
            4096,
            110,
            4_025_836,
            (1900, 2_209_260),
        ),
        (
            Profile::AksLegacyWindows,
            2,
            7168,
            30,
            7_339_572,
            (1900, 3_565_108),
        ),
        (Profile::Aks129, 2, 8192, 110, 8_129_936, (1900, 5_930_384)),
        (Profile::Gke, 4, 32_768, 110, 32_880_872, (3920, 29_085_928)),
        (
            Profile::Gke,
            16,
            65_536,
            110,
            65_848_292,
            (15_890, 60_040_164),
        ),
        (Profile::Eks, 4, 32_768, 58, 32_313_744, (3920, 31_296_912)),
    ] {
        let machine = Machine {
            cpu: Millicores(1000 * cores),
            nominal_memory: Bytes(mib << 20),
            capacity_memory: Some(Bytes(capacity_ki << 10)),
            max_pods: Some(pods),
            ..Machine::default()
        };
        let found = profile.breakdown(&machine);
        assert_eq!(
            (found.cpu.allocatable, found.memory.allocatable),
            (expected.0, expected.1 << 10),
            "{profile:?}"
        );
    }
}

#[test]
fn storage_is_right_to_the_byte_and_an_estimate_is_karpenters() {
    let machine = Machine {
        disk: Some(Bytes(101_445_900 << 10)),
        ..Machine::default()
    };
    assert_eq!(
        Profile::AksLegacy
            .breakdown(&machine)
            .ephemeral_storage
            .unwrap()
            .allocatable,
        93_492_541_286
    );
    let plan = plan(&[]);
    let sizes = ["m5.large", "m6g.large"]
        .map(|name| offering(&plan, name, "on-demand").allocatable.to_string());
    assert_eq!(
        sizes,
        ["cpu 1930m, memory 6903Mi", "cpu 1930m, memory 6844Mi"]
    );
}

#[test]
fn a_discount_makes_its_family_the_cheapest_on_demand() {
    let plan = plan(&[discount()]);
    assert_eq!(
        [
            price(&plan, "m5.large", "on-demand"),
            price(&plan, "m5.large", "spot")
        ],
        [0.0672, 0.04]
    );
    let ranked: Vec<_> = plan
        .offerings
        .iter()
        .map(|each| each.instance_type.as_str())
        .collect();
    assert_eq!(
        ranked,
        [
            "m5.large",
            "m5.xlarge",
            "m5.large",
            "m6g.large",
            "m6i.xlarge",
            "m6i.large"
        ]
    );
}

#[test]
fn an_extended_resource_lets_only_the_overlaid_types_host_its_pod() {
    let pods = deployment(
        "fuse",
        3,
        json!({"smarter-devices/fuse": 1, "hugepages-2Mi": "50Mi"}),
    );
    let plan = plan(&[devices(), pods]);
    assert_eq!(nodes(&plan, "m5.xlarge"), Ok([3, 3]));
    assert_eq!(
        nodes(&plan, "m6i.xlarge"),
        Err("too little hugepages-2Mi for default/fuse".into())
    );
    let large = offering(&plan, "m5.large", "spot");
    assert_eq!(
        (
            large.capacity["smarter-devices/fuse"].as_str(),
            large.allocatable.memory.0 >> 20
        ),
        ("1", 6803)
    );
}

#[test]
fn a_fee_and_a_penalty_push_their_types_down() {
    let fee = overlay(
        "fee",
        &[among(INSTANCE_TYPE, &["m6i.xlarge"])],
        json!({"weight": 5, "priceAdjustment": "+0.50"}),
    );
    let plan = plan(&[fee, penalty()]);
    assert_eq!(
        ["m6i.xlarge", "m5.large", "m6i.large"].map(|name| price(&plan, name, "on-demand")),
        [0.692, 0.1104, 0.096]
    );
    assert_eq!(reasons(&plan), ["Ready"; 2]);
}

#[test]
fn the_heavier_discount_wins_and_adjustments_never_stack() {
    let plan = plan(&[discount(), penalty(), devices()]);
    assert_eq!(
        [
            price(&plan, "m5.large", "on-demand"),
            price(&plan, "m5.large", "spot")
        ],
        [0.0672, 0.046]
    );
    assert_eq!(reasons(&plan), ["Ready"; 3]);
}

#[test]
fn of_equal_weights_the_later_name_wins_and_the_loser_goes_whole() {
    let plan = plan(&[
        overlay(
            "a",
            &[among(INSTANCE_TYPE, &["m6i.large"])],
            json!({"price": "3"}),
        ),
        overlay("b", &[], json!({"price": "1", "capacity": {"x.io/y": 1}})),
        overlay(
            "c",
            &[among(INSTANCE_TYPE, &["m5.xlarge"])],
            json!({"price": "1"}),
        ),
        overlay(
            "heavy",
            &[among(INSTANCE_TYPE, &M5)],
            json!({"weight": 1, "price": 2.5}),
        ),
    ]);
    assert_eq!(reasons(&plan), ["Ready", "Conflict", "Ready", "Ready"]);
    assert!(plan.overlays[1].message.contains(
        "overlay c, which has the same weight and also sets the price of m5.xlarge on-demand"
    ));
    assert_eq!(
        ["m6i.large", "m6i.xlarge", "m5.xlarge"].map(|name| price(&plan, name, "on-demand")),
        [3.0, 0.192, 2.5]
    );
    assert!(plan.offerings.iter().all(|each| each.capacity.is_empty()));
}

#[test]
fn capacity_reaches_the_whole_type_and_clashes_only_with_its_neighbour() {
    let giving = |name, capacity_type, resource: &str, amount| {
        overlay(
            name,
            &[among(CAPACITY_TYPE, &[capacity_type])],
            json!({"capacity": {resource: amount}}),
        )
    };
    let (a, c) = (
        giving("a", "on-demand", "x.io/x", 1),
        giving("c", "spot", "x.io/x", 3),
    );
    assert_eq!(
        reasons(&plan(&[a.clone(), c.clone()])),
        ["Conflict", "Ready"]
    );
    let plan = plan(&[a, giving("b", "spot", "x.io/y", 2), c]);
    assert_eq!(reasons(&plan), ["Ready"; 3]);
    assert_eq!(
        json!(offering(&plan, "m5.large", "on-demand").capacity),
        json!({"x.io/x": "3", "x.io/y": "2"})
    );
}

#[test]
fn each_zone_has_its_own_price_and_none_is_negative() {
    let catalog = "name,zone,vcpu,memory_mib,price\nt,2,2,4096,2.02\nt,4,2,4096,4.02\nt,5,2,4096,1";
    let overlays = [
        overlay(
            "a",
            &[among(ZONE, &["2"])],
            json!({"weight": 20, "priceAdjustment": "+201"}),
        ),
        overlay(
            "b",
            &[json!({"key": ZONE, "operator": "Gte", "values": [2]})],
            json!({"weight": 10, "priceAdjustment": -1.5}),
        ),
    ];
    let plan = question(catalog, &overlays).answer().unwrap();
    assert_eq!(
        plan.offerings
            .iter()
            .map(|each| format!("{:.2}", each.price))
            .collect::<Vec<_>>(),
        ["0.00", "2.52", "203.02"]
    );
}

#[test]
fn a_missing_label_passes_only_the_negative_operators() {
    for (operator, matched) in [
        ("In", 0),
        ("Exists", 0),
        ("Lt", 0),
        ("NotIn", 6),
        ("DoesNotExist", 6),
    ] {
        let requirement = json!({"key": "x.io/y", "operator": operator, "values": ["1"]});
        let plan = plan(&[overlay("a", &[requirement], json!({"price": "1"}))]);
        assert_eq!(
            (plan.overlays[0].ready, plan.overlays[0].offerings),
            (true, matched),
            "{operator}"
        );
        assert!(plan.warnings[0].contains("selects by x.io/y"));
    }
}

#[test]
fn a_pool_adds_its_labels_and_limits_the_types() {
    let template = json!({"metadata": {"labels": {"team": "a"}}, "spec": {"requirements": [among("kubernetes.io/arch", &["arm64"])]}});
    let pool =
        json!({"kind": "NodePool", "metadata": {"name": "p"}, "spec": {"template": template}});
    let requirements = [
        among("team", &["a"]),
        among("karpenter.sh/nodepool", &["p"]),
    ];
    let plan = plan(&[pool, overlay("a", &requirements, json!({"price": "1"}))]);
    assert_eq!(
        (plan.offerings.len(), price(&plan, "m6g.large", "on-demand")),
        (1, 1.0)
    );
}

#[test]
fn overlays_are_validated_as_karpenter_does() {
    let errors = |requirements: &[Value], spec| {
        Overlay::among(&documents(&[overlay("a", requirements, spec)]))
            .remove(0)
            .errors
    };
    for text in ["+.5", "-.5", "+.5%", "-129", "-99.9%", "-100%", "+298%"] {
        assert_eq!(errors(&[], json!({"priceAdjustment": text})), [""; 0]);
    }
    let adjustments = [
        "1.2", "10%", "+5.", "-.5%", "-100.0%", "-101%", "+1e3", "+٣", "é", "+", "",
    ];
    let others = [
        json!({"price": ".5"}),
        json!({"price": "-1"}),
        json!({"price": "1", "priceAdjustment": "+1"}),
        json!({"priceAdjustment": 0.5}),
        json!({"weight": 0}),
        json!({"weight": 10_001}),
        json!({"capacity": {"cpu": 1}}),
        json!({"capacity": {"x.io/y": "many"}}),
    ];
    for spec in adjustments
        .map(|text| json!({"priceAdjustment": text}))
        .into_iter()
        .chain(others)
    {
        assert_eq!(errors(&[], spec.clone()).len(), 1, "{spec}");
    }
    for requirement in [
        among("kubernetes.io/hostname", &["a"]),
        among("x.karpenter.sh/y", &["a"]),
        among("a/b/c", &["a"]),
        among("a", &[]),
        among("a", &["-b"]),
        among(CAPACITY_TYPE, &["cheap"]),
        json!({"key": "a", "operator": "Gt", "values": ["-1"]}),
        json!({"key": "a", "operator": "Like"}),
    ] {
        assert!(
            errors(std::slice::from_ref(&requirement), json!({}))[0]
                .starts_with("spec.requirements[0]"),
            "{requirement}"
        );
    }
}

#[test]
fn amplification_saves_nodes_beside_daemon_sets_up_to_the_pod_limit() {
    let mut daemon = deployment("logs", 9, json!({"cpu": "420m"}));
    daemon["kind"] = "DaemonSet".into();
    let amplified = |pods: Value| {
        let static_ratio = PerResource {
            cpu: Ratio(2.0),
            memory: Ratio(1.0),
        };
        let amplification = Some(Amplification {
            static_ratio,
            target_load: PerResource::default(),
        });
        let mut question = question(CATALOG, &[daemon.clone(), pods]);
        question.amplification = amplification;
        question.answer().unwrap()
    };
    let plan = amplified(deployment("web", 28, json!({"cpu": 0.5})));
    assert_eq!(
        [nodes(&plan, "m5.large"), nodes(&plan, "m5.xlarge")],
        [Ok([10, 5]), Ok([4, 2])]
    );
    let cost =
        json!(offering(&plan, "m5.xlarge", "on-demand").hosting)["amplified"]["monthlyCost"].take();
    assert_eq!(cost, 2.0 * 0.192 * 730.0);
    assert!(plan.warnings[0].contains("not amplified by default"));

    assert_eq!(
        nodes(
            &amplified(deployment("tiny", 4_000_000_000, json!({}))),
            "m5.large"
        ),
        Ok([142_857_143; 2])
    );
    assert!(
        nodes(
            &amplified(deployment("huge", 1, json!({"cpu": 2}))),
            "m5.large"
        )
        .is_err()
    );
}

#[test]
fn small_pods_fill_the_gaps_and_owned_pods_count_once() {
    let mut big = deployment("big", 3, json!({"cpu": "1200m"}));
    big["spec"]["template"]["spec"]["nodeSelector"] =
        json!({"kubernetes.io/arch": "amd64", "team": "a"});
    let owner = json!([{"kind": "Deployment", "name": "big"}]);
    let owned = json!({"kind": "Pod", "metadata": {"name": "p", "ownerReferences": owner}, "spec": big["spec"]["template"]["spec"]});
    let plan = plan(&[deployment("small", 6, json!({"cpu": "350m"})), big, owned]);
    assert_eq!(nodes(&plan, "m5.large"), Ok([3, 3]));
    assert_eq!(
        nodes(&plan, "m6g.large"),
        Err("default/big selects other nodes".into())
    );
}

#[test]
fn a_promise_that_a_real_node_does_not_keep_is_named() {
    let node = |name: &str, instance_type: &str| RealNode {
        name: name.into(),
        labels: [(INSTANCE_TYPE.into(), instance_type.into())].into(),
        extended: [("hugepages-2Mi".into(), 100 << 20)].into(),
        ..RealNode::default()
    };
    let warnings = broken_promises(
        &Overlay::among(&documents(&[devices()])),
        &[node("a", "c5.large"), node("b", "m5.large")],
    );
    assert_eq!(warnings.len(), 1);
    assert!(
        warnings[0]
            .contains("promises smarter-devices/fuse=1, and 1 of the nodes have less, such as b")
    );
}
