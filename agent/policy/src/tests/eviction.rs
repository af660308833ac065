use std::time::Duration;

use super::*;

fn kcc() -> Value {
    let spec = json!({
        "targetType": {
            "group": "config.katalyst.kubewharf.io",
            "version": "v1alpha1",
            "resource": "adminQoSconfigurations",
        },
        "nodeLabelSelectorAllowedKeyList": [
            {"priority": 1, "keyList": ["pool"]},
            {"priority": 2, "keyList": ["rack"]},
        ],
    });
    in_namespace(
        object(Kind::KatalystCustomConfig, "keys", 0, spec),
        "katalyst-system",
    )
}

fn aqc(name: &str, minute: u8, mut spec: Value) -> Value {
    let cpu = &mut spec["config"]["evictionConfig"]["cpuSystemPressureEvictionConfig"];
    cpu["enableCPUSystemPressureEviction"] = json!(true);
    in_namespace(
        object(Kind::AdminQoSConfiguration, name, minute, spec),
        "katalyst-system",
    )
}

fn selecting(name: &str, minute: u8, selector: &str, priority: i32) -> Value {
    aqc(
        name,
        minute,
        json!({"nodeLabelSelector": selector, "priority": priority}),
    )
}

fn naming(name: &str, minute: u8, lasts: &str) -> Value {
    aqc(
        name,
        minute,
        json!({"ephemeralSelector": {"nodeNames": ["node"], "lastDuration": lasts}}),
    )
}

fn rule(set: &PolicySet) -> Option<Sourced<CpuPressure>> {
    node(set, &[("pool", "a")]).policy.cpu_pressure
}

#[test]
fn the_defaults_are_eight_of_ten_and_five_minutes() {
    let expected = CpuPressure {
        upper_bound: Share(0.8),
        lower_bound: None,
        load_upper_bound: None,
        load_lower_bound: None,
        shared_cores_only: false,
        window: 10,
        min_breaching_share: Share(0.8),
        cooldown: Duration::from_secs(300),
        victims: VictimSelection::in_scope(EvictionScope::All),
    };
    assert_eq!(
        rule(&set_of(&[kcc(), aqc("a", 0, json!({}))]))
            .unwrap()
            .rule,
        expected
    );
}

#[test]
fn names_beat_priority_which_beats_global() {
    let mut objects = vec![
        kcc(),
        aqc("global", 9, json!({})),
        selecting("low", 8, "pool=a", 1),
        selecting("high", 7, "rack in (1,2)", 2),
        naming("over", 0, "5m"),
    ];
    let set = set_of(&objects);
    assert_eq!(winner(&node(&set, &[]).policy.cpu_pressure), Some("global"));
    assert_eq!(node(&set, &[]).notes[0].reason, NoteReason::Expired);
    assert_eq!(winner(&rule(&set)), Some("low"));
    let both = [("pool", "a"), ("rack", "2")];
    assert_eq!(winner(&node(&set, &both).policy.cpu_pressure), Some("high"));
    objects.push(naming("named", 6, "1h30m"));
    assert_eq!(
        winner(&node(&set_of(&objects), &both).policy.cpu_pressure),
        Some("named")
    );
}

#[test]
fn a_key_that_is_not_allowed_blocks_only_its_own_object() {
    let set = set_of(&[
        kcc(),
        selecting("good", 0, "pool=a", 1),
        selecting("bad", 1, "pool=a", 2),
    ]);
    assert_says(
        &report(&set, "bad").errors,
        "add {priority: 2, keyList: [pool]}",
    );
    assert_eq!(winner(&rule(&set)), Some("good"));
}

#[test]
fn of_two_that_clash_the_edited_one_is_at_fault() {
    let newer = selecting("newer", 1, "pool=a", 1);
    let mut set = set_of(&[kcc(), selecting("older", 0, "pool=b", 1), newer.clone()]);
    let clashing = [kcc(), selecting("older", 0, "pool in (a,b)", 1), newer];
    apply(&mut set, &clashing);
    assert_eq!(winner(&rule(&set)), Some("newer"));
    assert!(report(&set, "older").last_good_in_force);
    assert_says(
        &report(&set_of(&clashing), "newer").errors,
        "may match the same node",
    );
}

#[test]
fn only_a_cluster_needs_the_allow_list_and_the_namespace() {
    let global = aqc("a", 0, json!({}));
    let mut set = set_of(&[kcc(), global.clone()]);
    for (objects, error) in [
        (vec![global.clone()], "needs a KatalystCustomConfig"),
        (
            vec![in_namespace(kcc(), "team"), global.clone()],
            "needs a KatalystCustomConfig",
        ),
        (
            vec![kcc(), in_namespace(global, "team")],
            "metadata.namespace",
        ),
    ] {
        apply(&mut set, &objects);
        assert_says(&report(&set, "a").errors, error);
        assert_eq!(rule(&set), None);
        assert!(
            resolve(&set, &Target::Standalone)
                .policy
                .cpu_pressure
                .is_some()
        );
    }
}

#[test]
fn a_paused_edit_waits() {
    let paused = aqc(
        "a",
        0,
        json!({"paused": true, "nodeLabelSelector": "pool=b", "priority": 1}),
    );
    let mut set = set_of(&[kcc(), aqc("a", 0, json!({}))]);
    apply(&mut set, &[kcc(), paused.clone()]);
    assert_eq!(winner(&rule(&set)), Some("a"));
    assert_eq!(
        node(&set_of(&[kcc(), paused]), &[("pool", "b")])
            .policy
            .cpu_pressure,
        None
    );
}

