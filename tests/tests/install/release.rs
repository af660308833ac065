//! `plimsoll release` on a node whose pods do not fit.

use anyhow::{Result, ensure};
use plimsoll_core::model::{Node, SharedTaints};
use xtask::lab::NODE;

use crate::{installed, pack, refusal};

#[test]
#[ignore = "needs the lab"]
fn a_release_can_be_called_off_and_only_force_goes_below_the_requests() -> Result<()> {
    let cluster = installed(&[])?;
    pack(&cluster, |pod| pod)?;
    let resume = || {
        cluster.plimsoll(&["resume", NODE])?;
        cluster.until_node("the policy's size", |node| {
            node.status.allocatable.cpu.0 == 4000 && node.taints.is_empty()
        })?;
        cluster.until("the quota", || Ok(cluster.quota()?.is_some()))
    };

    ensure!(refusal(&cluster, &["release", "-n", "default"])?.contains("-n plimsoll-system"));
    ensure!(refusal(&cluster, &["release", NODE, "absent"])?.contains("there is no node absent"));
    ensure!(
        !cluster.node()?.is_released(),
        "a refused release left its mark"
    );

    let named = refusal(&cluster, &["release", NODE])?;
    ensure!(
        named.contains(&format!("{NODE}: its pods request cpu 500m")),
        "{named}"
    );
    ensure!(cluster.quota()?.is_none() && cluster.node()?.status.allocatable.cpu.0 >= 2500);
    resume()?;

    let warning = cluster.plimsoll(&["release", NODE, "--force"])?;
    ensure!(warning.contains("kubelet will kill some"), "{warning}");
    let is_real = |node: &Node| node.status == node.real && !node.is_managed(SharedTaints::Counted);
    cluster.throughout(15, "the real size", || Ok(is_real(&cluster.node()?)))?;
    resume()?;

    cluster.plimsoll(&["release", "--force"])?;
    cluster.has_no_trace()
}
