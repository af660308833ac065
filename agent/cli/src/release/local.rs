//! Cleans this machine's cgroups and state folder, for `release --local`. No API server is needed.

use anyhow::{Context, Result, ensure};
use plimsoll_daemon::HostPaths;
use plimsoll_node::{enforce::Enforcer, state::StateFolder};

/// Cleans the machine, and returns a sentence that says so. Fails if an agent is still running.
pub(super) fn clean(host: &HostPaths) -> Result<String> {
    let state_folder = StateFolder::new(host.state_dir.clone());
    let state_dir = host.state_dir.display();
    ensure!(
        !state_folder.is_in_use(),
        "an agent is using {state_dir}, and would write it all again; stop it first, or release \
         its node from the cluster"
    );

    let tree = host.find_tree()?;
    let best_effort_path = tree.mounts.cpu.dir(&tree.best_effort);
    let best_effort_dir = best_effort_path.display();

    // Whatever an earlier agent may have written is treated as this enforcer's own.
    let mut enforcer = Enforcer::new(tree, None)?;
    enforcer.assume_in_force();

    let wants_to_act = true;
    enforcer.reconcile_lock(wants_to_act);
    ensure!(
        enforcer.holds_lock(),
        "an agent governs {best_effort_dir}; stop it first"
    );

    enforcer.reset_all();
    enforcer.wait_for_systemd();
    ensure!(
        !enforcer.is_in_force(),
        "cannot clean {best_effort_dir}; run this as root on the node"
    );

    state_folder
        .wipe()
        .with_context(|| format!("cannot empty {state_dir}"))?;
    Ok(format!(
        "Nothing of Plimsoll's is left in {best_effort_dir} or {state_dir}."
    ))
}
