//! Does for a node what its agent would do with no policy: it comes down to its restart floor, and
//! loses Plimsoll's taints.

use anyhow::Result;
use kube::Client;

use super::{NodeWriter, publish_event};
use crate::{
    decide::{Circumstances, Decider, Snapshot},
    names::TaintKeys,
    policy::NodePolicy,
};

pub struct StandIn {
    client: Client,
    decider: Decider,
    writer: NodeWriter,
}

impl StandIn {
    pub fn new(client: &Client) -> Self {
        Self::with_keys(client, TaintKeys::Usual)
    }

    pub(crate) fn with_keys(client: &Client, keys: TaintKeys) -> Self {
        Self {
            client: client.clone(),
            decider: Decider::default(),
            writer: NodeWriter::with_keys(client, keys),
        }
    }

    /// Call it once a cycle.
    pub async fn step(&mut self, snapshot: &Snapshot) -> Result<()> {
        let owns_all_taints = !snapshot.pods.iter().any(|each| each.pod.is_rival());
        let circumstances = Circumstances { owns_all_taints, ..Circumstances::default() };
        let decisions = self.decider.review_in(&circumstances, snapshot, &NodePolicy::default());
        let claimed = self.decider.taints.claimed();
        self.writer.apply_claimed(&snapshot.node, &decisions.node, claimed).await?;
        for note in &decisions.notes {
            publish_event(&self.client, &snapshot.node.name, note, None).await;
        }
        Ok(())
    }
}
