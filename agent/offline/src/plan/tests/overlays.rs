//! Tests of how `NodeOverlay`s are validated, and how they change a plan.

use serde_json::{Value, json};

use super::{
    documents, label_in, m5_devices, m5_family, on_demand, overlay, plan_input, plan_with, spot,
};
use crate::plan::{
    Plan, RankedOffering, existing_node::ExistingNode, promised_capacity::warn_of_missing_capacity,
};
use plimsoll_core::model::names::{CAPACITY_TYPE, INSTANCE_TYPE, ZONE};
use plimsoll_policy::Overlay;

/// An overlay of weight 10 that takes 30% off the m5 family on demand.
fn m5_discount() -> Value {
    let requirements = [m5_family(), label_in(CAPACITY_TYPE, &["on-demand"])];
    overlay(
        "discount",
        &requirements,
        json!({"weight": 10, "priceAdjustment": "-30%"}),
    )
}

/// An overlay of weight 5 that adds 15% to the whole m5 family.
fn m5_penalty() -> Value {
    overlay(
        "penalty",
        &[m5_family()],
        json!({"weight": 5, "priceAdjustment": "+15%"}),
    )
}

fn type_is(instance_type: &str) -> Value {
    label_in(INSTANCE_TYPE, &[instance_type])
}

/// The offering's price, rounded to hide floating-point error.
fn price(offering: &RankedOffering) -> f64 {
    (offering.price * 1e6).round() / 1e6
}

/// The reason in each overlay's status, in the order of their names.
fn reasons(plan: &Plan) -> Vec<&str> {
    plan.overlays
        .iter()
        .map(|status| status.reason.as_str())
        .collect()
}

fn validation_errors(requirements: &[Value], spec: Value) -> Vec<String> {
    let mut overlays = Overlay::among(&documents(&[overlay("a", requirements, spec)]));
    overlays.remove(0).errors
}

#[test]
fn a_discount_makes_its_family_the_cheapest_on_demand() {
    let plan = plan_with(&[m5_discount()]);

    assert_eq!(price(on_demand(&plan, "m5.large")), 0.0672);
    assert_eq!(price(spot(&plan, "m5.large")), 0.04);

    let ranking: Vec<_> = plan
        .offerings
        .iter()
        .map(|offering| &offering.instance_type)
        .collect();
    let expected = [
        "m5.large",
        "m5.xlarge",
        "m5.large",
        "m6g.large",
        "m6i.xlarge",
        "m6i.large",
    ];
    assert_eq!(ranking, expected);
}

#[test]
fn a_fee_and_a_penalty_raise_the_price_of_their_types() {
    let fee_spec = json!({"weight": 5, "priceAdjustment": "+0.50"});
    let fee = overlay("fee", &[type_is("m6i.xlarge")], fee_spec);

    let plan = plan_with(&[fee, m5_penalty()]);

    assert_eq!(price(on_demand(&plan, "m6i.xlarge")), 0.692);
    assert_eq!(price(on_demand(&plan, "m5.large")), 0.1104);
    assert_eq!(price(on_demand(&plan, "m6i.large")), 0.096);
    assert_eq!(reasons(&plan), ["Ready"; 2]);
}

#[test]
fn the_heavier_overlay_wins_and_adjustments_never_stack() {
    let plan = plan_with(&[m5_discount(), m5_penalty(), m5_devices()]);

    assert_eq!(price(on_demand(&plan, "m5.large")), 0.0672);
    assert_eq!(price(spot(&plan, "m5.large")), 0.046);
    assert_eq!(reasons(&plan), ["Ready"; 3]);
}

#[test]
fn of_equal_weights_the_later_name_wins_and_the_loser_is_dropped_whole() {
    let plan = plan_with(&[
        overlay("a", &[type_is("m6i.large")], json!({"price": "3"})),
        overlay("b", &[], json!({"price": "1", "capacity": {"x.io/y": 1}})),
        overlay("c", &[type_is("m5.xlarge")], json!({"price": "1"})),
        overlay("heavy", &[m5_family()], json!({"weight": 1, "price": 2.5})),
    ]);

    assert_eq!(reasons(&plan), ["Ready", "Conflict", "Ready", "Ready"]);
    let conflict =
        "overlay c, which has the same weight and also sets the price of m5.xlarge on-demand";
    assert!(plan.overlays[1].message.contains(conflict));

    assert_eq!(price(on_demand(&plan, "m6i.large")), 3.0);
    assert_eq!(price(on_demand(&plan, "m6i.xlarge")), 0.192);
    assert_eq!(price(on_demand(&plan, "m5.xlarge")), 2.5);
    assert!(
        plan.offerings
            .iter()
            .all(|offering| offering.capacity.is_empty())
    );
}

#[test]
fn capacity_reaches_the_whole_type_and_conflicts_only_with_the_overlay_accepted_last() {
    let adding = |name: &str, capacity_type: &str, capacity: Value| {
        let requirements = [label_in(CAPACITY_TYPE, &[capacity_type])];
        overlay(name, &requirements, json!({"capacity": capacity}))
    };
    let first = adding("a", "on-demand", json!({"x.io/x": 1}));
    let middle = adding("b", "spot", json!({"x.io/y": 2}));
    let last = adding("c", "spot", json!({"x.io/x": 3}));

    let adjacent = plan_with(&[first.clone(), last.clone()]);
    let separated = plan_with(&[first, middle, last]);

    assert_eq!(reasons(&adjacent), ["Conflict", "Ready"]);
    assert_eq!(reasons(&separated), ["Ready"; 3]);
    assert_eq!(
        json!(on_demand(&separated, "m5.large").capacity),
        json!({"x.io/x": "3", "x.io/y": "2"})
    );
}

