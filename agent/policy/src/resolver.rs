//! Resolves a [`PolicySet`] to the rules for one node.
//!
//! Each feature, such as amplification or eviction, is resolved alone. Every object that matches
//! the node is a candidate, and one candidate wins as a whole: objects are never merged. The
//! `OvercommitPolicy` that amplifies a node is also the last candidate for each rule that it derives.

use std::cmp::Reverse;

use jiff::Timestamp;
use plimsoll_core::{
    decide,
    model::{Autoscaler, PerResource, Ratio, Share, Survive, TaintKeys},
    policy::{
        Amplification, Balance, NodePolicy, PodProtection, Source, Sourced, StopLine,
        VOLCANO_NAMESPACES,
    },
};

use crate::{
    object::{EffectiveVersion, PolicyObject},
    resolution::{Resolution, ResolutionWarning, WarningReason},
    schema::{
        Policy,
        allow_list::missing_allow_list_message,
        colocation::{ColocationPolicy, ColocationRules},
        eviction::EvictionRules,
        node_overcommit::NodeOvercommitConfig,
        overcommit::OvercommitPolicy,
        volcano::VolcanoConfigMap,
    },
    set::PolicySet,
    settings::PolicySettings,
    target::Target,
    threshold_order,
};

impl PolicySet {
    /// Works out the rules that are in force on `target` at the time `now`.
    pub fn resolve(&self, target: &Target, now: Timestamp) -> Resolution {
        let resolver = Resolver {
            set: self,
            target,
            overcommit: None,
            warnings: Vec::new(),
        };
        resolver.resolve(now)
    }

    /// Resolves the rules for an agent, with the errors and warnings of every object as text.
    pub fn rules_for(&self, target: &Target, now: Timestamp) -> decide::ResolvedRules {
        let Resolution { policy, warnings } = self.resolve(target, now);
        let mut rules = decide::ResolvedRules {
            policy,
            warnings: warnings.iter().map(ToString::to_string).collect(),
            ..decide::ResolvedRules::default()
        };

        for report in self.reports() {
            rules.errors.extend(report.error_lines());
            rules.warnings.extend(report.warning_lines());
            if let Some(annotation) = report.last_good {
                rules.last_good.push((report.source, annotation));
            }
        }
        rules
    }
}

/// The rule that one object or flag would give the node, if it won.
struct RuleCandidate<R> {
    source: Source,
    observe: bool,
    /// The rule. A candidate that wins without one turns the feature off.
    rule: Option<R>,
    /// The warnings to give only if this candidate wins.
    caveats: Vec<WarningReason>,
}

impl<R> RuleCandidate<R> {
    fn new<P>(version: &EffectiveVersion<P>, rule: Option<R>) -> Self {
        Self {
            source: version.object.source.clone(),
            observe: version.annotations.observe,
            rule,
            caveats: Vec::new(),
        }
    }

    fn with_caveat(mut self, caveat: WarningReason) -> Self {
        self.caveats.push(caveat);
        self
    }

    fn into_rule(self) -> Option<Sourced<R>> {
        Some(Sourced {
            source: self.source,
            observe: self.observe,
            rule: self.rule?,
        })
    }
}

/// Removes the winner from `candidates`, which are in order of precedence.
///
/// The first one wins, except that a dry run never displaces a rule that would be enforced.
fn take_winner<R>(candidates: &mut Vec<RuleCandidate<R>>) -> Option<RuleCandidate<R>> {
    if candidates.is_empty() {
        return None;
    }

    let first_enforcing = candidates.iter().position(|candidate| !candidate.observe);
    let winner = match first_enforcing {
        Some(index) if candidates[index].rule.is_some() => index,
        _ => 0,
    };
    Some(candidates.remove(winner))
}

/// The state of one resolution, which collects warnings as it goes through the features.
struct Resolver<'a> {
    set: &'a PolicySet,
    target: &'a Target<'a>,
    /// The `OvercommitPolicy` that amplifies the node, once that has been resolved.
    overcommit: Option<EffectiveVersion<'a, OvercommitPolicy>>,
    warnings: Vec<ResolutionWarning>,
}

