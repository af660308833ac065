//! The three ways in which an `AdminQoSConfiguration` selects its nodes.

use std::{collections::BTreeSet, time::Duration};

use jiff::Timestamp;
use kube::core::Selector;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{diagnostics::Diagnostics, json::UnknownFields, selector};

const EPHEMERAL_PATH: &str = "spec.ephemeralSelector";
const DURATION_PATH: &str = "spec.ephemeralSelector.lastDuration";

// The section `spec.ephemeralSelector`.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct EphemeralSelectorSection {
    node_names: Option<Vec<String>>,
    /// For how long after its creation the object applies, such as 2h.
    last_duration: Option<String>,
    #[serde(flatten)]
    unknown: UnknownFields,
}

/// The nodes that an `AdminQoSConfiguration` is for. An earlier variant takes precedence.
#[derive(Clone, Debug)]
pub(crate) enum NodeSelection {
    /// The named nodes, for a limited time from the object's creation.
    ByName {
        names: BTreeSet<String>,
        lifetime: Duration,
    },
    /// The nodes that match a label selector.
    ByLabel { selector: Selector, priority: i32 },
    /// Every node. Such an object is the cluster's default.
    All,
}

impl NodeSelection {
    /// Parses `spec.nodeLabelSelector` and `spec.ephemeralSelector`, of which at most one is set.
    pub(super) fn parse(
        label_selector: Option<String>,
        priority: i32,
        ephemeral: EphemeralSelectorSection,
        diagnostics: &mut Diagnostics,
    ) -> Option<Self> {
        diagnostics.record_unknown(EPHEMERAL_PATH, &ephemeral.unknown);

        // A blank selector and an empty list count as left out.
        let label_selector = label_selector.filter(|text| !text.trim().is_empty());
        let names = ephemeral.node_names.filter(|names| !names.is_empty());

        match (label_selector, names, ephemeral.last_duration) {
            (None, None, None) => Some(Self::All),
            (Some(text), None, None) => {
                let selector = selector::parse(&text);
                let selector = diagnostics.ok_or_record("spec.nodeLabelSelector", selector)?;
                Some(Self::ByLabel { selector, priority })
            }
            (None, Some(names), Some(duration)) => Some(Self::ByName {
                names: names.into_iter().collect(),
                lifetime: diagnostics.parse_duration(DURATION_PATH, &duration)?,
            }),
            (Some(_), Some(_), _) => {
                let problem = "excludes nodeLabelSelector; remove one of them";
                diagnostics.error(EPHEMERAL_PATH, problem);
                None
            }
            (None, Some(_), None) => {
                diagnostics.error(DURATION_PATH, "nodeNames needs it; add one such as 2h");
                None
            }
            (_, None, Some(_)) => {
                diagnostics.error(DURATION_PATH, "needs nodeNames; add them, or remove it");
                None
            }
        }
    }

    /// Whether this can select, for good, some of the nodes that `pool` selects.
    pub(crate) fn may_cover(&self, pool: &Selector) -> bool {
        match self {
            // A selection by name expires.
            Self::ByName { .. } => false,
            Self::ByLabel { selector, .. } => selector::overlap(selector, pool),
            Self::All => true,
        }
    }

    /// Whether the selection of an object that was created at `created` has ended by `time`.
    pub(crate) fn has_expired(&self, created: Timestamp, time: Timestamp) -> bool {
        let Self::ByName { lifetime, .. } = self else {
            return false;
        };

        // The sum overflows for an object that has no creation time, which then never expires.
        let expiry = created.checked_add(*lifetime);
        expiry.is_ok_and(|expiry| expiry <= time)
    }
}