#[test]
fn dry_run_and_an_observing_allow_list_observe() {
    let plugin = "system-cpu-pressure-eviction-plugin";
    for (dry_run, observe) in [
        (json!(["*"]), true),
        (json!([plugin]), true),
        (json!(["*", format!("-{plugin}")]), false),
        (json!(["another"]), false),
    ] {
        let policy = aqc(
            "a",
            0,
            json!({"config": {"evictionConfig": {"dryRun": dry_run}}}),
        );
        assert_eq!(
            rule(&set_of(&[kcc(), policy])).unwrap().observe,
            observe,
            "{dry_run}"
        );
    }
    let set = set_of(&[
        annotated(kcc(), OBSERVE_ANNOTATION, "true"),
        aqc("a", 0, json!({})),
    ]);
    assert!(rule(&set).unwrap().observe);
}

#[test]
fn a_scope_that_cannot_be_stored_is_the_narrow_one() {
    let mut set = set_of(&[kcc(), aqc("a", 0, json!({}))]);
    set.set_scope_storable(false);
    assert_eq!(
        rule(&set).unwrap().rule.victims.scope,
        EvictionScope::DeclaredEvictable
    );
    assert_eq!(node(&set, &[]).notes[0].reason, NoteReason::ScopeNarrowed);
    assert_says(&report(&set, "a").warnings, "evictionWorkloadScope");
}

#[test]
fn bad_values_are_refused_by_field() {
    for (field, value) in [
        ("usageUpperBoundRatio", json!(80)),
        ("usageLowerBoundRatio", json!(0.9)),
        ("metricRingSize", json!(0)),
        ("evictionCoolDownTime", json!("-5s")),
        ("evictionWorkloadScope", json!("declared")),
    ] {
        let config = json!({"evictionConfig": {"cpuSystemPressureEvictionConfig": {field: value}}});
        let set = set_of(&[kcc(), aqc("a", 0, json!({"config": config}))]);
        assert_says(
            &report(&set, "a").errors,
            &format!("EvictionConfig.{field}: "),
        );
        assert_eq!(rule(&set), None);
    }
}

#[test]
fn memory_rules_need_their_section_and_are_as_narrow_as_the_cpu_rule() {
    let resolve = |config: Value| {
        let policy = aqc("a", 0, json!({"config": {"evictionConfig": config}}));
        node(&set_of(&[kcc(), policy]), &[]).policy
    };
    let absent = resolve(json!({}));
    assert!(absent.numa_pressure.is_none() && absent.memory_pressure.is_none());

    let policy = resolve(json!({
        "dryRun": ["numa-memory-pressure-eviction-plugin"],
        "cpuSystemPressureEvictionConfig": {"evictionWorkloadScope": "declaredEvictable"},
        "memoryPressureEvictionConfig": {"systemFreeMemoryThresholdMinimum": "1Gi", "numaEvictionRankingMetrics": ["priority.pod"]},
    }));
    let (numa, memory) = (
        policy.numa_pressure.unwrap(),
        policy.memory_pressure.unwrap(),
    );
    assert_eq!(
        (numa.observe, numa.rule.cycles, numa.rule.victims.ranking),
        (true, 12, vec![VictimRank::Priority])
    );
    assert_eq!((memory.observe, memory.rule.min_free.0), (false, 1 << 30));
    assert_eq!(memory.rule.victims.scope, EvictionScope::DeclaredEvictable);
}

fn with_memory_section(section: Value) -> Value {
    let config = json!({"evictionConfig": {"memoryPressureEvictionConfig": section}});
    aqc("guard", 1, json!({"config": config}))
}

#[test]
fn emptying_the_memory_section_is_refused_and_the_rules_stay_on() {
    let mut set = set_of(&[kcc(), with_memory_section(json!({}))]);
    apply(&mut set, &[kcc(), with_memory_section(Value::Null)]);
    assert_says(
        &report(&set, "guard").errors,
        "memoryPressureEvictionConfig: is empty",
    );
    assert!(node(&set, &[]).policy.memory_pressure.is_some());
}

#[test]
fn an_empty_section_that_the_api_server_dropped_is_found_in_what_was_applied() {
    let applied = with_memory_section(Value::Null);
    let mut stored = aqc("guard", 1, json!({}));
    assert_says(
        &report(&set_of(&[kcc(), stored.clone()]), "guard").warnings,
        "missing or empty",
    );

    restore_empty_sections(Kind::AdminQoSConfiguration, &mut stored, &applied);
    assert_eq!(stored, applied);
}

#[test]
fn amplified_memory_with_no_rule_that_evicts_is_reported_with_nodes_and_without() {
    let mut amplifier = noc("pool", 0, json!(1));
    amplifier["spec"]["resourceOvercommitRatio"]["memory"] = json!(2);
    let guard = with_memory_section(json!({}));
    for (eviction, is_reported) in [
        (aqc("only cpu", 1, json!({})), true),
        (annotated(guard.clone(), OBSERVE_ANNOTATION, "true"), true),
        (guard, false),
    ] {
        let set = set_of(&[kcc(), amplifier.clone(), eviction]);
        let notes = node(&set, &[POOL]).notes;
        assert_eq!(
            notes
                .iter()
                .any(|it| it.reason == NoteReason::NoMemoryEviction),
            is_reported
        );
        let warnings = set
            .reports_without_nodes()
            .into_iter()
            .flat_map(|report| report.warnings);
        let count = warnings
            .filter(|warning| warning.contains("amplifies memory"))
            .count();
        assert_eq!(count, usize::from(is_reported));
    }
}