impl<'a> Resolver<'a> {
    fn resolve(mut self, now: Timestamp) -> Resolution {
        // Amplification comes first, since its winner may derive other rules.
        let amplification = self.amplification();
        let reserved = self.derived(|policy| policy.reserved.clone());
        let mut policy = NodePolicy {
            amplification,
            reserved: reserved.and_then(RuleCandidate::into_rule),
            stop_line: self.stop_line(),
            ..NodePolicy::default()
        };

        let colocation_policies = self.matching(&self.set.colocation);
        let config_maps = self.matching_config_maps();
        policy.protection = self.pod_protection(&colocation_policies, &config_maps);
        if let Some(rules) = self.colocation(&colocation_policies, &config_maps) {
            ColocationRules::apply(&rules, &mut policy);
        }

        if let Some(rules) = self.eviction(now) {
            EvictionRules::apply(&rules, &mut policy);
        }
        if let Some(amplification) = &policy.amplification
            && policy.lacks_memory_eviction()
        {
            self.warn(&amplification.source, WarningReason::NoMemoryEviction);
        }

        policy.balance = self.balance();

        if let Some(overcommit) = self.overcommit.take() {
            for reason in threshold_order::check(&policy) {
                self.warn(&overcommit.object.source, reason);
            }
        }

        Resolution {
            policy,
            warnings: self.warnings,
        }
    }

    /// Resolves amplification. Any `OvercommitPolicy` ranks above a `NodeOvercommitConfig`.
    fn amplification(&mut self) -> Option<Sourced<Amplification>> {
        let policies = self.matching(&self.set.overcommit);
        let configs = self.matching(&self.set.node_overcommit);

        let mut candidates = Vec::new();
        for version in &policies {
            candidates.push(self.overcommit_candidate(version));
        }
        for version in &configs {
            candidates.push(self.node_overcommit_candidate(version));
        }

        let winner = self.choose(candidates)?;
        self.overcommit = policies
            .into_iter()
            .find(|version| version.object.source == winner.source);
        Some(winner)
    }

    fn overcommit_candidate(
        &self,
        version: &EffectiveVersion<OvercommitPolicy>,
    ) -> RuleCandidate<Amplification> {
        let mut rule = version.policy.amplification.clone();
        if self.target.is_standalone() {
            rule.survive = Survive::None;
            return RuleCandidate::new(version, Some(rule));
        }

        // An operator who forces the autoscaler's keys has one that Plimsoll cannot see.
        let has_autoscaler_keys = self.set.taint_keys == TaintKeys::Autoscaler;
        rule.autoscaler = self.autoscaler();
        if has_autoscaler_keys {
            rule.autoscaler.get_or_insert(Autoscaler::ClusterAutoscaler);
        } else if rule.autoscaler == Some(Autoscaler::ClusterAutoscaler) {
            return RuleCandidate::new(version, None).with_caveat(WarningReason::UsualTaintKeys);
        }

        self.unless_cores_are_exclusive(version, rule)
    }

    /// Skips an autoscaled node, unless the policy is annotated to insist.
    fn node_overcommit_candidate(
        &self,
        version: &EffectiveVersion<NodeOvercommitConfig>,
    ) -> RuleCandidate<Amplification> {
        let mut rule = version.policy.rule.clone();

        if let Some(autoscaler) = self.autoscaler() {
            if !version.annotations.amplify_autoscaled {
                let reason = match autoscaler {
                    Autoscaler::Karpenter => WarningReason::Autoscaled,
                    Autoscaler::ClusterAutoscaler => WarningReason::ClusterAutoscaler,
                };
                return RuleCandidate::new(version, None).with_caveat(reason);
            }

            rule.autoscaler = Some(autoscaler);
            rule.allocatable_only = true;
            rule.survive = Survive::Auto;
        }

        self.unless_cores_are_exclusive(version, rule)
    }

    /// Keeps CPU real under kubelet's static CPU manager, unless the policy is annotated to insist.
    fn unless_cores_are_exclusive<P>(
        &self,
        version: &EffectiveVersion<P>,
        mut rule: Amplification,
    ) -> RuleCandidate<Amplification> {
        let keeps_real_cpu =
            self.target.has_static_cpu_manager() && !version.annotations.amplify_static_cpus;
        if keeps_real_cpu && rule.static_ratio.cpu > Ratio::ONE {
            rule.static_ratio.cpu = Ratio::ONE;
            return RuleCandidate::new(version, Some(rule))
                .with_caveat(WarningReason::StaticCpuManager);
        }

        RuleCandidate::new(version, Some(rule))
    }

