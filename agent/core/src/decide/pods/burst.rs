//! Decides which online (Guaranteed and Burstable) pods get a CPU burst.
//!
//! With a burst, a container that is held at its CPU limit may spend the quota that it left unused
//! earlier. The kernel refuses a quota under the burst, which would fail a resize, so a pod's burst
//! yields to any lower limit. A node that is short of CPU withholds all bursts.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt, mem,
    sync::Arc,
    time::Duration,
};

use crate::{
    decide::{
        input::{BurstOutcome, ClusterView, PodList, Snapshot},
        reason::{Event, EventReason, EventSubject, NodeUse},
    },
    model::{Amount, BurstAllowance, BurstRequest, Moment, Pod, PodUid, Qos, Resource, Share},
    policy::{Sourced, protection::BurstSettings},
    text::pluralize,
};

/// Once online pods use this share of the node, a burst would be at another pod's cost.
const SHORTAGE_SHARE: f64 = 0.9;
/// How long bursts stay withheld after a shortage of CPU.
const SHORTAGE_COOLDOWN: Duration = Duration::from_secs(60);
/// How long a pod goes without its burst after the kernel has refused a new limit for it. This is
/// longer than kubelet waits before it tries the limit again.
const YIELD_TIME: Duration = Duration::from_secs(300);

/// The pods' bursts, by the UID that names each pod's cgroup.
pub type Bursts = Arc<BTreeMap<PodUid, BurstAllowance>>;

/// Why a node gives no bursts to the pods that ask.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum WithholdReason {
    /// CPU is short. This is the online use with which the shortage began.
    CpuShortage(NodeUse),
    /// The node cannot set bursts, in the words of the code that tried.
    Obstacle(&'static str),
}

impl fmt::Display for WithholdReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::CpuShortage(usage) => write!(f, "CPU is short: online {usage}"),
            Self::Obstacle(obstacle) => f.write_str(obstacle),
        }
    }
}

/// A shortage of CPU that is going on, or whose cooldown is.
#[derive(Clone, Copy)]
struct CpuShortage {
    initial_use: NodeUse,
    last_seen_at: Moment,
}

/// The facts about a node with asking pods whose change is worth an Event.
#[derive(Clone, Copy, PartialEq)]
struct ReportedBursts {
    observe: bool,
    withheld: Option<WithholdReason>,
}

/// Plans the bursts of a node's pods, and learns from the attempts to set them.
#[derive(Default)]
pub(crate) struct BurstPlanner {
    granted: Bursts,
    asking_pods: usize,
    withheld: Option<WithholdReason>,

    /// The last cycle had a reading of online CPU use. Without one, no burst is given.
    has_reading: bool,
    shortage: Option<CpuShortage>,

    bursting_pods: usize,
    obstacle: Option<&'static str>,
    /// The pods whose burst yields to a refused limit, by their cgroup's UID, and until when.
    yielding_until: BTreeMap<PodUid, Moment>,

    /// The pods that have had an Event about an invalid annotation.
    warned_pods: BTreeSet<PodUid>,
    /// What the node's last Event said, or `None` while no pod asks.
    reported: Option<ReportedBursts>,
}

impl BurstPlanner {
    /// Returns the bursts of the latest plan.
    pub(crate) fn granted(&self) -> Bursts {
        Arc::clone(&self.granted)
    }

    /// Returns how many pods ask for a burst that the policy allows, whether or not they get it.
    pub(super) fn asking_pods(&self) -> usize {
        self.asking_pods
    }

    /// Returns how many pods have a burst in their cgroups.
    pub(super) fn bursting_pods(&self) -> usize {
        self.bursting_pods
    }

    pub(super) fn withheld(&self) -> Option<WithholdReason> {
        self.withheld
    }

    /// Checks whether the node is short of CPU. Call this once a cycle.
    pub(crate) fn observe_cycle(&mut self, snapshot: &Snapshot, has_cpu_taint: bool) {
        let now = snapshot.now;
        self.shortage
            .take_if(|shortage| now.since(shortage.last_seen_at) >= SHORTAGE_COOLDOWN);

        self.has_reading = snapshot.usage.online_cpu.is_some();
        let Some(online_cpu) = snapshot.usage.online_cpu else {
            return;
        };
        let usage = NodeUse {
            resource: Resource::Cpu,
            used: online_cpu.as_f64(),
            allocatable: snapshot.node.real.allocatable.cpu.as_f64(),
        };

        if has_cpu_taint || usage.share() >= SHORTAGE_SHARE {
            // The reason stays the same throughout a shortage, so that it gets only one Event.
            let initial_use = self.shortage.map_or(usage, |shortage| shortage.initial_use);
            self.shortage = Some(CpuShortage {
                initial_use,
                last_seen_at: now,
            });
        }
    }

