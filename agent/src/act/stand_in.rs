//! Does for a node what its agent would do with no policy: it comes down to its restart floor, and
//! loses Plimsoll's taints.

use anyhow::Result;
use kube::Client;

use super::{NodeWriter, publish_event};
use crate::{
    decide::{Decider, Snapshot},
    policy::NodePolicy,
};

pub struct StandIn {
    client: Client,
    decider: Decider,
    writer: NodeWriter,
}

impl StandIn {
    pub fn new(client: &Client) -> Self {
        Self {
            client: client.clone(),
            decider: Decider::default(),
            writer: NodeWriter::new(client),
        }
    }

    /// Call it once a cycle.
    pub async fn step(&mut self, snapshot: &Snapshot) -> Result<()> {
        let decisions = self.decider.review(snapshot, &NodePolicy::default());
        self.writer.apply(&snapshot.node, &decisions.node).await?;
        for note in &decisions.notes {
            publish_event(&self.client, &snapshot.node.name, note, None).await;
        }
        Ok(())
    }
}
