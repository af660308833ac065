//! Evicts through the Eviction API, which honours disruption budgets.

use kube::{
    Api, Client,
    api::{DeleteParams, EvictParams, Preconditions},
};
use prometheus::IntCounterVec;

use super::{Recorder, Topic};
use crate::{
    cluster,
    decide::{Action, EvictionOrder, Note},
    model::Pod,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Outcome {
    Evicted,
    /// A disruption budget protects the pod, or several budgets match it.
    Protected,
    /// The pod has gone, or another has its name.
    Gone,
    Refused,
    /// The API server is busy or away, so the pod may even have been evicted.
    Unknown,
}

impl Outcome {
    fn of(result: &kube::Result<()>) -> Self {
        let Err(error) = result else { return Self::Evicted };
        let about_budgets =
            error.to_string().to_lowercase().replace(' ', "").contains("disruptionbudget");
        match cluster::code(error) {
            Some(403 | 429 | 500) if about_budgets => Self::Protected,
            Some(404 | 409) => Self::Gone,
            Some(400..=428) => Self::Refused,
            _ => Self::Unknown,
        }
    }

    fn name(self) -> &'static str {
        match self {
            Self::Evicted => "evicted",
            Self::Protected => "protected",
            Self::Gone => "gone",
            Self::Refused => "refused",
            Self::Unknown => "unknown",
        }
    }
}

pub struct Evictor {
    pub client: Client,
    pub recorder: Recorder,
    /// By reason and outcome.
    pub counters: IntCounterVec,
}

impl Evictor {
    /// Evicts at most one pod, and says whether it did.
    pub async fn carry_out(&self, order: &EvictionOrder) -> bool {
        for (pod, used) in &order.candidates {
            let result = self.evict(pod, order).await;
            let outcome = Outcome::of(&result);
            self.counters.with_label_values(&[order.cause.name(), outcome.name()]).inc();
            let name = pod.full_name();
            let note = match result {
                Ok(()) => Note::new(
                    Action::Evict,
                    format!("evicted {name}, which used {used}: {}", order.figures),
                ),
                Err(error) => Note::new(
                    Action::EvictionFailed,
                    format!("cannot evict {name}: {}", cluster::reason(&error)),
                ),
            };
            self.recorder.note(note.by(&order.source, false), Topic::Pod(pod.clone()));
            match outcome {
                Outcome::Evicted => return true,
                Outcome::Protected | Outcome::Refused => {}
                // The load may have gone with it: the next cycle will tell.
                Outcome::Gone | Outcome::Unknown => return false,
            }
        }
        false
    }

    async fn evict(&self, pod: &Pod, order: &EvictionOrder) -> kube::Result<()> {
        let options = DeleteParams {
            grace_period_seconds: order
                .grace
                .map(|grace| grace.as_secs().try_into().unwrap_or(u32::MAX)),
            preconditions: Some(Preconditions {
                uid: Some(pod.uid.0.clone()),
                resource_version: None,
            }),
            ..DeleteParams::default()
        };
        let params = EvictParams { delete_options: Some(options), ..EvictParams::default() };
        let pods: Api<k8s_openapi::api::core::v1::Pod> =
            Api::namespaced(self.client.clone(), &pod.namespace);
        pods.evict(&pod.name, &params).await.map(drop)
    }
}
