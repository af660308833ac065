use super::*;

#[test]
fn the_newest_wins_and_then_the_later_name() {
    let set = set_of(&[
        noc("z", 1, json!(1.1)),
        noc("b", 2, json!(2)),
        noc("a", 2, json!("3")),
    ]);
    let Resolution { policy, notes } = node(&set, &[POOL]);
    let won = policy.amplification.unwrap();
    assert_eq!(
        won.rule.static_ratio,
        PerResource {
            cpu: Ratio(2.0),
            memory: Ratio::ONE
        }
    );
    assert_eq!(
        notes
            .iter()
            .map(|note| name(&note.source))
            .collect::<Vec<_>>(),
        ["a", "z"]
    );
    assert_eq!(notes[0].reason, NoteReason::Superseded { by: won.source });
    assert_eq!(node(&set, &[(POOL.0, "other")]), Resolution::default());
}

#[test]
fn a_bad_ratio_is_refused_by_field() {
    for cpu in json!([3.01, "4", 0.9, -2, "NaN", "inf", "200m", "", true, [2]])
        .as_array()
        .unwrap()
    {
        let set = set_of(&[noc("a", 0, cpu.clone())]);
        assert_says(
            &report(&set, "a").errors,
            "spec.resourceOvercommitRatio.cpu: ",
        );
        assert_eq!(cpu_ratio(&set), None, "{cpu}");
    }
    let mut gpu = noc("a", 0, json!(2));
    gpu["spec"]["resourceOvercommitRatio"]["nvidia.com/gpu"] = json!(2);
    assert_says(
        &report(&set_of(&[gpu]), "a").errors,
        "nvidia.com/gpu: only cpu and memory",
    );
}

#[test]
fn the_caps_are_settable() {
    let mut set = PolicySet::new(Settings {
        max_cpu_ratio: 1.5,
        ..Settings::default()
    });
    apply(&mut set, &[noc("a", 0, json!(2))]);
    assert_says(&report(&set, "a").errors, "from 1 to 1.5");
}

#[test]
fn dynamic_needs_a_threshold_and_a_resource_without_one_stays_static() {
    let mut policy = noc("a", 0, json!(2));
    policy["spec"]["overcommitStrategyType"] = json!("dynamic");
    assert_says(
        &report(&set_of(&[policy.clone()]), "a").errors,
        "spec.targetLoadThreshold",
    );
    policy["spec"]["targetLoadThreshold"] = json!({"cpu": 80});
    policy["spec"]["timeBounds"] = json!([]);
    let set = set_of(&[policy]);
    let rule = node(&set, &[POOL]).policy.amplification.unwrap().rule;
    assert_eq!(rule.target_load, shares(Some(0.8), None));
    assert_eq!(report(&set, "a").not_acted_on, ["spec.timeBounds"]);
}

#[test]
fn an_autoscaled_node_needs_the_override() {
    let labels = [POOL, ("karpenter.sh/nodepool", "default")];
    let refused = node(&set_of(&[noc("a", 0, json!(2))]), &labels);
    assert_eq!(refused.policy.amplification, None);
    assert_eq!(refused.notes[0].reason, NoteReason::Autoscaled);
    let policy = annotated(
        noc("a", 0, json!(2)),
        "plimsoll.dev/amplify-autoscaled",
        "true",
    );
    assert!(
        node(&set_of(&[policy]), &labels)
            .policy
            .amplification
            .is_some()
    );
}

#[test]
fn an_observing_policy_does_not_displace_a_live_one() {
    let trial = annotated(noc("trial", 2, json!(3)), OBSERVE_ANNOTATION, "yes");
    let alone = node(&set_of(std::slice::from_ref(&trial)), &[POOL]);
    assert!(alone.policy.amplification.unwrap().observe);
    assert_eq!(
        cpu_ratio(&set_of(&[trial, noc("live", 1, json!(2))])),
        Some(Ratio(2.0))
    );
}

#[test]
fn the_stop_line_flag_yields_to_a_matching_object() {
    let spec = json!({
        "nodeSelector": {"matchLabels": {POOL.0: POOL.1}},
        "targetLoadThreshold": {"memory": 70},
    });
    let unselective = json!({"targetLoadThreshold": {"cpu": 5}});
    let mut set = PolicySet::new(Settings {
        stop_line_cpu: Some(90.0),
        ..Settings::default()
    });
    let kind = Kind::NodeSchedulingConfig;
    apply(
        &mut set,
        &[
            object(kind, "pool", 0, spec),
            object(kind, "nowhere", 1, unselective),
        ],
    );
    let line = |labels| node(&set, labels).policy.stop_line.unwrap().rule.threshold;
    assert_eq!(line(&[POOL]), shares(None, Some(0.7)));
    assert_eq!(line(&[]), shares(Some(0.9), None));
    assert_says(&report(&set, "nowhere").warnings, "no node matches");
}

#[test]
fn cpu_is_amplified_under_the_static_cpu_manager_only_on_request() {
    let plain = noc("pool", 0, json!(2));
    let asking = annotated(plain.clone(), "plimsoll.dev/amplify-static-cpus", "true");
    for (object, ratio, notes) in [(plain, 1.0, 1), (asking, 2.0, 0)] {
        let manager = [("plimsoll.dev/cpu-manager", "static")];
        let found = annotated_node(&set_of(&[object]), &[POOL], &manager);
        assert_eq!(
            found.policy.amplification.unwrap().rule.static_ratio.cpu,
            Ratio(ratio)
        );
        assert_eq!(found.notes.len(), notes);
    }
}
