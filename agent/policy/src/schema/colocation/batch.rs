//! The section `spec.batch` of a `ColocationPolicy`.
//!
//! Batch resources are the extended resources `kubernetes.io/batch-cpu` and `batch-memory`. A node
//! advertises a share of its unused CPU and memory under those names, for best-effort pods.

use std::time::Duration;

use plimsoll_core::{
    model::PerResource,
    policy::{
        Batch,
        protection::{PodSelection, StarvationSettings},
    },
};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::schema::pods::PodsSection;
use crate::{conversion::is_system_namespace, diagnostics::Diagnostics};

/// The share of unused CPU and memory on offer by default, and always under Volcano's ConfigMap.
pub(crate) const DEFAULT_BATCH_PERCENT: f64 = 60.0;
const DEFAULT_STARVATION_PERCENT: f64 = 10.0;
const DEFAULT_STARVATION_AFTER: Duration = Duration::from_mins(10);

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct BatchResourcesSection {
    /// The share of unused CPU to publish. Default 60; 0 publishes none.
    #[schemars(range(min = 0, max = 100))]
    cpu_percent: Option<f64>,
    /// The share of unused memory to publish. Default 60; 0 publishes none.
    #[schemars(range(min = 0, max = 100))]
    memory_percent: Option<f64>,
    /// Turns the requests and limits of these pods into batch resources when they are created.
    convert: Option<PodsSection>,
    /// Reports a batch pod that gets too little CPU. Off if left out.
    starvation: Option<StarvationSection>,
}

// The section `spec.batch.starvation`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct StarvationSection {
    /// A pod starves while it waits for a CPU and gets less than this share of its batch request. Default 10.
    #[schemars(range(min = 1, max = 100))]
    below_percent: Option<f64>,
    /// How long before it is reported, at least 1m. Default 10m.
    after: Option<String>,
    /// Also evicts it, if it has an owner. Default false.
    evict: Option<bool>,
}

impl BatchResourcesSection {
    /// Returns the share of each resource that is on offer, unless neither is.
    pub(super) fn parse(&self, diagnostics: &mut Diagnostics) -> Option<Batch> {
        let percents = PerResource {
            cpu: self.cpu_percent.unwrap_or(DEFAULT_BATCH_PERCENT),
            memory: self.memory_percent.unwrap_or(DEFAULT_BATCH_PERCENT),
        };

        let share = PerResource::from_fn(|resource| {
            let path = format!("spec.batch.{resource}Percent");
            let share = diagnostics.check_percent(&path, percents[resource], 0.0..=100.0);
            let is_offered = percents[resource] > 0.0;
            is_offered.then_some(share)
        });

        if share.cpu.is_none() && share.memory.is_none() {
            return None;
        }
        Some(Batch { share })
    }

    /// Returns the pods whose requests become batch resources, if the section asks for that.
    pub(super) fn parse_conversion(&self, diagnostics: &mut Diagnostics) -> Option<PodSelection> {
        let section = self.convert.as_ref()?;
        let pods = section.parse("spec.batch.convert", diagnostics)?;

        let path = "spec.batch.convert.namespaces";
        if pods.namespaces.is_empty() {
            let problem = "missing; name the namespaces whose pods become best-effort";
            diagnostics.error(path, problem);
        }
        for name in &pods.namespaces {
            if is_system_namespace(name) {
                diagnostics.error(path, format!("{name} is a system namespace; take it out"));
            }
        }
        Some(pods)
    }

    /// Returns when a batch pod counts as starving, if the section asks for that to be reported.
    pub(super) fn parse_starvation(
        &self,
        diagnostics: &mut Diagnostics,
    ) -> Option<StarvationSettings> {
        let section = self.starvation.as_ref()?;

        let below = diagnostics.check_percent(
            "spec.batch.starvation.belowPercent",
            section.below_percent.unwrap_or(DEFAULT_STARVATION_PERCENT),
            1.0..=100.0,
        );
        let after = diagnostics.parse_waiting_period(
            "spec.batch.starvation.after",
            section.after.as_deref(),
            DEFAULT_STARVATION_AFTER,
        )?;

        Some(StarvationSettings {
            below,
            after,
            evict: section.evict.unwrap_or(false),
        })
    }
}
