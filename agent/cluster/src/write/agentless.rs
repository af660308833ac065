//! Stands in for the agent of a node that has none.
//!
//! The controller uses this for a node whose agent is dead, and so does `plimsoll release`. A real
//! Governor runs with no policy and no readings. So the node's allocatable comes down to its
//! *restart floor*, the size at which kubelet can restart and keep every pod, and the node loses
//! Plimsoll's taints.

use std::sync::Arc;

use anyhow::Result;
use kube::Client;
use plimsoll_core::{
    decide::{
        Action, AgentMode, BurstOutcome, Bursts, CgroupLookup, Clock, ClusterView, Driver, Event,
        EventSubject, EvictionOrder, Governor, History, LockOutcome, NoSensors, NodeUpdate,
        PodList, QueueFull, RootSettings, SavedState, Sensors, Snapshot,
    },
    model::{Moment, TaintKeys},
};

use super::{NodeWriter, publish_event};

/// The Governor and the writer of one Node that has no agent.
pub struct AgentlessNode {
    client: Client,
    governor: Governor,
    writer: NodeWriter,
}

impl AgentlessNode {
    pub fn new(client: &Client, keys: TaintKeys) -> Self {
        let governor = Governor::new(
            AgentMode::Agentless,
            Clock::default(),
            SavedState::default(),
            History::default(),
        );
        Self {
            client: client.clone(),
            governor,
            writer: NodeWriter::new(client, keys),
        }
    }

    /// Reviews the node, writes the Node and publishes the Events. Call it once a cycle.
    pub async fn step(&mut self, snapshot: &Snapshot) -> Result<()> {
        let pods = snapshot.pods.iter().map(|usage| usage.pod.clone());
        self.governor.set_view(Arc::new(ClusterView {
            node: snapshot.node.clone(),
            pods: PodList::Watched(pods.collect()),
            nominated: snapshot.nominated,
            ..ClusterView::default()
        }));

        let mut driver = RemoteDriver {
            clock: Clock {
                now: snapshot.now,
                wall: snapshot.wall,
            },
            sensors: NoSensors,
            update: None,
            events: Vec::new(),
        };
        self.governor.run_turn(&mut driver);

        if let Some(update) = &driver.update {
            self.writer
                .reconcile(&update.node, &update.intent, &update.claimed)
                .await?;
        }
        for event in &driver.events {
            publish_event(&self.client, &snapshot.node.name, event, None).await;
        }
        Ok(())
    }
}

/// A driver that cannot reach the node itself. It collects what one turn has for the API server.
struct RemoteDriver {
    clock: Clock,
    sensors: NoSensors,
    update: Option<Box<NodeUpdate>>,
    events: Vec<Event>,
}

impl Driver for RemoteDriver {
    fn clock(&self) -> Clock {
        self.clock
    }

    fn sensors(&mut self) -> &mut dyn Sensors {
        &mut self.sensors
    }

    fn find_cgroups(&mut self) -> CgroupLookup {
        CgroupLookup::Unchanged
    }

    fn reconcile_lock(&mut self, _wants_lock: bool) -> Option<LockOutcome> {
        None
    }

    fn throttle(&mut self, _settings: RootSettings) -> Option<Moment> {
        None
    }

    fn is_in_force(&self) -> bool {
        false
    }

    fn set_bursts(&mut self, _bursts: Bursts) -> Option<BurstOutcome> {
        None
    }

    // A Governor with no policy orders no eviction.
    fn request_reservation(&mut self, _order: EvictionOrder) -> Result<(), QueueFull> {
        Err(QueueFull)
    }

    fn request_eviction(&mut self, _order: EvictionOrder) -> Result<(), QueueFull> {
        Err(QueueFull)
    }

    // There is no state folder.
    fn save_state(&mut self, _state: SavedState) -> Result<(), QueueFull> {
        Ok(())
    }

    fn emit(&mut self, event: Event, _subject: EventSubject) {
        self.events.push(event);
    }

    fn perform(&mut self, action: Action) {
        match action {
            Action::UpdateNode(update) => self.update = Some(update),
            Action::CancelNodeUpdate => self.update = None,

            // The rest need the node's kernel or its disk.
            Action::SetWakeUpBand(_)
            | Action::ClassifyPods { .. }
            | Action::ReclaimCache(_)
            | Action::LiftThrottling { .. }
            | Action::ResetCgroups
            | Action::LockMemory
            | Action::SaveHistory(_)
            | Action::WipeStateFolder
            | Action::ResumeSaving => {}
        }
    }
}
