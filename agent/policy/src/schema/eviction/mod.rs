//! Katalyst's kind `AdminQoSConfiguration`, which evicts pods from nodes under pressure.
//!
//! Plimsoll acts on three of Katalyst's eviction plugins: CPU pressure, memory pressure on one NUMA
//! node, and memory pressure on the whole node. The kind's other sections are accepted, and
//! reported as not acted on.

mod cpu;
mod memory;
mod nodes;
mod rules;
mod victims;

use plimsoll_core::policy::Kind;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use self::{
    cpu::CpuEvictionSection,
    memory::{MEMORY_SECTION_PATH, MemoryEvictionSection},
    nodes::EphemeralSelectorSection,
    victims::effective_scope,
};
pub(crate) use self::{
    nodes::NodeSelection,
    rules::{EvictionRules, PluginRule},
};
use super::Policy;
use crate::{
    diagnostics::Diagnostics, json::UnknownFields, settings::PolicySettings, target::Target,
};

// Katalyst's names for the three rules, by which `dryRun` lists them.
const CPU_PLUGIN: &str = "system-cpu-pressure-eviction-plugin";
const NUMA_PLUGIN: &str = "numa-memory-pressure-eviction-plugin";
const MEMORY_PLUGIN: &str = "system-memory-pressure-eviction-plugin";

/// Evicts pods from nodes under pressure. With neither selector it is the default for all nodes.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct AdminQoSConfigurationSpec {
    /// A selector such as pool=general. The KatalystCustomConfig must allow its keys.
    node_label_selector: Option<String>,
    /// Of the selectors that match a node, the highest priority wins. Default 0.
    priority: Option<i32>,
    /// Names nodes for a limited time, ahead of any label selector.
    ephemeral_selector: Option<EphemeralSelectorSection>,
    /// While true, edits are not adopted and the version before stays in force.
    paused: Option<bool>,
    config: ConfigSection,
    #[serde(flatten)]
    unknown: UnknownFields,
}

// The section `spec.config`.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct ConfigSection {
    eviction_config: Option<EvictionConfigSection>,
    #[serde(flatten)]
    unknown: UnknownFields,
}

// The section `spec.config.evictionConfig`.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct EvictionConfigSection {
    /// Rules that only report: a plugin's name, * for all, or -name to except one.
    dry_run: Option<Vec<String>>,
    cpu_system_pressure_eviction_config: Option<CpuEvictionSection>,
    memory_pressure_eviction_config: Option<MemoryEvictionSection>,
    #[serde(flatten)]
    unknown: UnknownFields,
}

/// A validated `AdminQoSConfiguration`.
#[derive(Debug)]
pub(crate) struct AdminQoSConfiguration {
    pub nodes: NodeSelection,
    pub rules: EvictionRules,
    paused: bool,
}

impl Policy for AdminQoSConfiguration {
    const KIND: Kind = Kind::AdminQoSConfiguration;

    fn parse(body: &Value, _: &PolicySettings, diagnostics: &mut Diagnostics) -> Option<Self> {
        let spec: AdminQoSConfigurationSpec = diagnostics.deserialize("spec", body)?;
        diagnostics.record_unknown("spec", &spec.unknown);
        diagnostics.record_unknown("spec.config", &spec.config.unknown);

        let eviction_config = spec.config.eviction_config.unwrap_or_default();
        let rules = eviction_config.parse(diagnostics);

        let paused = spec.paused.unwrap_or(false);
        if paused {
            let problem = "this version of the object is not applied until paused is set to false";
            diagnostics.warn("spec.paused", problem);
        }

        let nodes = NodeSelection::parse(
            spec.node_label_selector,
            spec.priority.unwrap_or(0),
            spec.ephemeral_selector.unwrap_or_default(),
            diagnostics,
        )?;

        Some(Self {
            nodes,
            rules,
            paused,
        })
    }

    fn matches(&self, target: &Target) -> bool {
        match &self.nodes {
            NodeSelection::ByName { names, .. } => match target {
                Target::Node { name, .. } => names.contains(*name),
                Target::Standalone => true,
            },
            NodeSelection::ByLabel { selector, .. } => target.is_selected_by(Some(selector)),
            NodeSelection::All => true,
        }
    }

    fn explain_mismatch(&self, target: &Target) -> String {
        match &self.nodes {
            NodeSelection::ByLabel { selector, .. } => target.explain_mismatch(Some(selector)),
            // A selection of all nodes always matches, so this one is by name.
            _ => "its ephemeralSelector names other nodes".into(),
        }
    }

    fn priority(&self) -> i64 {
        match self.nodes {
            NodeSelection::ByName { .. } => i64::MAX,
            NodeSelection::ByLabel { priority, .. } => priority.into(),
            NodeSelection::All => i64::MIN,
        }
    }

    fn is_paused(&self) -> bool {
        self.paused
    }
}

impl EvictionConfigSection {
    fn parse(self, diagnostics: &mut Diagnostics) -> EvictionRules {
        diagnostics.record_unknown("spec.config.evictionConfig", &self.unknown);

        let cpu_section = self.cpu_system_pressure_eviction_config.as_ref();
        let memory_section = self.memory_pressure_eviction_config.as_ref();
        if memory_section.is_none() {
            let problem = "missing or empty, so nothing is evicted when memory runs out; write {} \
                           for its defaults";
            diagnostics.warn(MEMORY_SECTION_PATH, problem);
        }

        let cpu_scope = cpu_section.and_then(|section| section.eviction_workload_scope);
        let memory_scope = memory_section.and_then(|section| section.eviction_workload_scope);

        let mut rules = EvictionRules::default();
        if let Some(section) = cpu_section {
            let cpu = section.parse(effective_scope(cpu_scope, memory_scope), diagnostics);
            rules.cpu = cpu.map(|rule| self.plugin_rule(CPU_PLUGIN, rule));
        }
        if let Some(section) = memory_section {
            let parsed = section.parse(effective_scope(memory_scope, cpu_scope), diagnostics);
            rules.numa = parsed.numa.map(|rule| self.plugin_rule(NUMA_PLUGIN, rule));
            rules.memory = parsed
                .whole_node
                .map(|rule| self.plugin_rule(MEMORY_PLUGIN, rule));
        }
        rules
    }

    fn plugin_rule<R>(&self, plugin: &str, rule: R) -> PluginRule<R> {
        PluginRule {
            rule,
            dry_run: self.is_dry_run(plugin),
        }
    }

    /// Whether `dryRun` covers the plugin. The first entry that names it decides, and else `*`.
    fn is_dry_run(&self, plugin: &str) -> bool {
        let entries = self.dry_run.as_deref().unwrap_or_default();
        for entry in entries {
            if entry == plugin {
                return true;
            }
            if entry.strip_prefix('-') == Some(plugin) {
                return false;
            }
        }
        entries.iter().any(|entry| entry == "*")
    }
}
