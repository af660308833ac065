//! What the control thread is told of the node, and what that allows it to do.

use std::sync::Arc;

use jiff::Timestamp;
use tracing::{error, warn};

use super::control::Control;
use crate::{
    act::Topic,
    decide::{Action, Note},
    model::{Node, Pod, Rejection},
    policy::{NodePolicy, PolicySet, Source, Target},
    store::State,
    units::{Bytes, Resources},
};

/// The node, its pods and its policy, as the API server or the files last had them.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct View {
    pub node: Node,
    pub pods: PodList,
    pub nominated: Resources,
    pub huge_pages: Bytes,
    /// The latest.
    pub rejection: Option<Rejection>,
    pub rules: Rules,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum PodList {
    /// The API server has not answered since the agent started. Only throttling goes on.
    #[default]
    Unknown,
    /// There is no cluster: each pod cgroup stands for a pod.
    FromCgroups,
    Watched(Vec<Arc<Pod>>),
}

impl PodList {
    pub fn watched(&self) -> &[Arc<Pod>] {
        match self {
            Self::Watched(pods) => pods,
            Self::Unknown | Self::FromCgroups => &[],
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Rules {
    pub policy: NodePolicy,
    /// What is wrong with policies, whose last good versions are in force meanwhile.
    pub errors: Vec<String>,
    pub warnings: Vec<String>,
    pub last_good: Vec<(Source, String)>,
}

impl Rules {
    pub fn resolve(set: &PolicySet, target: &Target) -> Self {
        let resolution = set.resolve(target, Timestamp::now());
        let mut rules = Self { policy: resolution.policy, ..Self::default() };
        rules.warnings.extend(resolution.notes.iter().map(ToString::to_string));
        for report in set.reports() {
            let (errors, warnings) = report.messages();
            rules.errors.extend(errors);
            rules.warnings.extend(warnings);
            rules.last_good.extend(report.last_good.map(|last_good| (report.source, last_good)));
        }
        rules
    }

    /// The controller says it on the object. An Event from every node would be a flood.
    fn log_news(&self, known: &Self) {
        for message in self.errors.iter().filter(|each| !known.errors.contains(each)) {
            error!("{message}");
        }
        for message in self.warnings.iter().filter(|each| !known.warnings.contains(each)) {
            warn!("{message}");
        }
    }
}

impl View {
    /// What else amplifies or throttles the node.
    fn rival(&self) -> Option<String> {
        let agent = self.pods.watched().iter().find(|pod| pod.is_rival());
        let webhook = self.node.is_echoed().then(|| "another project's webhook".into());
        agent.map(|pod| pod.full_name()).or(webhook)
    }
}

impl Control {
    pub(super) fn adopt(&mut self, view: Arc<View>) {
        let before = self.view.replace(view.clone()).unwrap_or_default();
        view.rules.log_news(&before.rules);
        self.take_charge(&view);
        if view.node.released() != before.node.released() {
            self.set_released(view.node.released());
        }
    }

    /// Works out whether the agent may act, and by what policy.
    pub(super) fn take_charge(&mut self, view: &View) {
        let (policy, rival) = (&view.rules.policy, view.rival());
        let acts = view.node.released() || (!self.options.dry_run && *policy != policy.observed());
        self.displaced = self.enforcer.is_contested(acts && rival.is_none());
        let rival = rival.or(self.displaced.then(|| "another Plimsoll agent".into()));
        let known_rival = std::mem::replace(&mut self.rival, rival);
        if let (None, Some(name)) = (known_rival, &self.rival) {
            let message = format!(
                "{name} also governs this node, so Plimsoll only observes; remove one of them"
            );
            self.recorder.note(Note::new(Action::Degraded, message), Topic::Node);
        }
        self.policy = if view.node.released() {
            NodePolicy::default()
        } else if self.options.dry_run || self.rival.is_some() {
            policy.observed()
        } else {
            policy.clone()
        };
    }

    fn set_released(&mut self, released: bool) {
        self.recorder.keep_files(!released);
        self.saved = State::default();
        let message = if released {
            "released: no policy applies, and all is undone"
        } else {
            "resumed: policies apply again"
        };
        self.recorder.note(Note::new(Action::Release, message.into()), Topic::Node);
        // Beside a rival, what the cgroups hold is the rival's.
        if released && self.rival.is_none() {
            self.enforcer.scrub();
        }
    }
}
