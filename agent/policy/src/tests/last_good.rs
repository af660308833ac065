use super::*;

fn copy_of(object: Value) -> String {
    report(&set_of(&[object]), "a").last_good.unwrap()
}

#[test]
fn a_bad_edit_changes_nothing_until_the_object_is_replaced() {
    let mut set = set_of(&[noc("a", 0, json!(2))]);
    let good = report(&set, "a");
    assert!(!good.last_good_in_force);
    let mut bad = noc("a", 0, json!(9));
    for _ in 0..2 {
        apply(&mut set, std::slice::from_ref(&bad));
        assert_eq!(cpu_ratio(&set), Some(Ratio(2.0)));
        assert!(
            resolve(&set, &Target::Standalone)
                .policy
                .amplification
                .is_some()
        );
        assert!(report(&set, "a").last_good_in_force);
        assert_eq!(report(&set, "a").last_good, good.last_good);
    }
    bad["metadata"]["uid"] = json!("another");
    apply(&mut set, &[bad]);
    assert_eq!(cpu_ratio(&set), None);
}

#[test]
fn the_annotation_carries_it_across_a_restart() {
    let copy = copy_of(noc("a", 0, json!(2)));
    let with = |cpu| set_of(&[annotated(noc("a", 0, cpu), LAST_GOOD_ANNOTATION, &copy)]);
    assert_eq!(cpu_ratio(&with(json!(9))), Some(Ratio(2.0)));
    assert_eq!(cpu_ratio(&with(json!(3))), Some(Ratio(3.0)));
}

#[test]
fn the_annotation_is_validated_again() {
    let copy = copy_of(noc("a", 0, json!(2)));
    let over_the_cap = copy.replace(r#""cpu":2"#, r#""cpu":8"#);
    let from_the_future = copy.replace(r#""version":1"#, r#""version":2"#);
    for copy in [&over_the_cap, &from_the_future, "{", "null"] {
        let set = set_of(&[annotated(noc("a", 0, json!(9)), LAST_GOOD_ANNOTATION, copy)]);
        assert_eq!(cpu_ratio(&set), None, "{copy}");
    }
}

#[test]
fn a_bad_edit_cannot_take_a_policy_live() {
    let mut set = set_of(&[annotated(noc("a", 0, json!(2)), OBSERVE_ANNOTATION, "true")]);
    for (cpu, observe) in [(9, true), (2, false)] {
        apply(&mut set, &[noc("a", 0, json!(cpu))]);
        assert_eq!(
            node(&set, &[POOL]).policy.amplification.unwrap().observe,
            observe
        );
    }
}

#[test]
fn an_object_held_only_by_a_finalizer_is_gone() {
    let mut deleted = noc("a", 0, json!(2));
    deleted["metadata"]["deletionTimestamp"] = json!("2026-01-01T00:30:00Z");
    assert_eq!(cpu_ratio(&set_of(&[deleted])), None);
}
