//! Which pods may burst. The kernel refuses a quota under the burst, so it yields to any lower limit.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem::{replace, take},
    sync::Arc,
    time::Duration,
};

use super::Notes;
use crate::{
    decide::{
        input::{BurstOutcome, ClusterView, PodList, Snapshot},
        reason::{Event, EventReason, EventSubject},
    },
    model::{Amount, BurstAllowance, BurstRequest, Moment, Pod, PodUid, Qos, Resource, Share},
    policy::{Sourced, protection::BurstSettings},
    text::pluralize,
};

/// With this share of the node in use by online pods, a burst would be at another's cost.
const PRESSED: f64 = 0.9;
/// How long the bursts stay away after CPU pressure.
const CALM: Duration = Duration::from_secs(60);
/// Longer than kubelet waits before it tries a limit again.
const YIELD: Duration = Duration::from_secs(300);

/// By the UID that names the pod's cgroup.
pub type Bursts = Arc<BTreeMap<PodUid, BurstAllowance>>;

#[derive(Default)]
pub(crate) struct Burster {
    pub granted: Bursts,
    /// How many pods ask and are allowed, whether or not they get it.
    pub asking: usize,
    /// Why the node gives none.
    pub withheld: Option<String>,
    pub in_force: usize,
    has_reading: bool,
    pressed: Option<(Moment, String)>,
    obstacle: Option<&'static str>,
    yielding: BTreeMap<PodUid, Moment>,
    /// The pods that have been told what is wrong with their annotations.
    told: BTreeSet<PodUid>,
    /// What the journal has last said of the node: whether it only observed, and why it gave none.
    said: Option<(bool, Option<String>)>,
}

impl Burster {
    /// Call it once a cycle.
    pub(crate) fn observe(&mut self, snapshot: &Snapshot, tainted: bool) {
        let used = snapshot.usage.online_cpu.map(Amount::as_f64);
        self.has_reading = used.is_some();
        self.pressed
            .take_if(|(at, _)| snapshot.now.since(*at) >= CALM);
        let is_high = |used: &f64| tainted || snapshot.share(Resource::Cpu, *used) >= PRESSED;
        if let Some(used) = used.filter(is_high) {
            let first = || {
                format!(
                    "CPU is short: online {}",
                    crate::decide::reason::NodeUse {
                        resource: Resource::Cpu,
                        used,
                        allocatable: snapshot.node.real.allocatable.cpu.as_f64()
                    }
                )
            };
            self.pressed = Some((
                snapshot.now,
                self.pressed.take().map_or_else(first, |it| it.1),
            ));
        }
    }

    /// Says whether the bursts must be planned again.
    pub(crate) fn applied(&mut self, outcome: BurstOutcome, now: Moment) -> bool {
        let is_news = !outcome.refused.is_empty() || outcome.obstacle != self.obstacle;
        self.yielding
            .extend(outcome.refused.into_iter().map(|pod| (pod, now + YIELD)));
        (self.in_force, self.obstacle) = (outcome.pods, outcome.obstacle);
        is_news
    }

    pub(crate) fn plan(
        &mut self,
        (view, pods): (&ClusterView, &[Arc<Pod>]),
        policy: Option<&Sourced<BurstSettings>>,
        now: Moment,
        notes: &mut Notes,
    ) {
        self.yielding.retain(|_, until| now < *until);
        let (mut granted, told) = (BTreeMap::new(), take(&mut self.told));
        self.asking = 0;
        for pod in pods
            .iter()
            .filter(|pod| pod.qos != Qos::BestEffort && !pod.reclaimed)
        {
            let Some(Sourced { rule, .. }) = policy else {
                break;
            };

            let is_selected = rule.pods.as_ref().is_some_and(|selection| {
                view.pods == PodList::FromCgroups || selection.selects(&pod.namespace, &pod.labels)
            });
            match pod
                .burst_request
                .or(is_selected.then_some(BurstRequest::On(BurstAllowance::FULL)))
            {
                Some(BurstRequest::On(wish)) => {
                    self.asking += 1;
                    let burst = BurstAllowance {
                        share: Share(wish.share.0.min(rule.max_share.0)),
                        ..wish
                    };
                    if !pod.cpu_limit_is_shrinking && !self.yielding.contains_key(&pod.cgroup_uid) {
                        granted.insert(pod.cgroup_uid.clone(), burst);
                    }
                }
                Some(BurstRequest::Invalid { annotation, hint }) => {
                    self.told.insert(pod.uid.clone());
                    let message = format!(
                        "{} gets no CPU burst; in {annotation}, write {hint}",
                        pod.full_name()
                    );
                    let note = (
                        Event::new(EventReason::Policy, message),
                        EventSubject::Pod(pod.clone()),
                    );
                    notes.extend((!told.contains(&pod.uid)).then_some(note));
                }
                Some(BurstRequest::Off) | None => {}
            }
        }

        let pressed = self.pressed.as_ref().map(|it| it.1.clone());
        let observes = policy.is_some_and(|it| it.observe);
        if pressed.is_some() || observes || !self.has_reading {
            granted.clear();
        }
        self.withheld = pressed
            .or(self.obstacle.map(Into::into))
            .filter(|_| self.asking > 0);
        self.granted = granted.into();
        if self.has_reading {
            notes.extend(
                self.news(observes)
                    .map(|note| (note.under(policy), EventSubject::Node)),
            );
        }
    }

    fn news(&mut self, observes: bool) -> Option<Event> {
        let state = (self.asking > 0).then(|| (observes, self.withheld.clone()));
        (replace(&mut self.said, state) != self.said).then_some(())?;
        let pods = pluralize(self.asking, "pod");
        let is_stuck = self.withheld.is_some() && self.pressed.is_none();
        let message = match (&self.withheld, self.asking) {
            (_, 0) => "no pod has a CPU burst any more".into(),
            (Some(why), _) => format!("CPU burst is withheld from {pods}, since {why}"),
            (None, _) => format!("CPU burst is given to the pods that ask, now {pods}"),
        };
        Some(Event::new(
            if is_stuck {
                EventReason::Degraded
            } else {
                EventReason::Throttle
            },
            message,
        ))
    }
}
