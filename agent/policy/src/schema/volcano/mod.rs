//! The ConfigMap `volcano-agent-configuration`, which sets colocation in Volcano's form.
//!
//! Its key `colocation-config` holds JSON. In that, `globalConfig` has the settings for all nodes,
//! and each entry of `nodesConfig` overrides some of them for the nodes that it selects. A node's
//! annotations can override a few settings in turn.

mod config;
mod lenient_json;
mod oversubscription;
mod watermarks;

use kube::core::Selector;
use plimsoll_core::{
    model::Share,
    policy::{Kind, PodProtection, protection::BurstSettings},
};
use serde::Deserialize;
use serde_json::Value;

use self::{
    config::{ThrottlingSection, VolcanoSettings},
    watermarks::EvictingSection,
};
use super::{Policy, colocation::ColocationRules};
use crate::{
    diagnostics::Diagnostics, json::UnknownFields, resolution::WarningReason,
    selector::LabelSelector, settings::PolicySettings, target::Target,
};

const CONFIG_PATH: &str = "data.colocation-config";
/// The label by which a node opts in to batch resources and to eviction.
const OPT_IN_LABEL: &str = "volcano.sh/oversubscription";

/// The ConfigMap's `data`.
#[derive(Deserialize)]
struct ConfigMapData {
    #[serde(rename = "colocation-config")]
    config_json: String,
    #[serde(flatten)]
    unknown: UnknownFields,
}

/// The top level of the JSON in `colocation-config`.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ColocationConfig {
    global_config: Option<VolcanoSettings>,
    #[serde(default)]
    nodes_config: Vec<Value>,
    #[serde(flatten)]
    unknown: UnknownFields,
}

/// A validated `volcano-agent-configuration`.
#[derive(Debug)]
pub(crate) struct VolcanoConfigMap {
    global: VolcanoSettings,
    node_entries: Vec<NodesConfigEntry>,
}

/// An entry of `nodesConfig`.
#[derive(Debug)]
struct NodesConfigEntry {
    /// The nodes that the entry is for. A missing or invalid selector matches none.
    selector: Option<Selector>,
    /// The entry's settings, already merged over the global ones.
    settings: VolcanoSettings,
}

impl Policy for VolcanoConfigMap {
    const KIND: Kind = Kind::ConfigMap;

    fn parse(body: &Value, _: &PolicySettings, diagnostics: &mut Diagnostics) -> Option<Self> {
        let data: ConfigMapData = diagnostics.deserialize("data", body)?;
        diagnostics.record_unknown("data", &data.unknown);

        let json = lenient_json::parse(&data.config_json);
        let json = json.map_err(|error| format!("bad JSON: {error}"));
        let json = diagnostics.ok_or_record(CONFIG_PATH, json)?;
        let config: ColocationConfig = diagnostics.deserialize(CONFIG_PATH, &json)?;
        diagnostics.record_unknown(CONFIG_PATH, &config.unknown);

        let global_path = format!("{CONFIG_PATH}.globalConfig");
        if config.global_config.is_none() {
            let problem = "missing, which Volcano itself would refuse; write {}";
            diagnostics.warn(&global_path, problem);
        }
        let mut global = config.global_config.unwrap_or_default();
        global.validate_and_inherit(&VolcanoSettings::default(), &global_path, diagnostics);

        let mut node_entries = Vec::new();
        for (index, value) in config.nodes_config.iter().enumerate() {
            let path = format!("{CONFIG_PATH}.nodesConfig[{index}]");
            if let Some(entry) = NodesConfigEntry::parse(value, &global, &path, diagnostics) {
                node_entries.push(entry);
            }
        }

        Some(Self {
            global,
            node_entries,
        })
    }

    fn matches(&self, _: &Target) -> bool {
        true
    }
}

impl NodesConfigEntry {
    fn parse(
        value: &Value,
        global: &VolcanoSettings,
        path: &str,
        diagnostics: &mut Diagnostics,
    ) -> Option<Self> {
        let mut settings: VolcanoSettings = diagnostics.deserialize(path, value)?;

        // The selector is parsed apart, since an invalid one is only a warning.
        let selector = parse_selector(settings.unknown.remove("selector"));
        if let Err(problem) = &selector {
            let selector_path = format!("{path}.selector");
            diagnostics.warn(&selector_path, format!("matches no node: {problem}"));
        }

        settings.validate_and_inherit(global, path, diagnostics);
        Some(Self {
            selector: selector.ok(),
            settings,
        })
    }
}

fn parse_selector(value: Option<Value>) -> Result<Selector, String> {
    let Some(value @ Value::Object(_)) = value else {
        return Err("write a selector, or {} for all".into());
    };

    let selector = LabelSelector::deserialize(value).map_err(|error| error.to_string())?;
    selector.compile()
}

impl VolcanoConfigMap {
    /// Returns the settings of the last entry that selects `target`, or else the global ones.
    fn settings_for(&self, target: &Target) -> &VolcanoSettings {
        let last_match = self
            .node_entries
            .iter()
            .rfind(|entry| target.is_selected_by(entry.selector.as_ref()));

        match last_match {
            Some(entry) => &entry.settings,
            None => &self.global,
        }
    }

    /// Returns what is done for single pods on `target`, which can only be CPU burst.
    ///
    /// Each pod must ask for its burst too, so the node need not opt in.
    pub(crate) fn protection_for(&self, target: &Target) -> PodProtection {
        let mut protection = PodProtection::default();
        if let Some(section) = &self.settings_for(target).burst
            && section.enable == Some(true)
        {
            protection.burst = Some(BurstSettings {
                max_share: Share(1.0),
                pods: None,
            });
        }
        protection
    }

    /// Returns the rules for `target`, and adds a warning for each invalid annotation of the node.
    pub(crate) fn rules_for(
        &self,
        target: &Target,
        warnings: &mut Vec<WarningReason>,
    ) -> ColocationRules {
        let settings = self.settings_for(target);

        // Volcano's agent writes out every section by itself, so only the label shows that a user
        // wants batch resources and eviction. With the label, both are on even if their sections
        // are left out. A standalone machine has no labels, and takes the sections as written.
        let has_opted_in = target.label(OPT_IN_LABEL) == Some("true");
        let written_sections_apply = has_opted_in || target.is_standalone();
        let offers_batch = match &settings.oversubscription {
            Some(section) => written_sections_apply && section.enable != Some(false),
            None => has_opted_in,
        };
        let default_evicting = EvictingSection::default();
        let evicting = match &settings.evicting {
            Some(section) if written_sections_apply => Some(section),
            None if has_opted_in && offers_batch => Some(&default_evicting),
            _ => None,
        };

        let throttling = settings.throttling.as_ref();
        let mut rules = ColocationRules {
            throttling: throttling.and_then(ThrottlingSection::to_rule),
            ..ColocationRules::default()
        };

        let mut overrides = Diagnostics::default();
        if offers_batch {
            let section = settings.oversubscription.as_ref();
            rules.batch = oversubscription::batch_rule(section, target, &mut overrides);
        }
        if let Some(section) = evicting {
            rules.watermarks = Some(section.to_rule(target, &mut overrides));
        }

        for why in overrides.errors {
            warnings.push(WarningReason::BadOverride { why });
        }
        rules
    }
}
