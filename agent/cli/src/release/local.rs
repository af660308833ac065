//! Cleans one machine, with no API server.

use anyhow::{Context, Result, ensure};

use plimsoll_daemon::HostPaths;
use plimsoll_node::{enforce::Enforcer, state::StateFolder};

/// Returns what it did, in words.
pub(super) fn clean(host: &HostPaths) -> Result<String> {
    let (store, folder) = (
        StateFolder::new(host.state_dir.clone()),
        host.state_dir.display(),
    );
    ensure!(
        !store.is_in_use(),
        "an agent is using {folder}, and would write it all again; stop it first, or release its node from the cluster"
    );
    let tree = host.find_tree()?;
    let root = tree.mounts.cpu.dir(&tree.best_effort);
    let mut enforcer = Enforcer::new(tree, None)?;
    let wants_to_act = true;
    enforcer.assume_in_force();
    enforcer.reconcile_lock(wants_to_act);
    ensure!(
        enforcer.holds_lock(),
        "an agent governs {}; stop it first",
        root.display()
    );
    enforcer.reset_all();
    enforcer.wait_for_systemd();
    ensure!(
        !enforcer.is_in_force(),
        "cannot clean {}; run this as root on the node",
        root.display()
    );
    store
        .wipe()
        .with_context(|| format!("cannot empty {folder}"))?;
    Ok(format!(
        "Nothing of Plimsoll's is left in {} or {folder}.",
        root.display()
    ))
}
