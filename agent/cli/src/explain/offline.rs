//! An account from files.

use std::sync::Arc;

use anyhow::{Context, Result, bail};
use jiff::Timestamp;
use k8s_openapi::api::core::v1 as api;

use super::{Options, account::Account};
use crate::input;
use plimsoll_core::{
    decide::{PodUsage, Snapshot},
    model::{Node, Pod},
};
use plimsoll_policy::{Document, files};

pub(super) fn account(options: &Options) -> Result<Account> {
    let documents = files::read(&options.files)?;
    let set = input::valid_policies(&documents, &options.settings)?;

    let of_kind = |kind| Document::of_kind(&documents, kind);
    let [document] = of_kind("Node").collect::<Vec<_>>()[..] else {
        let count = of_kind("Node").count();
        bail!("the files hold {count} Nodes; give one, as from `kubectl get node NAME -o yaml`");
    };
    let node = Node::from_api(&document.parse::<api::Node>()?).with_context(|| {
        format!("{}: the Node needs a name, and cpu and memory in status.allocatable or status.capacity", document.origin)
    })?;
    let mut pods = Vec::new();
    for document in of_kind("Pod") {
        let pod: api::Pod = document.parse()?;
        let bound = pod.spec.as_ref().and_then(|spec| spec.node_name.as_ref());
        let is_here = bound.is_none_or(|name| *name == node.name);
        if let Some(pod) = Pod::from_api(&pod).filter(|_| is_here) {
            // The result is the settled one, so no pod is young.
            let pod = Arc::new(Pod {
                started: Some(Timestamp::MIN),
                ..pod
            });
            pods.push(PodUsage::unread(pod));
        }
    }

    let (wall, usage) = (Timestamp::now(), options.usage.unwrap_or_default());
    let static_cpu_manager = node.has_static_cpu_manager();
    let snapshot = Snapshot {
        wall,
        static_cpu_manager,
        node,
        pods,
        usage,
        ..Snapshot::default()
    };
    let mut account = Account::settled(&snapshot, &set);
    account.remarks.extend(
        set.reports()
            .iter()
            .flat_map(|report| report.warning_lines()),
    );
    Ok(account)
}
