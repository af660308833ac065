//! Tests of `NodeSchedulingConfig`, and of the flags that stand in for it.

use plimsoll_core::policy::Kind;
use serde_json::json;

use super::fixtures::{
    IN_POOL, POOL_LABEL, POOL_NAME, assert_any_contains, created_at_minute, object,
    replace_objects, report_of, resolve_node, shares,
};
use crate::{PolicySet, PolicySettings};

#[test]
fn the_flag_applies_only_where_no_object_matches() {
    let for_pool = json!({
        "nodeSelector": {"matchLabels": {POOL_LABEL: POOL_NAME}},
        "targetLoadThreshold": {"memory": 70},
    });
    let without_selector = json!({"targetLoadThreshold": {"cpu": 5}});
    let kind = Kind::NodeSchedulingConfig;
    let objects = [
        object(kind, "pool", for_pool),
        created_at_minute(1, object(kind, "nowhere", without_selector)),
    ];
    let mut set = PolicySet::new(PolicySettings {
        stop_line_cpu: Some(90.0),
        ..PolicySettings::default()
    });

    replace_objects(&mut set, &objects);

    let in_pool = resolve_node(&set, &[IN_POOL]).policy.stop_line.unwrap();
    assert_eq!(in_pool.rule.threshold, shares(None, Some(0.7)));

    let elsewhere = resolve_node(&set, &[]).policy.stop_line.unwrap();
    assert_eq!(elsewhere.rule.threshold, shares(Some(0.9), None));

    assert_any_contains(&report_of(&set, "nowhere").warnings, "no node matches");
}
