//! A few seeds of the simulator, and proof that its checks can fail.

use super::{scenario::Scenario, *};

/// Returns the first seed that has this scenario, and in which the remedy matters.
fn first_seed(scenario: Scenario, remedy: Remedy) -> u64 {
    let is_suitable = |seed: &u64| {
        let setup = Setup::from_seed(*seed, None);
        setup.scenario == scenario && remedy.matters_in(setup.autoscaler, scenario)
    };
    (0..).find(is_suitable).unwrap()
}

#[test]
fn the_invariants_hold_through_a_burst_a_lost_zone_and_a_release() {
    let scenarios = [Scenario::Burst, Scenario::ZoneLoss, Scenario::Release];

    scenarios.into_par_iter().for_each(|scenario| {
        let seed = first_seed(scenario, Remedy::RealCapacity);
        if let Err(failure) = run_pair(&Setup::from_seed(seed, None)) {
            panic!("{}\n{}", failure.summary, failure.log);
        }
    });
}

#[test]
fn a_new_node_that_is_not_amplified_breaks_an_invariant() {
    let remedy = Remedy::AmplifiedNewNodes;

    let failure = hazard_in(first_seed(Scenario::Burst, remedy), remedy, None).unwrap();

    assert!(failure.cause.contains("template is larger than a new node"));
}