    /// Returns the autoscaler that may scale the node.
    fn autoscaler(&self) -> Option<Autoscaler> {
        if self.target.is_autoscaled() {
            Some(Autoscaler::Karpenter)
        } else if self.set.cluster_autoscaler_runs {
            Some(Autoscaler::ClusterAutoscaler)
        } else {
            None
        }
    }

    /// Returns a rule of the `OvercommitPolicy` that amplifies the node, if one does.
    fn derived<R>(
        &self,
        select: impl FnOnce(&OvercommitPolicy) -> Option<R>,
    ) -> Option<RuleCandidate<R>> {
        let version = self.overcommit.as_ref()?;
        Some(RuleCandidate::new(version, select(version.policy)))
    }

    fn stop_line(&mut self) -> Option<Sourced<StopLine>> {
        let mut candidates = Vec::new();
        for version in self.matching(&self.set.scheduling) {
            candidates.push(RuleCandidate::new(&version, version.policy.rule.clone()));
        }

        candidates.extend(self.derived(|policy| Some(policy.stop_line.clone())));

        // The flags rank below every object.
        if let Some(candidate) = stop_line_from_flags(&self.set.settings) {
            candidates.push(candidate);
        }
        self.choose(candidates)
    }

    /// Returns the copies of Volcano's ConfigMap, the one in the preferred namespace first.
    fn matching_config_maps(&mut self) -> Vec<EffectiveVersion<'a, VolcanoConfigMap>> {
        let [preferred_namespace, _] = VOLCANO_NAMESPACES;

