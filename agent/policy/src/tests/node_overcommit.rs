//! Tests of `NodeOvercommitConfig`.

use plimsoll_core::model::{PerResource, Ratio};
use serde_json::json;

use super::fixtures::{
    IN_POOL, POOL_LABEL, annotated, assert_any_contains, cpu_ratio, created_at_minute, name_of,
    overcommit_config, replace_objects, report_of, resolve_annotated_node, resolve_node, set_of,
    shares,
};
use crate::{OBSERVE_ANNOTATION, PolicySet, PolicySettings, Resolution, WarningReason};

#[test]
fn the_newest_object_wins_and_then_the_later_name() {
    let set = set_of(&[
        created_at_minute(1, overcommit_config("z", 1.1)),
        created_at_minute(2, overcommit_config("b", 2)),
        created_at_minute(2, overcommit_config("a", "3")),
    ]);

    let Resolution { policy, warnings } = resolve_node(&set, &[IN_POOL]);

    let winner = policy.amplification.unwrap();
    let expected_ratio = PerResource {
        cpu: Ratio(2.0),
        memory: Ratio::ONE,
    };
    assert_eq!(winner.rule.static_ratio, expected_ratio);

    let losers: Vec<&str> = warnings
        .iter()
        .map(|warning| name_of(&warning.source))
        .collect();
    assert_eq!(losers, ["a", "z"]);
    assert_eq!(
        warnings[0].reason,
        WarningReason::Superseded { by: winner.source }
    );

    let other_pool = resolve_node(&set, &[(POOL_LABEL, "other")]);
    assert_eq!(other_pool, Resolution::default());
}

#[test]
fn an_invalid_ratio_is_refused_and_its_field_is_named() {
    let invalid_ratios = json!([3.01, "4", 0.9, -2, "NaN", "inf", "200m", "", true, [2]]);

    for ratio in invalid_ratios.as_array().unwrap() {
        let set = set_of(&[overcommit_config("a", ratio.clone())]);

        let errors = report_of(&set, "a").errors;
        assert_any_contains(&errors, "spec.resourceOvercommitRatio.cpu: ");
        assert_eq!(cpu_ratio(&set), None, "{ratio}");
    }
}

#[test]
fn only_cpu_and_memory_can_be_amplified() {
    let mut config = overcommit_config("a", 2);
    config["spec"]["resourceOvercommitRatio"]["nvidia.com/gpu"] = json!(2);

    let errors = report_of(&set_of(&[config]), "a").errors;

    assert_any_contains(&errors, "nvidia.com/gpu: only cpu and memory");
}

#[test]
fn a_flag_can_lower_the_cap() {
    let mut set = PolicySet::new(PolicySettings {
        max_cpu_ratio: 1.5,
        ..PolicySettings::default()
    });

    replace_objects(&mut set, &[overcommit_config("a", 2)]);

    assert_any_contains(&report_of(&set, "a").errors, "from 1 to 1.5");
}

#[test]
fn the_dynamic_strategy_needs_a_threshold() {
    let mut config = overcommit_config("a", 2);
    config["spec"]["overcommitStrategyType"] = json!("dynamic");

    let errors = report_of(&set_of(&[config]), "a").errors;

    assert_any_contains(&errors, "spec.targetLoadThreshold");
}

#[test]
fn a_resource_without_a_threshold_stays_static_and_unknown_fields_are_reported() {
    let mut config = overcommit_config("a", 2);
    config["spec"]["overcommitStrategyType"] = json!("dynamic");
    config["spec"]["targetLoadThreshold"] = json!({"cpu": 80});
    config["spec"]["timeBounds"] = json!([]);
    let set = set_of(&[config]);

    let amplification = resolve_node(&set, &[IN_POOL]).policy.amplification.unwrap();

    assert_eq!(amplification.rule.target_load, shares(Some(0.8), None));
    assert_eq!(report_of(&set, "a").not_acted_on, ["spec.timeBounds"]);
}

#[test]
fn a_node_that_karpenter_manages_is_amplified_only_on_request() {
    let labels = [IN_POOL, ("karpenter.sh/nodepool", "default")];
    let plain = overcommit_config("a", 2);
    let insisting = annotated("plimsoll.dev/amplify-autoscaled", "true", plain.clone());

    let refused = resolve_node(&set_of(&[plain]), &labels);
    let allowed = resolve_node(&set_of(&[insisting]), &labels);

    assert_eq!(refused.policy.amplification, None);
    assert_eq!(refused.warnings[0].reason, WarningReason::Autoscaled);
    assert!(allowed.policy.amplification.is_some());
}

#[test]
fn cpu_is_amplified_under_the_static_cpu_manager_only_on_request() {
    let static_manager = [("plimsoll.dev/cpu-manager", "static")];
    let plain = overcommit_config("pool", 2);
    let insisting = annotated("plimsoll.dev/amplify-static-cpus", "true", plain.clone());
    let cases = [(plain, Ratio::ONE, 1), (insisting, Ratio(2.0), 0)];

    for (config, expected_ratio, expected_warnings) in cases {
        let resolution = resolve_annotated_node(&set_of(&[config]), &[IN_POOL], &static_manager);

        let amplification = resolution.policy.amplification.unwrap();
        assert_eq!(amplification.rule.static_ratio.cpu, expected_ratio);
        assert_eq!(resolution.warnings.len(), expected_warnings);
    }
}

#[test]
fn an_observing_policy_does_not_displace_an_enforced_one() {
    // Any value but "false" counts as "true".
    let trial = annotated(OBSERVE_ANNOTATION, "yes", overcommit_config("trial", 3));
    let trial = created_at_minute(2, trial);
    let enforced = created_at_minute(1, overcommit_config("live", 2));

    let both = set_of(&[trial.clone(), enforced]);
    let trial_alone = resolve_node(&set_of(&[trial]), &[IN_POOL]);

    assert_eq!(cpu_ratio(&both), Some(Ratio(2.0)));
    assert!(trial_alone.policy.amplification.unwrap().observe);
}
