use std::time::Duration;

use super::*;

fn set_with(specs: &[(&str, Value)]) -> PolicySet {
    let object = |(name, spec): &(&str, Value)| json!({"apiVersion": "plimsoll.dev/v1alpha1", "kind": "BalancePolicy", "metadata": {"name": name}, "spec": spec});
    let mut set = PolicySet::new(Settings::default());
    set.replace(Kind::BalancePolicy, specs.iter().map(object).collect());
    set
}

fn winner(set: &PolicySet) -> Option<Sourced<Balance>> {
    let labels = BTreeMap::from([(POOL.0.to_owned(), POOL.1.to_owned())]);
    let target = Target::Node {
        name: "a",
        labels: &labels,
        annotations: &BTreeMap::new(),
    };
    set.resolve(&target, Default::default()).policy.balance
}

#[test]
fn the_highest_priority_that_matches_wins_and_moves_nothing_unless_told() {
    let line = PerResource {
        cpu: Share(0.7),
        memory: Share(0.85),
    };
    let plain = ("plain", json!({}));
    assert_eq!(
        winner(&set_with(std::slice::from_ref(&plain)))
            .unwrap()
            .rule,
        Balance {
            threshold: line,
            rebalance_after: None
        }
    );
    let elsewhere = (
        "elsewhere",
        json!({"priority": 9, "nodeSelector": {"matchLabels": {"a": "b"}}}),
    );
    let moving = (
        "moving",
        json!({"priority": 1, "rebalance": {"enabled": true}}),
    );
    let won = winner(&set_with(&[elsewhere, moving, plain])).unwrap();
    assert_eq!(won.rule.rebalance_after, Some(Duration::from_mins(10)));
    let source = json!({"object": {"kind": "BalancePolicy", "namespace": null, "name": "moving"}});
    assert_eq!(
        (
            json!(won.source),
            serde_json::from_value(source.clone()).ok()
        ),
        (source, Some(won.source))
    );
}

#[test]
fn a_bad_field_is_named_and_the_policy_is_not_in_force() {
    for (spec, field) in [
        (json!({"line": {"cpuPercent": 0.7}}), "spec.line.cpuPercent"),
        (
            json!({"line": {"memoryPercent": 101}}),
            "spec.line.memoryPercent",
        ),
        (
            json!({"rebalance": {"enabled": true, "after": "10s"}}),
            "spec.rebalance.after",
        ),
        (json!({"lines": {}}), "lines"),
    ] {
        let set = set_with(&[("bad", spec)]);
        let errors = set.reports()[0].errors.join("; ");
        assert!(errors.contains(field) && winner(&set).is_none(), "{errors}");
    }
}

#[test]
fn rebalancing_is_off_while_enabled_is_left_out() {
    let set = set_with(&[("timed", json!({"rebalance": {"after": "5m"}}))]);
    assert_eq!(set.reports()[0].errors, [""; 0]);
    assert_eq!(winner(&set).unwrap().rule.rebalance_after, None);
}
