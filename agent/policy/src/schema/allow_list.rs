//! `KatalystCustomConfig`: the label keys that an `AdminQoSConfiguration` may select by.

use crate::KindExt;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::{Policy, Reach};
use crate::{
    Settings, Target,
    findings::{Findings, Other},
    selector,
};
use plimsoll_core::policy::{Kind, Source};

/// Turns AdminQoSConfigurations on, and says which node labels they may select by.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Spec {
    /// The resource that this object governs. Plimsoll acts only on adminqosconfigurations.
    target_type: TargetType,
    /// The label keys that a selector may use at each priority.
    node_label_selector_allowed_key_list: Option<Vec<AllowedKeys>>,
    #[serde(flatten)]
    other: Other,
}

#[derive(Deserialize, JsonSchema)]
struct TargetType {
    group: String,
    version: String,
    resource: String,
    #[serde(flatten)]
    other: Other,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct AllowedKeys {
    #[serde(default)]
    priority: i32,
    key_list: Vec<String>,
    #[serde(flatten)]
    other: Other,
}

#[derive(Debug)]
pub(crate) struct AllowList {
    pub targets_eviction: bool,
    allowed: Vec<AllowedKeys>,
}

impl Policy for AllowList {
    const KIND: Kind = Kind::KatalystCustomConfig;

    fn read(body: &Value, _: &Settings, findings: &mut Findings) -> Option<Self> {
        let Spec {
            target_type: target,
            node_label_selector_allowed_key_list: allowed,
            other,
        } = findings.decode("spec", body)?;
        let allowed = allowed.unwrap_or_default();
        findings.ignore("spec", &other);
        findings.ignore("spec.targetType", &target.other);
        for (index, keys) in allowed.iter().enumerate() {
            findings.ignore(
                &format!("spec.nodeLabelSelectorAllowedKeyList[{index}]"),
                &keys.other,
            );
        }
        let ours = Kind::AdminQoSConfiguration.api_resource();
        // Published manifests also spell the resource `adminQoSconfigurations`.
        let targets_eviction = target.group == ours.group
            && target.version == ours.version
            && target.resource.eq_ignore_ascii_case(&ours.plural);
        if !targets_eviction {
            findings.not_acted_on.push("spec.targetType".into());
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

impl AllowList {
    /// What to add to this list, which is `own`, before `reach` is allowed.
    pub(crate) fn objection(&self, own: &Source, reach: &Reach) -> Option<String> {
        let Reach::Labels { selector, priority } = reach else {
            return None;
        };
        let mut keys = selector::keys(selector);
        for allowed in self
            .allowed
            .iter()
            .filter(|allowed| allowed.priority == *priority)
        {
            keys.retain(|key| !allowed.key_list.contains(key));
        }
        let keys = Vec::from_iter(keys).join(", ");
        (!keys.is_empty()).then(|| {
            format!(
                "spec.nodeLabelSelector: not allowed at priority {priority}; add {{priority: \
                 {priority}, keyList: [{keys}]}} to spec.nodeLabelSelectorAllowedKeyList of {own}"
            )
        })
    }

    pub(crate) fn missing(namespace: &str) -> String {
        let ours = Kind::AdminQoSConfiguration.api_resource();
        format!(
            "a cluster needs a KatalystCustomConfig for this object; add one in {namespace} with \
             spec.targetType {{group: {}, version: {}, resource: {}}}",
            ours.group, ours.version, ours.plural
        )
    }
}
