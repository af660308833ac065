//! Tests of the sequence's timing. The requests themselves are tested with the Node's writer.

use super::*;
use crate::{
    decide::size::{
        breakdown::SizeBreakdown,
        desired::{AmplifiedSize, DesiredSize},
    },
    model::{Bytes, Millicores, NodeSize, PerResource},
};

fn at(second: u64) -> Moment {
    Moment(Duration::from_secs(second))
}

fn size(cores: u64) -> NodeSize {
    let resources = Resources {
        cpu: Millicores(cores * 1000),
        memory: Bytes(1 << 30),
    };
    NodeSize {
        capacity: resources,
        allocatable: resources,
    }
}

fn four_core_node() -> Node {
    Node {
        real: size(4),
        status: size(4),
        ..Node::default()
    }
}

fn amplified_to(cores: u64) -> DesiredNode {
    let amplified = AmplifiedSize {
        size: size(cores),
        breakdown: SizeBreakdown::unamplified(size(4)),
    };
    DesiredNode {
        size: DesiredSize::Amplified(Box::new(amplified)),
        taints: [Taint::Load].into(),
        ..DesiredNode::default()
    }
}

/// A sequence, and a model of the Node that it writes to.
struct Fixture {
    sequence: NodeWriteSequence,
    node: Node,
}

impl Fixture {
    fn new() -> Self {
        Self {
            sequence: NodeWriteSequence::default(),
            node: four_core_node(),
        }
    }

    fn begin(&mut self, desired: &DesiredNode, now: Moment) -> NodeRequest {
        self.sequence
            .begin(&self.node, desired, &Taint::ALL.into(), now)
    }

    /// Runs a whole write, whose requests take no time.
    fn write(&mut self, desired: &DesiredNode, now: Moment) {
        let mut request = self.begin(desired, now);
        loop {
            request = match request {
                NodeRequest::Done | NodeRequest::Readmit => return,
                NodeRequest::ReadNode { .. } => self.sequence.on_node_read(&self.node),
                NodeRequest::SetTaints { desired, .. } => {
                    self.node.taints = desired;
                    self.sequence.on_taints_set(self.node.clone())
                }
                NodeRequest::CountPods => self.sequence.on_pods_counted(Resources::default()),
                NodeRequest::PatchStatus(patch) => {
                    patch.apply_to(&mut self.node);
                    self.sequence.on_status_patched(self.node.clone(), now)
                }
            };
        }
    }

    /// How long a write that lifts the taints would wait at this time.
    fn delay_at(&mut self, now: Moment) -> Duration {
        match self.begin(&DesiredNode::default(), now) {
            NodeRequest::ReadNode { delay } => delay,
            other => panic!("the write begins with {other:?}"),
        }
    }
}

#[test]
fn a_patched_model_needs_no_further_write() {
    let mut fixture = Fixture::new();

    fixture.write(&amplified_to(8), at(100));

    assert_eq!(fixture.node.status, size(8));
    assert_eq!(fixture.node.taints, [Taint::Load].into());
    assert_eq!(fixture.begin(&amplified_to(8), at(105)), NodeRequest::Done);
}

#[test]
fn the_write_after_a_rise_waits_for_kubelet_but_not_the_one_after_a_cut() {
    let mut fixture = Fixture::new();

    fixture.write(&amplified_to(8), at(100));
    assert_eq!(fixture.delay_at(at(100)), Duration::from_secs(2));
    assert_eq!(fixture.delay_at(at(101)), Duration::from_secs(1));
    assert_eq!(fixture.delay_at(at(102)), Duration::ZERO);

    fixture.write(&amplified_to(6), at(200));
    assert_eq!(fixture.node.status, size(6));
    assert_eq!(fixture.delay_at(at(200)), Duration::ZERO);
}

#[test]
fn the_write_after_a_change_of_batch_resources_waits_for_kubelet() {
    let mut fixture = Fixture::new();
    let with_batch = DesiredNode {
        batch: Some(PerResource::from_fn(|_| Some(1000))),
        ..DesiredNode::default()
    };

    fixture.write(&with_batch, at(100));

    assert_eq!(fixture.delay_at(at(100)), Duration::from_secs(2));
}

#[test]
fn readmission_backs_off_up_to_a_minute_and_starts_afresh_once_it_has_worked() {
    let mut fixture = Fixture::new();
    let desired = amplified_to(8);
    fixture.write(&desired, at(0));

    fixture.node.status = fixture.node.real;
    let tries: Vec<u64> = (100..300)
        .filter(|second| fixture.begin(&desired, at(*second)) == NodeRequest::Readmit)
        .collect();
    assert_eq!(tries, [100, 105, 115, 135, 175, 235, 295]);

    fixture.node.status = size(8);
    assert_eq!(fixture.begin(&desired, at(300)), NodeRequest::Done);

    fixture.node.status = fixture.node.real;
    assert_eq!(fixture.begin(&desired, at(301)), NodeRequest::Readmit);
    assert_eq!(fixture.sequence.on_conflict(), None);
}
