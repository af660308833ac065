use super::*;

const OPT_IN: (&str, &str) = ("volcano.sh/oversubscription", "true");

fn config_map(config: impl ToString) -> Value {
    let data = json!({"colocation-config": config.to_string()});
    in_namespace(
        object(Kind::ConfigMap, VOLCANO_CONFIG_MAP, 0, data),
        "kube-system",
    )
}

fn throttling_at(threshold: u8) -> Value {
    let section = json!({"enable": true, "cpuThrottlingThreshold": threshold});
    config_map(json!({"globalConfig": {"cpuThrottlingConfig": section}}))
}

#[test]
fn only_the_last_matching_entry_is_merged_over_the_global_sections() {
    let set = set_of(&[config_map(json!({
        "globalConfig": {"cpuThrottlingConfig": {"enable": true, "cpuThrottlingThreshold": 70}},
        "nodesConfig": [
            {"selector": {}, "cpuThrottlingConfig": {"cpuThrottlingThreshold": 50}},
            {
                "selector": {"matchLabels": {"a": "b"}},
                "cpuThrottlingConfig": {"cpuRecoverLimitPercent": 20, "cpuJitterLimitPercent": 0},
            },
            {"cpuThrottlingConfig": {"enable": false}},
        ],
    }))]);
    let rule = |labels| node(&set, labels).policy.throttling.unwrap().rule;
    assert_eq!(rule(&[]).threshold, Some(Share(0.5)));
    let Throttling {
        threshold,
        jitter,
        recovery,
        ..
    } = rule(&[("a", "b")]);
    assert_eq!(
        (threshold, jitter, recovery),
        (Some(Share(0.7)), Share(0.01), Share(0.2))
    );
    assert_says(
        &report(&set, VOLCANO_CONFIG_MAP).warnings,
        "[2].selector: matches no node",
    );
}

#[test]
fn comments_and_key_case_do_not_matter() {
    let set = set_of(&[config_map(
        r##"{"GLOBALCONFIG": {"cpuQosConfig": {"enable": true}, "note": "\"# kept\\"}, # "gone
            "nodesconfig": [{"Selector": {"MatchLabels": {"Key": "x"}},
                             "CPUThrottlingConfig": {"Enable": true}}]} # end"##,
    )]);
    assert!(node(&set, &[("Key", "x")]).policy.throttling.is_some());
    assert!(node(&set, &[("key", "x")]).policy.throttling.is_none());
    assert_says(
        &report(&set, VOLCANO_CONFIG_MAP).not_acted_on,
        "globalConfig.cpuQosConfig",
    );
}

#[test]
fn batch_resources_and_eviction_need_the_label_whatever_is_written() {
    let set = set_of(&[config_map(json!({"globalConfig": {}}))]);
    assert_eq!(node(&set, &[]), Resolution::default());
    let policy = node(&set, &[OPT_IN]).policy;
    assert_eq!(policy.throttling, None);
    assert_eq!(
        policy.batch.unwrap().rule.share,
        shares(Some(0.6), Some(0.6))
    );
    assert_eq!(policy.watermarks.unwrap().rule.high.memory, Share(0.6));

    let set = set_of(&[config_map(json!({"globalConfig": {
        "overSubscriptionConfig": {"enable": true, "overSubscriptionTypes": "cpu"},
        "evictingConfig": {"evictingMemoryHighWatermark": 70},
    }}))]);
    assert_eq!(node(&set, &[]), Resolution::default());
    let policy = node(&set, &[OPT_IN]).policy;
    assert_eq!(policy.batch.unwrap().rule.share, shares(Some(0.6), None));
    assert_eq!(policy.watermarks.unwrap().rule.high.memory, Share(0.7));
}

#[test]
fn usable_node_annotations_override() {
    let set = set_of(&[config_map(json!({"globalConfig": {}}))]);
    let annotations = [
        ("volcano.sh/oversubscription-types", "memory"),
        ("volcano.sh/evicting-cpu-high-watermark", "90"),
        ("volcano.sh/evicting-memory-high-watermark", "10"),
    ];
    let Resolution { policy, notes } = annotated_node(&set, &[OPT_IN], &annotations);
    assert_eq!(policy.batch.unwrap().rule.share, shares(None, Some(0.6)));
    let high = policy.watermarks.unwrap().rule.high;
    assert_eq!(
        high,
        PerResource {
            cpu: Share(0.9),
            memory: Share(0.6)
        }
    );
    assert!(matches!(
        notes[..],
        [Note {
            reason: NoteReason::BadOverride { .. },
            ..
        }]
    ));
    assert_eq!(
        annotated_node(&set, &[], &annotations),
        Resolution::default()
    );
}

#[test]
fn a_bad_edit_is_named_and_changes_nothing() {
    let mut set = set_of(&[throttling_at(50)]);
    let before = node(&set, &[]);
    let types = json!({"overSubscriptionConfig": {"overSubscriptionTypes": "cpu, memory"}});
    let crossed = json!({
        "globalConfig": {"evictingConfig": {"evictingCPULowWatermark": 60}},
        "nodesConfig": [{"selector": {}, "evictingConfig": {"evictingCPUHighWatermark": 50}}],
    });
    for (bad, error) in [
        (
            throttling_at(101),
            "cpuThrottlingConfig.cpuThrottlingThreshold",
        ),
        (config_map("{\n,"), "line 2"),
        (
            config_map(json!({"globalConfig": types})),
            "overSubscriptionTypes",
        ),
        (
            config_map(crossed),
            "nodesConfig[0].evictingConfig.evictingCPULowWatermark",
        ),
    ] {
        apply(&mut set, &[bad]);
        assert_says(&report(&set, VOLCANO_CONFIG_MAP).errors, error);
        assert_eq!(node(&set, &[]), before);
    }
}

#[test]
fn kube_system_wins_and_a_colocation_policy_wins_as_a_whole() {
    let elsewhere = |namespace| in_namespace(throttling_at(20), namespace);
    let mut objects = vec![
        elsewhere("volcano-system"),
        throttling_at(50),
        elsewhere("team"),
    ];
    let throttling = node(&set_of(&objects), &[]).policy.throttling.unwrap();
    assert_eq!(throttling.rule.threshold, Some(Share(0.5)));
    assert_eq!(node(&set_of(&objects[2..]), &[]).policy.throttling, None);

    objects.push(object(Kind::ColocationPolicy, "ours", 0, json!({})));
    let policy = node(&set_of(&objects), &[OPT_IN]).policy;
    assert_eq!(winner(&policy.throttling), Some("ours"));
    assert_eq!((policy.batch, policy.watermarks), (None, None));
}
