//! Does for a node what its agent would do with no policy: it comes down to its restart floor, and
//! loses Plimsoll's taints.

use anyhow::Result;
use kube::Client;

use super::{NodeWriter, publish_event};
use plimsoll_core::{
    decide::{Clock, Governor, Input, Mode, Output, PodList, Snapshot, View},
    model::TaintKeys,
};

pub struct AgentlessNode {
    client: Client,
    governor: Governor,
    writer: NodeWriter,
}

impl AgentlessNode {
    pub fn new(client: &Client, keys: TaintKeys) -> Self {
        let (clock, state, history) = Default::default();
        let governor = Governor::new(Mode::Agentless, clock, state, history);
        Self {
            client: client.clone(),
            governor,
            writer: NodeWriter::new(client, keys),
        }
    }

    /// Call it once a cycle.
    pub async fn step(&mut self, snapshot: &Snapshot) -> Result<()> {
        let Snapshot {
            now,
            wall,
            node,
            pods,
            nominated,
            ..
        } = snapshot.clone();
        let (name, pods) = (
            node.name.clone(),
            pods.into_iter().map(|each| each.pod).collect(),
        );
        let view = View {
            node,
            pods: PodList::Watched(pods),
            nominated,
            ..View::default()
        };
        for input in [Input::View(view.into()), Input::Wake] {
            self.governor.handle(Clock { now, wall }, input);
        }
        let mut notes = Vec::new();
        while let Some(output) = self.governor.poll() {
            match output {
                Output::Update(Some(it)) => {
                    self.writer
                        .reconcile(&it.node, &it.intent, &it.claimed)
                        .await?
                }
                Output::Event(note, _) => notes.push(note),
                // Nothing can be read or written on the node itself.
                _ => {}
            }
        }
        for note in &notes {
            publish_event(&self.client, &name, note, None).await;
        }
        Ok(())
    }
}
