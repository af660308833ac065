//! What policies do for single pods.

use super::*;

fn cop(spec: Value) -> Value {
    object(Kind::ColocationPolicy, "own", 0, spec)
}

fn resolved(objects: &[Value]) -> NodePolicy {
    let none = BTreeMap::new();
    let target = Target::Node {
        name: "a",
        labels: &none,
        annotations: &none,
    };
    set_of(objects).resolve(&target, Default::default()).policy
}

#[test]
fn each_section_is_off_until_it_is_written_and_then_has_defaults() {
    assert_eq!(resolved(&[cop(json!({"batch": {}}))]).protection, None);
    let spec = json!({"burst": {}, "cacheFirst": {}, "batch": {"starvation": {}}});
    let rule = resolved(&[cop(spec)]).protection.unwrap().rule;
    assert_eq!(
        rule.burst.map(|it| (it.max_share, it.pods)),
        Some((Share(1.0), None))
    );
    assert_eq!(rule.cache_first.unwrap().bytes_per_second.0, 1 << 30);
    assert!(
        rule.starvation
            .is_some_and(|it| !it.evict && it.after.as_secs() == 600)
    );
}

#[test]
fn a_selection_goes_by_namespace_and_every_operator() {
    let test = |key, operator, values: &[&str]| json!({"key": key, "operator": operator, "values": values});
    let tests = [
        test("b", "NotIn", &["x"]),
        test("c", "Exists", &[]),
        test("d", "DoesNotExist", &[]),
    ];
    let pods = json!({"namespaces": ["web"], "podSelector": {"matchLabels": {"a": "1"}, "matchExpressions": tests}});
    let rule = resolved(&[cop(json!({"burst": {"pods": pods}}))])
        .protection
        .unwrap()
        .rule;
    let pods = rule.burst.unwrap().pods.unwrap();
    let selects =
        |namespace, labels| pods.selects(namespace, &serde_json::from_value(labels).unwrap());
    assert!(
        selects("web", json!({"a": "1", "c": ""})) && !selects("db", json!({"a": "1", "c": ""}))
    );
    for labels in [
        json!({"a": "2", "c": ""}),
        json!({"a": "1", "b": "x", "c": ""}),
        json!({"a": "1"}),
        json!({"a": "1", "c": "", "d": ""}),
    ] {
        assert!(!selects("web", labels.clone()), "{labels}");
    }
}

#[test]
fn what_would_widen_by_accident_is_refused() {
    for (spec, error) in [
        (
            json!({"batch": {"convert": {}}}),
            "convert.namespaces: missing",
        ),
        (
            json!({"batch": {"convert": {"namespaces": ["kube-system"]}}}),
            "is a system namespace",
        ),
        (
            json!({"batch": {"convert": {"namespaces": ["*"]}}}),
            "is no namespace's name",
        ),
        (
            json!({"batch": {"memoryPercent": 0, "convert": {"namespaces": ["a"]}}}),
            "needs both",
        ),
        (
            json!({"batch": {"starvation": {"after": "5s"}}}),
            "starvation.after: 5s is too short",
        ),
        (
            json!({"burst": {"maxPercent": 200}}),
            "maxPercent: 200 is out of range",
        ),
        (
            json!({"cacheFirst": {"maxPerSecond": 100}}),
            "write 1Mi or more",
        ),
    ] {
        assert_says(&report(&set_of(&[cop(spec)]), "own").errors, error);
    }
}

#[test]
fn volcanos_burst_needs_no_label_and_displaces_no_policy() {
    let config = json!({"globalConfig": {"cpuBurstConfig": {"enable": true}}}).to_string();
    let map = object(
        Kind::ConfigMap,
        VOLCANO_CONFIG_MAP,
        0,
        json!({"colocation-config": config}),
    );
    let both = resolved(&[
        map.clone(),
        annotated(cop(json!({})), OBSERVE_ANNOTATION, "true"),
    ]);
    assert_eq!(winner(&both.protection), Some(VOLCANO_CONFIG_MAP));
    assert_eq!(winner(&both.throttling), Some("own"));
    assert_eq!(resolved(&[map, cop(json!({}))]).protection, None);
}
