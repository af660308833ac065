//! Katalyst's kind `KatalystCustomConfig`, which this crate calls an allow list.
//!
//! The object sets no rule itself. It turns `AdminQoSConfiguration`s on, and lists the label keys
//! that they may select by at each priority.

use plimsoll_core::policy::{Kind, Source};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::{Policy, eviction::NodeSelection};
use crate::{
    api_resource::KindExt, diagnostics::Diagnostics, json::UnknownFields, selector,
    settings::PolicySettings, target::Target,
};

/// Turns AdminQoSConfigurations on, and says which node labels they may select by.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct KatalystCustomConfigSpec {
    /// The resource that this object governs. Plimsoll acts only on adminqosconfigurations.
    target_type: TargetType,
    /// The label keys that a selector may use at each priority.
    node_label_selector_allowed_key_list: Option<Vec<AllowedKeys>>,
    #[serde(flatten)]
    unknown: UnknownFields,
}

// The section `spec.targetType`.
#[derive(Deserialize, JsonSchema)]
struct TargetType {
    group: String,
    version: String,
    resource: String,
    #[serde(flatten)]
    unknown: UnknownFields,
}

// An item of `spec.nodeLabelSelectorAllowedKeyList`.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct AllowedKeys {
    #[serde(default)]
    priority: i32,
    key_list: Vec<String>,
    #[serde(flatten)]
    unknown: UnknownFields,
}

/// A validated `KatalystCustomConfig`.
#[derive(Debug)]
pub(crate) struct KatalystCustomConfig {
    /// Whether the object is for `AdminQoSConfiguration`s. One for any other kind has no effect.
    pub targets_eviction: bool,
    allowed: Vec<AllowedKeys>,
}

impl Policy for KatalystCustomConfig {
    const KIND: Kind = Kind::KatalystCustomConfig;

    fn parse(body: &Value, _: &PolicySettings, diagnostics: &mut Diagnostics) -> Option<Self> {
        let spec: KatalystCustomConfigSpec = diagnostics.deserialize("spec", body)?;
        diagnostics.record_unknown("spec", &spec.unknown);
        diagnostics.record_unknown("spec.targetType", &spec.target_type.unknown);

        let allowed = spec
            .node_label_selector_allowed_key_list
            .unwrap_or_default();
        for (index, item) in allowed.iter().enumerate() {
            let path = format!("spec.nodeLabelSelectorAllowedKeyList[{index}]");
            diagnostics.record_unknown(&path, &item.unknown);
        }

        let targets_eviction = spec.target_type.is_eviction_policy();
        if !targets_eviction {
            diagnostics.not_acted_on.push("spec.targetType".into());
        }

        Some(Self {
            targets_eviction,
            allowed,
        })
    }

    fn matches(&self, _: &Target) -> bool {
        self.targets_eviction
    }
}

impl TargetType {
    fn is_eviction_policy(&self) -> bool {
        let eviction = Kind::AdminQoSConfiguration.api_resource();

        // Published manifests also write the resource as `adminQoSconfigurations`.
        self.group == eviction.group
            && self.version == eviction.version
            && self.resource.eq_ignore_ascii_case(&eviction.plural)
    }
}

impl KatalystCustomConfig {
    /// Checks that an `AdminQoSConfiguration` selects its nodes only by allowed labels.
    ///
    /// The error tells the user what to add to this allow list, which it names as `list_source`.
    pub(crate) fn check(&self, nodes: &NodeSelection, list_source: &Source) -> Result<(), String> {
        let NodeSelection::ByLabel { selector, priority } = nodes else {
            return Ok(());
        };

        let forbidden_keys: Vec<String> = selector::keys(selector)
            .into_iter()
            .filter(|key| !self.allows(key, *priority))
            .collect();
        if forbidden_keys.is_empty() {
            return Ok(());
        }

        let keys = forbidden_keys.join(", ");
        Err(format!(
            "spec.nodeLabelSelector: not allowed at priority {priority}; add {{priority: \
             {priority}, keyList: [{keys}]}} to spec.nodeLabelSelectorAllowedKeyList of \
             {list_source}"
        ))
    }

    fn allows(&self, key: &String, priority: i32) -> bool {
        self.allowed
            .iter()
            .any(|item| item.priority == priority && item.key_list.contains(key))
    }
}

/// Returns the message for an `AdminQoSConfiguration` that has no allow list in `namespace`.
pub(crate) fn missing_allow_list_message(namespace: &str) -> String {
    let eviction = Kind::AdminQoSConfiguration.api_resource();
    format!(
        "a cluster needs a KatalystCustomConfig for this object; add one in {namespace} with \
         spec.targetType {{group: {}, version: {}, resource: {}}}",
        eviction.group, eviction.version, eviction.plural
    )
}
