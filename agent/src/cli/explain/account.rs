//! Why a node has its figures.

use serde::Serialize;

use crate::{
    decide::{Snapshot, Workings, budget},
    policy::{Governed, NodePolicy, Resolution},
    store::Entry,
    units::{Millicores, PerResource, Ratio, Resource, Resources},
};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Account {
    pub node: String,
    pub ratio: PerResource<Ratio>,
    pub allocatable: Resources,
    pub best_effort_quota_millis: Option<Millicores>,
    /// The requests of the pods bound to the node.
    pub requests: Resources,
    pub workings: Workings,
    pub policy: NodePolicy,
    /// The online use behind the quota.
    pub online_cpu_millis: Option<Millicores>,
    pub pods: usize,
    pub max_pods: Option<u64>,
    pub remarks: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub decisions: Option<Vec<Entry>>,
}

impl Account {
    /// What the node settles at if the snapshot's use, which is without exclusive pods, stays.
    pub fn settled(snapshot: &Snapshot, resolution: Resolution) -> Self {
        let (node, policy) = (&snapshot.node, resolution.policy);
        let workings = match &policy.amplification {
            Some(each) => Workings::settled(snapshot, snapshot.usage.online(), &each.rule),
            None => Workings::none(node.real),
        };
        let requests = snapshot.requests();
        let floor = (requests + snapshot.nominated).min(node.published().allocatable);
        // Not knowing must not add load, so exclusive cores count as busy.
        let exclusive = snapshot.exclusive().cpu;
        let online = snapshot.usage.online_cpu.map(|online| online + exclusive);
        let quota = policy.throttling.as_ref().zip(online);
        Self {
            node: node.name.clone(),
            ratio: workings.ratio,
            allocatable: workings.size().allocatable.max(floor),
            best_effort_quota_millis: quota
                .and_then(|(each, online)| budget(node.real.allocatable.cpu, online, &each.rule)),
            requests,
            workings,
            policy,
            online_cpu_millis: online,
            pods: snapshot.pods.len(),
            max_pods: node.max_pods,
            remarks: resolution.notes.iter().map(ToString::to_string).collect(),
            decisions: None,
        }
    }

    pub fn lines(&self) -> Vec<String> {
        let mut lines = vec![
            format!("Node {}", self.node),
            String::new(),
            heading("Amplification", &self.policy.amplification),
        ];
        for each in Resource::ALL {
            lines.extend(self.resource(each).into_iter().map(|line| format!("  {line}")));
        }
        lines.extend(self.pod_limit().map(|line| format!("  {line}")));
        lines.extend([String::new(), heading("Best-effort quota", &self.policy.throttling)]);
        lines.extend(self.quota().map(|line| format!("  {line}")));
        lines.extend([
            String::new(),
            heading("Batch resources", &self.policy.batch),
            heading("Stop line", &self.policy.stop_line),
            heading("CPU pressure", &self.policy.cpu_pressure),
            heading("Memory pressure", &self.policy.memory_pressure),
            heading("NUMA memory pressure", &self.policy.numa_pressure),
            heading("Watermarks", &self.policy.watermarks),
        ]);
        let decisions = self
            .decisions
            .iter()
            .flatten()
            .map(|entry| format!("{:.0}  {}", entry.time, entry.note));
        for (title, items) in [("Also", self.remarks.clone()), ("Decisions", decisions.collect())] {
            if !items.is_empty() {
                lines.extend([String::new(), title.into()]);
                lines.extend(items.iter().map(|item| format!("  {item}")));
            }
        }
        if self.decisions.as_ref().is_some_and(Vec::is_empty) {
            lines.extend([String::new(), "No decisions in that time.".into()]);
        }
        lines
    }

    fn resource(&self, each: Resource) -> Vec<String> {
        let Workings { real, exclusive, static_ratio, realtime, predicted, ratio } = &self.workings;
        let goal = self.workings.size().allocatable;
        let [real, exclusive, shown_goal, published, requests] =
            [real.allocatable, *exclusive, goal, self.allocatable, self.requests]
                .map(|all| each.show(all.get(each)));
        let mut lines =
            vec![format!("{each}: allocatable {published}, real {real}, requested {requests}")];
        if let Some(policy) = &self.policy.amplification {
            let (ratio, cap) = (ratio[each], static_ratio[each]);
            lines.extend(realtime[each].map(|formula| {
                format!("  real-time ratio = (Q + (A0 × T − U) / L) / A0 = {formula}")
            }));
            lines.extend(
                predicted[each].map(|prediction| format!("  predicted ratio = {prediction}")),
            );
            lines.push(format!(
                "  (A0 − O) × R + O = ({real} − {exclusive}) × {ratio} + {exclusive} = {shown_goal}"
            ));
            // The figures have been through JSON, and may be off in their last digit.
            let predicted_binds = self.workings.predicted_ratio(each).is_some_and(|predicted| {
                predicted.0 <= ratio.0 + 1e-9
                    && Some(predicted) < self.workings.realtime_ratio(each)
            });
            lines.push(match (policy.rule.target_load[each], realtime[each]) {
                (Some(_), None) => "  held down by the lack of a reading of use".into(),
                _ if ratio == cap => format!("  held down by the static ratio of {cap}"),
                _ if predicted_binds => "  held down by the predicted peak".into(),
                (_, Some(formula)) if formula.ratio() > ratio.0 + 1e-9 => {
                    "  held down while it rises smoothly".into()
                }
                _ => format!("  held down by the load, under a static ratio of {cap}"),
            });
        }
        let (published, goal) = (self.allocatable.get(each), goal.get(each));
        if published > goal && self.requests.get(each) > goal {
            lines.push(
                "  held up by the restart floor: it is never below the pods' requests".into(),
            );
        } else if published != goal
            && self.policy.amplification.as_ref().is_none_or(|policy| !policy.observe)
        {
            lines.push(
                "  not there yet: small moves are left out, rises wait, and freed room is held"
                    .into(),
            );
        }
        lines
    }

    /// Pods like the present ones may use up the pod limit before the amplified room.
    fn pod_limit(&self) -> Option<String> {
        let (pods, most) = (self.pods, self.max_pods?);
        let fill = |each| self.requests.get(each) / self.allocatable.get(each).max(1.0);
        let fullest = fill(Resource::Cpu).max(fill(Resource::Memory));
        let first = pods as u64 >= most || (pods > 0 && fullest * (most as f64) < pods as f64);
        let verdict = "; with pods like these the pod limit comes first, so raise kubelet's maxPods to use the room";
        Some(format!("pods: {pods} of at most {most}{}", if first { verdict } else { "" }))
    }

    fn quota(&self) -> Option<String> {
        let rule = &self.policy.throttling.as_ref()?.rule;
        let real = self.workings.real.allocatable.cpu;
        let quota =
            self.best_effort_quota_millis.map_or("no quota".into(), |quota| quota.to_string());
        Some(match (self.online_cpu_millis, rule.threshold) {
            (None, Some(_)) => "unknown, for lack of a reading of use".into(),
            (online, _) => format!(
                "{quota}: {}",
                crate::decide::budget_reason(real, online.unwrap_or_default(), rule)
            ),
        })
    }
}

fn heading<T>(title: &str, governed: &Option<Governed<T>>) -> String {
    match governed {
        None => format!("{title}: no policy"),
        Some(Governed { source, observe: false, .. }) => format!("{title}: {source}"),
        Some(Governed { source, observe: true, .. }) => format!("{title}: {source}, observed only"),
    }
}
