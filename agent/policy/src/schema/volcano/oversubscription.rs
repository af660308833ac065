//! The section `overSubscriptionConfig` of Volcano's ConfigMap.
//!
//! Oversubscription is Volcano's word for offering a node's unused CPU and memory to best-effort
//! pods as batch resources. The section chooses which of the two are offered, but not how much.

use plimsoll_core::{
    model::{PerResource, Share},
    policy::Batch,
};
use serde::Deserialize;

use crate::{
    diagnostics::Diagnostics, json::UnknownFields,
    schema::colocation::batch::DEFAULT_BATCH_PERCENT, target::Target,
};

/// The Node annotation that overrides `overSubscriptionTypes`.
const TYPES_ANNOTATION: &str = "volcano.sh/oversubscription-types";
const DEFAULT_TYPES: &str = "cpu,memory";

#[derive(Debug, Default, Deserialize)]
pub(super) struct OversubscriptionSection {
    pub enable: Option<bool>,
    /// The resources to offer, separated by commas.
    #[serde(rename = "overSubscriptionTypes")]
    types: Option<String>,
    #[serde(flatten)]
    unknown: UnknownFields,
}

impl OversubscriptionSection {
    pub(super) fn validate(&self, path: &str, diagnostics: &mut Diagnostics) {
        diagnostics.record_unknown(path, &self.unknown);

        if let Some(types) = &self.types
            && let Err(problem) = parse_types(types)
        {
            diagnostics.error(&format!("{path}.overSubscriptionTypes"), problem);
        }
    }

    pub(super) fn inherit(&mut self, base: &Self) {
        self.enable = self.enable.or(base.enable);
        if self.types.is_none() {
            self.types = base.types.clone();
        }
    }
}

/// Returns the batch resources of a node on which oversubscription is on, unless it offers none.
///
/// The node's annotation overrides the section. An invalid one is recorded, and then ignored.
pub(super) fn batch_rule(
    section: Option<&OversubscriptionSection>,
    target: &Target,
    diagnostics: &mut Diagnostics,
) -> Option<Batch> {
    let annotated = target
        .annotation(TYPES_ANNOTATION)
        .and_then(|types| diagnostics.ok_or_record(TYPES_ANNOTATION, parse_types(types)));
    let configured_types = section.and_then(|section| section.types.as_deref());

    let is_offered = match annotated {
        Some(is_offered) => is_offered,
        None => parse_types(configured_types.unwrap_or(DEFAULT_TYPES)).ok()?,
    };
    if !is_offered.any() {
        return None;
    }

    let offered_share = Share::from_percent(DEFAULT_BATCH_PERCENT);
    let share = PerResource::from_fn(|resource| is_offered[resource].then_some(offered_share));
    Some(Batch { share })
}

/// Parses a list such as `cpu,memory` into whether it names each resource.
fn parse_types(types: &str) -> Result<PerResource<bool>, String> {
    let mut is_named = PerResource::<bool>::default();
    for name in types.split(',') {
        match name {
            "cpu" => is_named.cpu = true,
            "memory" => is_named.memory = true,
            "" => {}
            _ => {
                return Err(format!(
                    "{types:?} is unknown; write cpu, memory or cpu,memory"
                ));
            }
        }
    }
    Ok(is_named)
}
