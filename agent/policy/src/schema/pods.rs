//! The choice of pods by namespace and label.
//!
//! A `ColocationPolicy`'s `spec.batch.convert` and `spec.burst.pods` have this form, and so has an
//! `OvercommitPolicy`'s `spec.reserved`.

use plimsoll_core::policy::protection::PodSelection;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{
    diagnostics::Diagnostics,
    labels,
    selector::{self, LabelSelector},
};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct PodsSection {
    /// The names of the namespaces.
    #[schemars(length(max = 1000))]
    namespaces: Option<Vec<String>>,
    /// The pods in them. Default all.
    pod_selector: Option<LabelSelector>,
}

impl PodsSection {
    /// Parses the section, which is at `path`.
    pub(super) fn parse(&self, path: &str, diagnostics: &mut Diagnostics) -> Option<PodSelection> {
        let namespaces = self.namespaces.as_deref().unwrap_or_default();
        for name in namespaces {
            if !labels::is_dns_label(name) {
                let problem = format!("invalid namespace {name:?}; list each by its name");
                diagnostics.error(&format!("{path}.namespaces"), problem);
            }
        }

        let selector = self.pod_selector.clone().unwrap_or_default().compile();
        let selector = diagnostics.ok_or_record(&format!("{path}.podSelector"), selector)?;

        Some(PodSelection {
            namespaces: namespaces.iter().cloned().collect(),
            labels: selector::to_requirements(selector),
        })
    }
}
