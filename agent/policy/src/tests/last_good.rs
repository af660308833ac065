//! Tests that the last good version of an object stays in force after a bad edit.

use plimsoll_core::model::Ratio;
use serde_json::{Value, json};

use super::fixtures::{
    IN_POOL, annotated, cpu_ratio, observing, overcommit_config, replace_objects, report_of,
    resolve_node, resolve_standalone, set_of,
};
use crate::{LAST_GOOD_ANNOTATION, PolicySet};

fn good_version() -> Value {
    overcommit_config("a", 2)
}

/// Returns a version of the same object whose ratio is over the cap.
fn bad_version() -> Value {
    overcommit_config("a", 9)
}

/// Returns the last-good annotation that the controller would write for [`good_version`].
fn good_annotation() -> String {
    report_of(&set_of(&[good_version()]), "a")
        .last_good
        .unwrap()
}

/// Returns the set of an agent that has just started, and finds this object with this annotation.
fn after_restart(object: Value, annotation: &str) -> PolicySet {
    set_of(&[annotated(LAST_GOOD_ANNOTATION, annotation, object)])
}

#[test]
fn a_bad_edit_changes_nothing_until_the_object_is_created_anew() {
    let mut set = set_of(&[good_version()]);
    let good_report = report_of(&set, "a");
    assert!(!good_report.last_good_in_force);

    // The good version must also outlast a second listing of the bad one.
    for _ in 0..2 {
        replace_objects(&mut set, &[bad_version()]);

        assert_eq!(cpu_ratio(&set), Some(Ratio(2.0)));
        assert!(resolve_standalone(&set).policy.amplification.is_some());
        let report = report_of(&set, "a");
        assert!(report.last_good_in_force);
        assert_eq!(report.last_good, good_report.last_good);
    }

    let mut recreated = bad_version();
    recreated["metadata"]["uid"] = json!("another");
    replace_objects(&mut set, &[recreated]);

    assert_eq!(cpu_ratio(&set), None);
}

#[test]
fn the_annotation_carries_the_good_version_across_a_restart() {
    let annotation = good_annotation();

    let after_bad_edit = after_restart(bad_version(), &annotation);
    let after_good_edit = after_restart(overcommit_config("a", 3), &annotation);

    assert_eq!(cpu_ratio(&after_bad_edit), Some(Ratio(2.0)));
    assert_eq!(cpu_ratio(&after_good_edit), Some(Ratio(3.0)));
}

#[test]
fn the_annotation_is_validated_when_it_is_read() {
    let over_the_cap = good_annotation().replace(r#""cpu":2"#, r#""cpu":8"#);
    let future_format = good_annotation().replace(r#""version":1"#, r#""version":2"#);

    for annotation in [&over_the_cap, &future_format, "{", "null"] {
        let set = after_restart(bad_version(), annotation);

        assert_eq!(cpu_ratio(&set), None, "{annotation}");
    }
}

#[test]
fn a_bad_edit_cannot_end_a_dry_run() {
    let observes = |set: &PolicySet| {
        let policy = resolve_node(set, &[IN_POOL]).policy;
        policy.amplification.unwrap().observe
    };
    let mut set = set_of(&[observing(good_version())]);

    replace_objects(&mut set, &[bad_version()]);
    assert!(observes(&set));

    replace_objects(&mut set, &[good_version()]);
    assert!(!observes(&set));
}

#[test]
fn a_deleted_object_that_a_finalizer_holds_does_not_count() {
    let mut deleted = good_version();
    deleted["metadata"]["deletionTimestamp"] = json!("2026-01-01T00:30:00Z");

    assert_eq!(cpu_ratio(&set_of(&[deleted])), None);
}
