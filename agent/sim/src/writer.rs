//! The agent's requests to the API server, which take time and may fail.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use super::{cluster::Cluster, kernel::Kernel, timeline::Timeline};
use plimsoll_core::{
    decide::{DesiredSize, EvictionCause, EvictionOrder, EvictionOutcome, NodeUpdate},
    model::{Moment, Resources, Taint},
};

/// As `NodeWriter` waits after a rise.
const KUBELET_LAG: Duration = Duration::from_secs(2);

/// The requests that `NodeWriter` makes, one after another.
enum Request {
    Taints,
    /// With whether the load taint was there before.
    Status(bool),
}

/// What came of an order.
pub(crate) struct Eviction {
    pub cause: EvictionCause,
    /// Whether a pod really went.
    pub happened: bool,
    /// What the agent is told.
    pub outcome: EvictionOutcome,
}

#[derive(Default)]
pub(crate) struct Writer {
    pub latest: Option<Box<NodeUpdate>>,
    writing: Option<(Moment, Request, Box<NodeUpdate>)>,
    rose_at: Moment,
    /// The orders on their way, with when each arrives.
    pub evicting: Vec<(Moment, EvictionOrder)>,
}

/// When a request that is made now arrives.
pub(crate) fn arrival(time: &mut Timeline, cluster: &Cluster) -> Moment {
    time.later(if time.now < cluster.flaky_until {
        0.1..=9.0
    } else {
        0.005..=0.2
    })
}

fn fails(time: &mut Timeline, cluster: &Cluster) -> bool {
    time.now < cluster.away_until || (time.now < cluster.flaky_until && time.chance(0.4))
}

impl Writer {
    pub(crate) fn next_arrival(&self) -> Option<Moment> {
        self.writing
            .iter()
            .map(|it| it.0)
            .chain(self.evicting.iter().map(|it| it.0))
            .min()
    }

    /// Says whether the Node has changed.
    pub(crate) fn write(
        &mut self,
        time: &mut Timeline,
        cluster: &mut Cluster,
        kernel: &Kernel,
    ) -> bool {
        let arrived = self.writing.take_if(|it| it.0 <= time.now);
        let changed =
            arrived
                .filter(|_| !fails(time, cluster))
                .is_some_and(|(_, request, intended)| {
                    let before = cluster.node.clone();
                    self.arrive(time, cluster, kernel, request, intended);
                    cluster.node != before
                });
        if changed {
            let (taints, size) = (&cluster.node.taints, cluster.node.status.allocatable);
            time.log(format!(
                "the Node has {size}, batch {}, and {taints:?}",
                cluster.batch()
            ));
            cluster.changed(time.now);
        }
        if let Some(next) = self
            .latest
            .take_if(|_| self.writing.is_none())
            .filter(|it| differs(it))
        {
            self.writing = Some((
                arrival(time, cluster).max(self.rose_at + KUBELET_LAG),
                Request::Taints,
                next,
            ));
        }
        changed
    }

    fn arrive(
        &mut self,
        time: &mut Timeline,
        cluster: &mut Cluster,
        kernel: &Kernel,
        request: Request,
        it: Box<NodeUpdate>,
    ) {
        let (batch, node) = (cluster.batch(), &mut cluster.node);
        let Request::Status(closed) = request else {
            let closed = node.taints.contains(&Taint::Load);
            node.taints = &(&node.taints - &it.claimed) | &it.intent.taints;
            self.writing = Some((arrival(time, cluster), Request::Status(closed), it));
            return;
        };
        let before = node.published().allocatable;
        let needed = if it.intent.cuts(node) {
            kernel.totals.requests.min(before)
        } else {
            Resources::default()
        };
        let intent = it.intent.safe_for(node, closed, needed);
        cluster.write_status(&intent);
        if !cluster.node.status.allocatable.fits_within(before) || cluster.batch() != batch {
            self.rose_at = time.now;
        }
    }

    /// Carries out one order that has arrived.
    pub(crate) fn evict(
        &mut self,
        time: &mut Timeline,
        cluster: &mut Cluster,
        kernel: &mut Kernel,
    ) -> Option<Eviction> {
        let index = self
            .evicting
            .iter()
            .position(|(arrives, _)| *arrives <= time.now)?;
        let (_, order) = self.evicting.remove(index);
        let cause = order.cause;
        let unanswered = fails(time, cluster);
        if unanswered && (time.now < cluster.away_until || time.chance(0.5)) {
            let outcome = EvictionOutcome::Unknown(order.candidates.first()?.pod.uid.clone());
            return Some(Eviction {
                cause,
                happened: false,
                outcome,
            });
        }
        // A disruption budget protects some.
        let chosen = order.candidates.iter().find(|_| time.chance(0.85));
        let victim = chosen.and_then(|it| Some((it.grace, kernel.find(&it.pod.uid)?)));
        let evicted = victim.map(|(grace, victim)| {
            let grace = grace.unwrap_or(Duration::from_secs(30));
            victim.ends_at = Some(time.later(0.5..=grace.as_secs_f64() + 1.5));
            Arc::make_mut(&mut victim.pod).termination_deadline = Some(time.clock().wall + grace);
            time.log(format!(
                "{} is evicted for {}: {}",
                victim.pod.name,
                order.cause.name(),
                order.reason
            ));
        });
        kernel.recount();
        cluster.version += 1;
        let outcome = match chosen {
            Some(chosen) if unanswered => EvictionOutcome::Unknown(chosen.pod.uid.clone()),
            _ if evicted.is_some() => EvictionOutcome::Evicted,
            _ => EvictionOutcome::Rejected,
        };
        Some(Eviction {
            cause,
            happened: evicted.is_some(),
            outcome,
        })
    }
}

fn differs(
    NodeUpdate {
        node,
        intent,
        claimed,
    }: &NodeUpdate,
) -> bool {
    let taints: BTreeSet<_> = &node.taints & claimed;
    (taints, node.batch, node.has_static_cpu_manager())
        != (
            intent.taints.clone(),
            intent.batch,
            intent.static_cpu_manager,
        )
        || intent.size != DesiredSize::Keep
}
