//! The rules of one `AdminQoSConfiguration`, between parsing and a node's policy.

use plimsoll_core::policy::{
    CpuPressure, EvictionScope, MemoryPressure, NodePolicy, NumaPressure, Sourced,
};

/// The eviction rules that an object turns on. A node takes them as a whole.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct EvictionRules {
    pub cpu: Option<PluginRule<CpuPressure>>,
    pub numa: Option<PluginRule<NumaPressure>>,
    pub memory: Option<PluginRule<MemoryPressure>>,
}

/// The rule of one of Katalyst's eviction plugins.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct PluginRule<R> {
    pub rule: R,
    /// Whether the object's `dryRun` lists the plugin, so that this rule only reports.
    pub dry_run: bool,
}

impl EvictionRules {
    /// Copies the rules of the object that won into the node's policy.
    pub(crate) fn apply(winner: &Sourced<Self>, policy: &mut NodePolicy) {
        let Self { cpu, numa, memory } = winner.rule.clone();

        policy.cpu_pressure = cpu.map(|plugin| plugin.sourced_from(winner));
        policy.numa_pressure = numa.map(|plugin| plugin.sourced_from(winner));
        policy.memory_pressure = memory.map(|plugin| plugin.sourced_from(winner));
    }

    /// Whether some rule's scope is wider than the pods that are declared evictable.
    pub(crate) fn may_evict_any_pod(&self) -> bool {
        let scopes = [
            self.cpu.as_ref().map(|cpu| cpu.rule.victims.scope),
            self.numa.as_ref().map(|numa| numa.rule.victims.scope),
            self.memory.as_ref().map(|memory| memory.rule.victims.scope),
        ];
        scopes.contains(&Some(EvictionScope::All))
    }

    /// Confines every rule to the pods that are declared evictable.
    pub(crate) fn narrow_scope(&mut self) {
        if let Some(cpu) = &mut self.cpu {
            cpu.rule.victims.scope = EvictionScope::DeclaredEvictable;
        }
        if let Some(numa) = &mut self.numa {
            numa.rule.victims.scope = EvictionScope::DeclaredEvictable;
        }
        if let Some(memory) = &mut self.memory {
            memory.rule.victims.scope = EvictionScope::DeclaredEvictable;
        }
    }
}

impl<R> PluginRule<R> {
    pub(crate) fn enforced(rule: R) -> Self {
        Self {
            rule,
            dry_run: false,
        }
    }

    /// Attributes the rule to its object. The rule only observes if either of them is a dry run.
    fn sourced_from(self, object: &Sourced<EvictionRules>) -> Sourced<R> {
        Sourced {
            source: object.source.clone(),
            observe: object.observe || self.dry_run,
            rule: self.rule,
        }
    }
}