#[test]
fn each_zone_has_its_own_price_and_none_is_negative() {
    let catalog = "name,zone,vcpu,memory_mib,price\nt,2,2,4096,2.02\nt,4,2,4096,4.02\nt,5,2,4096,1";
    let in_zone_two = label_in(ZONE, &["2"]);
    let from_zone_two = json!({"key": ZONE, "operator": "Gte", "values": [2]});
    let overlays = [
        overlay(
            "a",
            &[in_zone_two],
            json!({"weight": 20, "priceAdjustment": "+201"}),
        ),
        overlay(
            "b",
            &[from_zone_two],
            json!({"weight": 10, "priceAdjustment": -1.5}),
        ),
    ];

    let plan = plan_input(catalog, &overlays).plan().unwrap();

    let prices: Vec<_> = plan
        .offerings
        .iter()
        .map(|offering| format!("{:.2}", offering.price))
        .collect();
    assert_eq!(prices, ["0.00", "2.52", "203.02"]);
}

#[test]
fn a_missing_label_passes_only_the_negative_operators() {
    for (operator, matched_offerings) in [
        ("In", 0),
        ("Exists", 0),
        ("Lt", 0),
        ("NotIn", 6),
        ("DoesNotExist", 6),
    ] {
        let requirement = json!({"key": "x.io/y", "operator": operator, "values": ["1"]});

        let plan = plan_with(&[overlay("a", &[requirement], json!({"price": "1"}))]);

        assert!(plan.overlays[0].ready, "{operator}");
        assert_eq!(plan.overlays[0].offerings, matched_offerings, "{operator}");
        assert!(plan.warnings[0].contains("selects by x.io/y"));
    }
}

#[test]
fn a_pool_adds_its_labels_and_limits_the_types() {
    let template = json!({
        "metadata": {"labels": {"team": "a"}},
        "spec": {"requirements": [label_in("kubernetes.io/arch", &["arm64"])]},
    });
    let pool =
        json!({"kind": "NodePool", "metadata": {"name": "p"}, "spec": {"template": template}});
    let on_pool_labels = [
        label_in("team", &["a"]),
        label_in("karpenter.sh/nodepool", &["p"]),
    ];

    let plan = plan_with(&[pool, overlay("a", &on_pool_labels, json!({"price": "1"}))]);

    assert_eq!(plan.offerings.len(), 1);
    assert_eq!(price(on_demand(&plan, "m6g.large")), 1.0);
}

#[test]
fn a_price_adjustment_must_have_karpenters_form() {
    let errors = |adjustment: &str| validation_errors(&[], json!({"priceAdjustment": adjustment}));

    for valid in ["+.5", "-.5", "+.5%", "-129", "-99.9%", "-100%", "+298%"] {
        assert!(errors(valid).is_empty(), "{valid}");
    }
    for invalid in [
        "1.2", "10%", "+5.", "-.5%", "-100.0%", "-101%", "+1e3", "+٣", "é", "+", "",
    ] {
        assert_eq!(errors(invalid).len(), 1, "{invalid}");
    }
}

#[test]
fn a_bad_price_weight_or_capacity_is_one_error() {
    for spec in [
        json!({"price": ".5"}),
        json!({"price": "-1"}),
        json!({"price": "1", "priceAdjustment": "+1"}),
        json!({"priceAdjustment": 0.5}),
        json!({"weight": 0}),
        json!({"weight": 10_001}),
        json!({"capacity": {"cpu": 1}}),
        json!({"capacity": {"x.io/y": "many"}}),
    ] {
        assert_eq!(validation_errors(&[], spec.clone()).len(), 1, "{spec}");
    }
}

#[test]
fn a_bad_requirement_is_named_by_its_path() {
    for requirement in [
        label_in("kubernetes.io/hostname", &["a"]),
        label_in("x.karpenter.sh/y", &["a"]),
        label_in("a/b/c", &["a"]),
        label_in("a", &[]),
        label_in("a", &["-b"]),
        label_in(CAPACITY_TYPE, &["cheap"]),
        json!({"key": "a", "operator": "Gt", "values": ["-1"]}),
        json!({"key": "a", "operator": "Like"}),
    ] {
        let errors = validation_errors(std::slice::from_ref(&requirement), json!({}));

        assert!(
            errors[0].starts_with("spec.requirements[0]"),
            "{requirement}"
        );
    }
}

#[test]
fn a_node_that_lacks_a_promised_resource_is_named() {
    let node_with_huge_pages = |name: &str, instance_type: &str| ExistingNode {
        name: name.into(),
        labels: [(INSTANCE_TYPE.into(), instance_type.into())].into(),
        extended: [("hugepages-2Mi".into(), 100 << 20)].into(),
        ..ExistingNode::default()
    };
    let nodes = [
        node_with_huge_pages("a", "c5.large"),
        node_with_huge_pages("b", "m5.large"),
    ];
    let overlays = Overlay::among(&documents(&[m5_devices()]));

    let warnings = warn_of_missing_capacity(&overlays, &nodes);

    assert_eq!(warnings.len(), 1);
    let expected = "promises smarter-devices/fuse=1, and 1 of the nodes have less, such as b";
    assert!(warnings[0].contains(expected));
}
