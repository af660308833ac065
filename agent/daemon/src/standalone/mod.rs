//! Runs the agent with no cluster: the machine is the node, and files hold the policies.
//!
//! One task stands in for the API server. It reloads the files when they change, and applies the
//! Governor's updates to a Node that exists only in memory.

mod file_watch;
mod policy_loader;

use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use plimsoll_core::{
    decide::{ClusterView, NodeUpdate, PodList},
    model::{Bytes, Millicores, Node, NodeSize, Resources},
};
use procfs::{Current, Meminfo};
use tokio::{sync::watch, time::sleep};

use self::{file_watch::FileWatch, policy_loader::PolicyLoader};
use crate::{
    links::{AsyncEnds, ControlHandle},
    options::AgentOptions,
};

const POLL_INTERVAL: Duration = Duration::from_secs(1);

/// Loads the policies, and spawns the task. An invalid policy is an error only here, at the start.
pub(crate) fn start(options: &AgentOptions, links: AsyncEnds) -> Result<()> {
    // The watch comes first, so that it sees a change that is made during the first load.
    let files = FileWatch::new(options.files.clone());
    let mut loader = PolicyLoader::new(options.files.clone(), options.settings.clone());
    let rules = loader.load()?;
    ensure!(rules.errors.is_empty(), "{}", rules.errors.join("\n"));

    let view = ClusterView {
        node: this_machine()?,
        pods: PodList::FromCgroups,
        rules,
        ..ClusterView::default()
    };
    links.control.publish_view(view.clone());

    let node = StandaloneNode {
        files,
        loader,
        view,
    };
    tokio::spawn(node.run(links.control, links.node_updates));
    Ok(())
}

/// The task that keeps the control thread's view up to date.
struct StandaloneNode {
    files: FileWatch,
    loader: PolicyLoader,
    view: ClusterView,
}

impl StandaloneNode {
    async fn run(
        mut self,
        control: ControlHandle,
        mut node_updates: watch::Receiver<Option<Box<NodeUpdate>>>,
    ) {
        loop {
            sleep(POLL_INTERVAL).await;

            if self.files.take_change() {
                self.files.wait_until_stable().await;
                self.reload_policies();
            }
            if let Some(update) = &*node_updates.borrow_and_update() {
                update.intent.apply_to(&mut self.view.node);
            }

            control.publish_view(self.view.clone());
        }
    }

    /// After a failure the earlier rules stay in force, and the view reports the errors.
    fn reload_policies(&mut self) {
        match self.loader.load() {
            Ok(rules) => self.view.rules = rules,
            Err(error) => {
                let message = format!("{error:#}");
                self.view.rules.errors = message.lines().map(String::from).collect();
            }
        }
    }
}

/// Describes the machine as a Node of which everything is allocatable.
fn this_machine() -> Result<Node> {
    let cpus = aya::util::online_cpus().map_err(|(path, error)| anyhow!("{path}: {error}"))?;
    let meminfo = Meminfo::current().context("cannot read /proc/meminfo")?;

    let resources = Resources {
        cpu: Millicores(1000 * cpus.len() as u64),
        memory: Bytes(meminfo.mem_total),
    };
    let size = NodeSize {
        capacity: resources,
        allocatable: resources,
    };
    Ok(Node {
        name: "standalone".into(),
        real: size,
        status: size,
        ..Node::default()
    })
}