    /// Takes the result of setting the bursts. Returns whether they must be planned again.
    pub(crate) fn record_outcome(&mut self, outcome: BurstOutcome, now: Moment) -> bool {
        let plan_is_stale = !outcome.refused.is_empty() || outcome.obstacle != self.obstacle;

        for cgroup_uid in outcome.refused {
            self.yielding_until.insert(cgroup_uid, now + YIELD_TIME);
        }
        self.bursting_pods = outcome.pods;
        self.obstacle = outcome.obstacle;
        plan_is_stale
    }

    /// Decides the bursts of `pods`, which [`Self::granted`] then has. Returns the Events to emit.
    pub(crate) fn plan(
        &mut self,
        view: &ClusterView,
        pods: &[Arc<Pod>],
        policy: Option<&Sourced<BurstSettings>>,
        now: Moment,
    ) -> Vec<(Event, EventSubject)> {
        self.yielding_until.retain(|_, until| now < *until);

        // The set is built afresh, so that pods that have gone or been corrected drop out of it.
        let already_warned = mem::take(&mut self.warned_pods);
        let mut granted = BTreeMap::new();
        let mut events = Vec::new();
        self.asking_pods = 0;

        for pod in pods {
            match policy.and_then(|policy| allowed_request(pod, &policy.rule, view)) {
                Some(BurstRequest::On(burst)) => {
                    self.asking_pods += 1;
                    if !self.must_yield(pod) {
                        granted.insert(pod.cgroup_uid.clone(), burst);
                    }
                }
                Some(BurstRequest::Invalid { annotation, hint }) => {
                    self.warned_pods.insert(pod.uid.clone());
                    if !already_warned.contains(&pod.uid) {
                        let event = invalid_annotation_event(pod, annotation, hint);
                        events.push((event, EventSubject::Pod(pod.clone())));
                    }
                }
                Some(BurstRequest::Off) | None => {}
            }
        }

        // An obstacle leaves the plan whole, since only another attempt can show that it has gone.
        let observe = policy.is_some_and(|policy| policy.observe);
        if self.shortage.is_some() || observe || !self.has_reading {
            granted.clear();
        }
        self.granted = Arc::new(granted);
        self.withheld = self.withhold_reason();

        if self.has_reading
            && let Some(event) = self.report_change(observe)
        {
            events.push((event.under(policy), EventSubject::Node));
        }
        events
    }

    /// Whether the pod's burst would be in the way of a lower CPU limit.
    fn must_yield(&self, pod: &Pod) -> bool {
        pod.cpu_limit_is_shrinking || self.yielding_until.contains_key(&pod.cgroup_uid)
    }

    fn withhold_reason(&self) -> Option<WithholdReason> {
        if self.asking_pods == 0 {
            return None;
        }
        match self.shortage {
            Some(shortage) => Some(WithholdReason::CpuShortage(shortage.initial_use)),
            None => self.obstacle.map(WithholdReason::Obstacle),
        }
    }

    /// Returns an Event if the node has begun or ceased to give bursts, or has a new reason not to.
    fn report_change(&mut self, observe: bool) -> Option<Event> {
        let state = (self.asking_pods > 0).then_some(ReportedBursts {
            observe,
            withheld: self.withheld,
        });
        if state == self.reported {
            return None;
        }
        self.reported = state;

        let pods = pluralize(self.asking_pods, "pod");
        let message = if self.asking_pods == 0 {
            "no pod has a CPU burst any more".into()
        } else if let Some(why) = self.withheld {
            format!("CPU burst is withheld from {pods}, since {why}")
        } else {
            format!("CPU burst is given to the pods that ask, now {pods}")
        };
        let reason = match self.withheld {
            Some(WithholdReason::Obstacle(_)) => EventReason::Degraded,
            Some(WithholdReason::CpuShortage(_)) | None => EventReason::Throttle,
        };
        Some(Event::new(reason, message))
    }
}

/// Returns the pod's request for a burst, cut to what the policy allows. A pod with no annotation
/// asks for a full burst if the policy selects it.
fn allowed_request(pod: &Pod, rule: &BurstSettings, view: &ClusterView) -> Option<BurstRequest> {
    if pod.qos == Qos::BestEffort || pod.reclaimed {
        return None;
    }

    // A pod that is known only by its cgroup has no namespace or labels to select by.
    let is_selected = rule.pods.as_ref().is_some_and(|selection| {
        view.pods == PodList::FromCgroups || selection.selects(&pod.namespace, &pod.labels)
    });
    let request = match pod.burst_request {
        Some(request) => request,
        None if is_selected => BurstRequest::On(BurstAllowance::FULL),
        None => return None,
    };

    Some(match request {
        BurstRequest::On(wanted) => BurstRequest::On(BurstAllowance {
            share: Share(wanted.share.0.min(rule.max_share.0)),
            ..wanted
        }),
        BurstRequest::Off | BurstRequest::Invalid { .. } => request,
    })
}

fn invalid_annotation_event(pod: &Pod, annotation: &str, hint: &str) -> Event {
    let message = format!(
        "{} gets no CPU burst; in {annotation}, write {hint}",
        pod.full_name()
    );
    Event::new(EventReason::Policy, message)
}
