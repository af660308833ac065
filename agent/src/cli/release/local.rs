//! Cleans one machine, with no API server.

use anyhow::{Context, Result, ensure};

use crate::{act::Enforcer, run::Host, store::Store};

/// Returns what it did, in words.
pub fn clean(host: &Host) -> Result<String> {
    let tree = host.find_tree()?;
    let root = tree.mounts.cpu.dir(&tree.best_effort);
    let mut enforcer = Enforcer::new(tree, None, true)?;
    enforcer.scrub();
    enforcer.finish();
    ensure!(!enforcer.in_force, "cannot clean {}; run this as root on the node", root.display());
    let folder = host.state_dir.display();
    Store(host.state_dir.clone()).wipe().with_context(|| format!("cannot empty {folder}"))?;
    Ok(format!("Nothing of Plimsoll's is left in {} or {folder}.", root.display()))
}
