//! The simulated control plane: the API server with its admission, and Plimsoll's controller.
//!
//! `scheduling` adds the scheduler and kubelet, which each see the Node a little late.

mod scheduling;

use std::collections::VecDeque;

use plimsoll_core::{
    decide::{ClusterView, PodList, ResolvedRules},
    model::{Amount, Bytes, Moment, Node, Resources, names},
    policy::{Kind, Source},
};
use plimsoll_policy::{Document, LAST_GOOD_ANNOTATION, PolicySet, PolicySettings, Target};

use self::scheduling::{NodeRevision, PendingBind};
use crate::{
    kernel::SimKernel,
    plan::{BrokenPolicies, NODE_LABELS, PolicyPlan},
    timeline::Timeline,
};

pub(crate) const NODE_NAME: &str = "node";
/// The chance that a request to a flaky API server fails.
const FLAKY_FAILURE_CHANCE: f64 = 0.4;

/// The cluster around the simulated node.
pub(crate) struct SimCluster {
    /// The Node object. Call [`Self::publish_node`] after any change.
    pub node: Node,
    /// The operator's policies. Call [`Self::apply_plan`] after any change of them, or of `broken`.
    pub plan: PolicyPlan,
    pub broken: BrokenPolicies,
    /// The policy objects, with the last good versions that the controller has annotated on them.
    policy_objects: Vec<Document>,
    controller: PolicySet,
    /// A count of the changes to anything that an agent watches.
    pub watch_version: u64,
    /// The API server does not answer until then.
    pub down_until: Moment,
    /// Requests are slow, fail, or go unanswered until then.
    pub flaky_until: Moment,
    pending_binds: Vec<PendingBind>,
    /// The latest revisions of the Node, oldest first.
    node_revisions: VecDeque<NodeRevision>,
    /// The latest revision that kubelet has acted on.
    kubelet_view: NodeRevision,
}

impl SimCluster {
    pub(crate) fn new(kernel: &SimKernel, plan: PolicyPlan, now: Moment) -> Self {
        let size = kernel.hardware.size();
        let node = Node {
            name: NODE_NAME.into(),
            labels: NODE_LABELS
                .map(|(key, value)| (key.into(), value.into()))
                .into(),
            real: size,
            status: size,
            ..Node::default()
        };

        let mut cluster = Self {
            node,
            plan,
            broken: BrokenPolicies::new(),
            policy_objects: Vec::new(),
            controller: PolicySet::new(PolicySettings::default()),
            watch_version: 0,
            down_until: Moment::default(),
            flaky_until: Moment::default(),
            pending_binds: Vec::new(),
            node_revisions: VecDeque::new(),
            kubelet_view: NodeRevision::default(),
        };
        cluster.apply_plan(now);
        cluster
    }

    pub(crate) fn is_down(&self, now: Moment) -> bool {
        now < self.down_until
    }

    /// Draws the moment at which a request that is sent now arrives.
    pub(crate) fn request_arrival(&self, time: &mut Timeline) -> Moment {
        let is_flaky = time.now < self.flaky_until;
        let latency_seconds = if is_flaky { 0.1..=9.0 } else { 0.005..=0.2 };
        time.random_moment_in(latency_seconds)
    }

    /// Draws whether a request that arrives now fails.
    pub(crate) fn request_fails(&self, time: &mut Timeline) -> bool {
        let is_flaky = time.now < self.flaky_until;
        self.is_down(time.now) || (is_flaky && time.chance(FLAKY_FAILURE_CHANCE))
    }

    /// Writes the plan into the policy objects and the Node's annotations.
    pub(crate) fn apply_plan(&mut self, now: Moment) {
        let manifests = self.plan.manifests(&self.broken).into_iter();
        self.policy_objects = manifests
            .map(|value| Document {
                origin: "the cluster".into(),
                value,
            })
            .collect();
        self.annotate_last_good_versions();

        self.annotate_node(names::PAUSED, self.plan.paused.then_some("true"));
        self.annotate_node(names::RELEASED, self.plan.released.then_some("true"));
        self.publish_node(now);
    }

    /// Does the controller's part, by which an agent that starts later survives a broken policy.
    fn annotate_last_good_versions(&mut self) {
        self.controller.load(&self.policy_objects);
        for report in self.controller.reports() {
            let Source::Object { kind, .. } = report.source else {
                continue;
            };
            for object in &mut self.policy_objects {
                if Kind::of(&object.value) == Some(kind) {
                    let annotations = &mut object.value["metadata"]["annotations"];
                    annotations[LAST_GOOD_ANNOTATION] = report.last_good.clone().into();
                }
            }
        }
    }

    fn annotate_node(&mut self, key: &str, value: Option<&str>) {
        match value {
            Some(value) => self.node.annotations.insert(key.into(), value.into()),
            None => self.node.annotations.remove(key),
        };
    }

    /// Gives the Node a new resource version, and lets its watchers know.
    pub(crate) fn publish_node(&mut self, now: Moment) {
        self.record_node_revision(now);
        self.watch_version += 1;
        self.node.resource_version = self.watch_version.to_string();
    }

    /// The rules that an agent which starts now would resolve from the policy objects.
    pub(crate) fn resolve_rules(&self, time: &Timeline) -> ResolvedRules {
        let mut policies = PolicySet::new(PolicySettings::default());
        policies.load(&self.policy_objects);
        policies.rules_for(&Target::of(&self.node), time.clock().wall)
    }

    /// What an agent's watches would show now.
    pub(crate) fn view(&self, kernel: &SimKernel, rules: ResolvedRules) -> ClusterView {
        let node = Node {
            huge_pages: Bytes::from_f64(kernel.hardware.huge_pages),
            ..self.node.clone()
        };
        let pods = kernel.pods.iter().map(|running| running.pod.clone());

        ClusterView {
            node,
            pods: PodList::Watched(pods.collect()),
            rules,
            ..ClusterView::default()
        }
    }

    /// The batch resources that the Node advertises.
    pub(crate) fn batch_allocatable(&self) -> Resources {
        let batch = self.node.batch.unwrap_or_default();
        Resources::from_fn(|resource| batch[resource].unwrap_or(0) as f64)
    }
}
