//! The script of the worlds in which binds race changes of the Node's size.
//!
//! The ratio of a full node is raised, and lowered again while the new capacity is still filling.

use plimsoll_core::model::{Moment, PerResource};

use crate::{environment::Environment, plan::AmplificationPlan};

/// Switches the ratio between 1 and 2. Returns when to switch again.
pub(super) fn flip_ratio(env: &mut Environment) -> Moment {
    if !env.cluster.plan.amplifies() {
        set_ratio(2.0, env);
        return env.time.random_moment_in(12.0..=22.0);
    }

    set_ratio(1.0, env);
    // The pods leave after the cut, so that the node is back at its real size in time.
    for running in &mut env.kernel.pods {
        if running.pod.daemon_set.is_none() {
            running.exits_at = Some(env.time.random_moment_in(15.0..=20.0));
        }
    }
    env.kernel.update_totals();
    env.time.random_moment_in(110.0..=120.0)
}

fn set_ratio(ratio: f64, env: &mut Environment) {
    env.cluster.plan.amplification = Some(AmplificationPlan {
        ratio: PerResource::from_fn(|_| ratio),
        dynamic: false,
    });
    env.cluster.apply_plan(env.time.now);
    env.time.log(format!("the ratio becomes {ratio}"));
}