        let mut config_maps = self.matching(&self.set.volcano);
        config_maps.sort_by_key(|version| !version.object.is_in_namespace(&[preferred_namespace]));
        config_maps
    }

    /// Resolves what is done for single pods, such as CPU burst.
    ///
    /// This is a contest apart from [`Self::colocation`], because Volcano's stock ConfigMap allows
    /// burst, and must not displace an observing policy by that. Only the other contest warns.
    fn pod_protection(
        &self,
        policies: &[EffectiveVersion<ColocationPolicy>],
        config_maps: &[EffectiveVersion<VolcanoConfigMap>],
    ) -> Option<Sourced<PodProtection>> {
        let mut candidates = Vec::new();
        for version in policies {
            let protection = version.policy.protection.clone();
            candidates.push(RuleCandidate::new(version, unless_all_off(protection)));
        }
        for version in config_maps {
            let protection = version.policy.protection_for(self.target);
            candidates.push(RuleCandidate::new(version, unless_all_off(protection)));
        }

        take_winner(&mut candidates)?.into_rule()
    }

    /// Resolves throttling, batch resources and watermarks. Any policy ranks above a ConfigMap.
    fn colocation(
        &mut self,
        policies: &[EffectiveVersion<ColocationPolicy>],
        config_maps: &[EffectiveVersion<VolcanoConfigMap>],
    ) -> Option<Sourced<ColocationRules>> {
        let mut candidates = Vec::new();
        for version in policies {
            let rules = version.policy.rules.clone();
            candidates.push(RuleCandidate::new(version, unless_all_off(rules)));
        }
        for version in config_maps {
            let mut bad_overrides = Vec::new();
            let rules = version.policy.rules_for(self.target, &mut bad_overrides);
            candidates.push(RuleCandidate {
                caveats: bad_overrides,
                ..RuleCandidate::new(version, unless_all_off(rules))
            });
        }

        // A ConfigMap matches every node, so where it sets no rule it is not worth a warning that
        // it is superseded. The ConfigMaps are at the end, and the first candidate always stays.
        let always_kept = policies.len().max(1);
        while candidates.len() > always_kept
            && candidates.last().is_some_and(|last| last.rule.is_none())
        {
            candidates.pop();
        }
        self.choose(candidates)
    }

    fn eviction(&mut self, now: Timestamp) -> Option<Sourced<EvictionRules>> {
        let mut candidates = Vec::new();
        for version in self.matching(&self.set.eviction) {
            let EffectiveVersion { object, policy, .. } = version;
            if policy.nodes.has_expired(object.created, now) {
                self.warn(&object.source, WarningReason::Expired);
                continue;
            }

            let mut rules = policy.rules.clone();
            if self.set.crd_drops_scope && rules.may_evict_any_pod() {
                rules.narrow_scope();
                let candidate = RuleCandidate::new(&version, Some(rules));
                candidates.push(candidate.with_caveat(WarningReason::ScopeNarrowed));
            } else {
                candidates.push(RuleCandidate::new(&version, unless_all_off(rules)));
            }
        }

        if self.allow_list_observes() {
            for candidate in &mut candidates {
                candidate.observe = true;
            }
        }

        candidates.extend(self.derived(|policy| Some(policy.eviction.clone())));
        self.choose(candidates)
    }

    /// Whether the `KatalystCustomConfig` is a dry run, which makes every eviction policy one.
    fn allow_list_observes(&self) -> bool {
        let Some(allow_list) = self.set.allow_list() else {
            return false;
        };
        let version = allow_list.object.effective_for(self.target);
        version.is_some_and(|version| version.annotations.observe)
    }

    fn balance(&mut self) -> Option<Sourced<Balance>> {
        let mut candidates: Vec<_> = self
            .matching(&self.set.balance)
            .iter()
            .map(|version| RuleCandidate::new(version, Some(version.policy.rule.clone())))
            .collect();

        // A machine outside any cluster has no other machine to be balanced with.
        if !self.target.is_standalone() {
            candidates.extend(self.derived(|policy| Some(policy.balance.clone())));
        }
        self.choose(candidates)
    }

    /// Returns the objects that match the node, in order of precedence: the highest priority, then
    /// the newest, then the later name. Warns of each that would match, but is not in force.
    fn matching<P: Policy>(
        &mut self,
        objects: &'a [PolicyObject<P>],
    ) -> Vec<EffectiveVersion<'a, P>> {
        let mut versions = Vec::new();
        for object in objects {
            match object.effective_for(self.target) {
                Some(version) if version.policy.matches(self.target) => versions.push(version),
                Some(_) => {}
                None => self.warn_if_held_back(object),
            }
        }

        versions.sort_by_key(|version| {
            let object = version.object;
            Reverse((version.policy.priority(), object.created, &object.source))
        });
        versions
    }

    /// Warns of an object that has no version in force, if its current version matches the node.
    fn warn_if_held_back<P: Policy>(&mut self, object: &PolicyObject<P>) {
        let Some(policy) = object.current() else {
            return;
        };
        if !policy.matches(self.target) {
            return;
        }

        let why = if policy.is_paused() {
            "it is paused".into()
        } else if let Some(error) = object.first_cluster_error() {
            error.into()
        } else {
            // Only the lack of an allow list suspends an object without an error.
            missing_allow_list_message(&self.set.settings.katalyst_namespace)
        };
        self.warn(&object.source, WarningReason::NotInForce { why });
    }

    /// Returns the winner's rule, and warns of the superseded candidates and the winner's caveats.
    fn choose<R>(&mut self, mut candidates: Vec<RuleCandidate<R>>) -> Option<Sourced<R>> {
        let winner = take_winner(&mut candidates)?;

        // A rule that is only derived is meant to give way.
        if let Some(overcommit) = &self.overcommit {
            candidates.retain(|loser| loser.source != overcommit.object.source);
        }
        for loser in candidates {
            let by = winner.source.clone();
            self.warn(&loser.source, WarningReason::Superseded { by });
        }
        for caveat in &winner.caveats {
            self.warn(&winner.source, caveat.clone());
        }
        winner.into_rule()
    }

    fn warn(&mut self, source: &Source, reason: WarningReason) {
        self.warnings.push(ResolutionWarning {
            source: source.clone(),
            reason,
        });
    }
}

fn stop_line_from_flags(settings: &PolicySettings) -> Option<RuleCandidate<StopLine>> {
    let threshold = PerResource {
        cpu: settings.stop_line_cpu.map(Share::from_percent),
        memory: settings.stop_line_memory.map(Share::from_percent),
    };
    let flags = match (threshold.cpu, threshold.memory) {
        (Some(_), Some(_)) => "--stop-line-cpu, --stop-line-memory",
        (Some(_), None) => "--stop-line-cpu",
        (None, Some(_)) => "--stop-line-memory",
        (None, None) => return None,
    };

    Some(RuleCandidate {
        source: Source::Flag(flags.into()),
        observe: false,
        rule: Some(StopLine { threshold }),
        caveats: Vec::new(),
    })
}

/// Returns a group of rules, unless it is the default, in which every rule is off.
fn unless_all_off<R: Default + PartialEq>(rules: R) -> Option<R> {
    if rules == R::default() {
        None
    } else {
        Some(rules)
    }
}
