//! Which of the objects that match a node govern it.

use std::cmp::Reverse;

use jiff::Timestamp;
use plimsoll_core::decide;

use super::{
    Amplification, Kind, NodePolicy, Note, NoteReason, PodProtection, PolicySet, Resolution,
    Source, Sourced, StopLine, Target, VOLCANO_NAMESPACES,
    schema::{Overcommit, Policy, Volcano, eviction::Rules},
    store::{Entry, Marks},
};
use plimsoll_core::model::{PerResource, Ratio, Share};

/// An object that matches the node.
struct Match<'a, T> {
    entry: &'a Entry<T>,
    policy: &'a T,
    marks: Marks,
}

impl<T> Match<'_, T> {
    fn offer<R>(&self, rule: Option<R>, remarks: Vec<NoteReason>) -> Offer<R> {
        Offer {
            source: self.entry.source.clone(),
            observe: self.marks.observe,
            rule,
            remarks,
        }
    }
}

/// What one source would do to the node. Without a rule it turns the action off.
struct Offer<R> {
    source: Source,
    observe: bool,
    rule: Option<R>,
    /// Worth noting only if this offer wins.
    remarks: Vec<NoteReason>,
}

impl PolicySet {
    pub fn rules_for(&self, target: &Target, now: Timestamp) -> decide::Rules {
        let Resolution { policy, notes } = self.resolve(target, now);
        let mut rules = decide::Rules {
            policy,
            ..decide::Rules::default()
        };
        rules.warnings.extend(notes.iter().map(ToString::to_string));
        for report in self.reports() {
            let (errors, warnings) = report.messages();
            rules.errors.extend(errors);
            rules.warnings.extend(warnings);
            rules
                .last_good
                .extend(report.last_good.map(|last_good| (report.source, last_good)));
        }
        rules
    }

    pub fn resolve(&self, target: &Target, now: Timestamp) -> Resolution {
        let mut resolver = Resolver {
            set: self,
            target,
            notes: Vec::new(),
        };
        let mut policy = NodePolicy::default();
        resolver.amplification(&mut policy);
        resolver.stop_line(&mut policy);
        resolver.colocation(&mut policy);
        resolver.pressure(&mut policy, now);
        if let Some(amplification) = &policy.amplification
            && policy.lacks_memory_eviction()
        {
            resolver.note(amplification.source.clone(), NoteReason::NoMemoryEviction);
        }
        let offers = (resolver.matches(&self.balance).into_iter())
            .map(|found| found.offer(Some(found.policy.rule.clone()), Vec::new()));
        policy.balance = resolver.choose(offers.collect());
        Resolution {
            policy,
            notes: resolver.notes,
        }
    }
}

struct Resolver<'a> {
    set: &'a PolicySet,
    target: &'a Target<'a>,
    notes: Vec<Note>,
}

impl<'a> Resolver<'a> {
    fn amplification(&mut self, policy: &mut NodePolicy) {
        let autoscaler = if self.target.is_autoscaled() {
            Some(NoteReason::Autoscaled)
        } else {
            self.set
                .cluster_autoscaler
                .then_some(NoteReason::ClusterAutoscaler)
        };
        let offers =
            self.matches(&self.set.overcommit)
                .into_iter()
                .map(|found| match &autoscaler {
                    Some(reason) if !found.marks.amplify_autoscaled => {
                        found.offer(None, vec![reason.clone()])
                    }
                    _ => self.amplification_offer(&found),
                });
        let offers = offers.collect();
        policy.amplification = self.choose(offers);
    }

    fn amplification_offer(&self, found: &Match<Overcommit>) -> Offer<Amplification> {
        let mut rule = found.policy.rule.clone();
        let keeps_real_cpu =
            self.target.has_static_cpu_manager() && !found.marks.amplify_static_cpus;
        if keeps_real_cpu && rule.static_ratio.cpu > Ratio::ONE {
            rule.static_ratio.cpu = Ratio::ONE;
            return found.offer(Some(rule), vec![NoteReason::StaticCpuManager]);
        }
        found.offer(Some(rule), Vec::new())
    }

    fn stop_line(&mut self, policy: &mut NodePolicy) {
        let line = |threshold: PerResource<Option<Share>>| {
            threshold
                .cpu
                .or(threshold.memory)
                .map(|_| StopLine { threshold })
        };
        let mut offers: Vec<_> = (self.matches(&self.set.scheduling).into_iter())
            .map(|found| found.offer(line(found.policy.threshold), Vec::new()))
            .collect();
        let cpu = self.set.settings.stop_line_cpu.map(Share::from_percent);
        let memory = self.set.settings.stop_line_memory.map(Share::from_percent);
        let flags = match (cpu, memory) {
            (Some(_), Some(_)) => Some("--stop-line-cpu, --stop-line-memory"),
            (Some(_), None) => Some("--stop-line-cpu"),
            (None, Some(_)) => Some("--stop-line-memory"),
            (None, None) => None,
        };
        offers.extend(flags.map(|flags| Offer {
            source: Source::Flag(flags.into()),
            observe: false,
            rule: line(PerResource { cpu, memory }),
            remarks: Vec::new(),
        }));
        policy.stop_line = self.choose(offers);
    }

    fn colocation(&mut self, policy: &mut NodePolicy) {
        let own = self.matches(&self.set.colocation);
        let mut maps: Vec<Match<Volcano>> = self.matches(&self.set.volcano);
        maps.sort_by_key(|found| !found.entry.is_in(&VOLCANO_NAMESPACES[..1]));

        // Volcano's stock ConfigMap allows burst, and must not displace an observing policy by that.
        let any = |rule| Some(rule).filter(|rule| *rule != PodProtection::default());
        let offers = (own
            .iter()
            .map(|it| it.offer(any(it.policy.protection.clone()), Vec::new())))
        .chain(
            maps.iter()
                .map(|it| it.offer(any(it.policy.protection(self.target)), Vec::new())),
        );
        let (offers, noted) = (offers.collect(), self.notes.len());
        policy.protection = self.choose(offers);
        self.notes.truncate(noted);

        let offers = own
            .iter()
            .map(|found| found.offer(found.policy.rules.clone().any(), Vec::new()));
        let mut offers: Vec<_> = offers.collect();
        offers.extend(maps.into_iter().map(|found| {
            let (rules, remarks) = found.policy.rules(self.target);
            found.offer(rules.any(), remarks)
        }));
        // A ConfigMap reaches every node, and is not worth a note where it has nothing to say.
        while offers.len() > 1 && offers.last().is_some_and(is_silent_config_map) {
            offers.pop();
        }
        let Some(won) = self.choose(offers) else {
            return;
        };
        policy.throttling = won.rule.throttling.clone().map(|rule| won.with_rule(rule));
        policy.batch = won.rule.batch.clone().map(|rule| won.with_rule(rule));
        policy.watermarks = won.rule.watermarks.clone().map(|rule| won.with_rule(rule));
    }

    fn pressure(&mut self, policy: &mut NodePolicy, now: Timestamp) {
        let allow_list = self
            .set
            .allow_list()
            .and_then(|(entry, _)| entry.governing(self.target));
        let all_observe = allow_list.is_some_and(|(_, marks)| marks.observe);
        let mut offers = Vec::new();
        for found in self.matches(&self.set.eviction) {
            if found
                .policy
                .reach
                .end(found.entry.created)
                .is_some_and(|end| end <= now)
            {
                self.note(found.entry.source.clone(), NoteReason::Expired);
                continue;
            }
            let mut rules = found.policy.rules.clone();
            let narrowed = self.set.scope_narrowed && rules.narrow();
            let any = rules != Default::default();
            let remarks = Vec::from_iter(narrowed.then_some(NoteReason::ScopeNarrowed));
            offers.push(found.offer(any.then_some(rules), remarks));
        }
        if let Some(mut won) = self.choose(offers) {
            won.observe |= all_observe;
            Rules::govern(won, policy);
        }
    }

    /// The objects that match, best first: by rank, then the newest, then the later name.
    fn matches<T: Policy>(&mut self, entries: &'a [Entry<T>]) -> Vec<Match<'a, T>> {
        let mut found = Vec::new();
        for entry in entries {
            if let Some((policy, marks)) = entry.governing(self.target) {
                found.extend(policy.matches(self.target).then_some(Match {
                    entry,
                    policy,
                    marks,
                }));
            } else if let Some(policy) = entry.current().filter(|new| new.matches(self.target)) {
                let why = match entry.objection() {
                    _ if policy.is_paused() => "it is paused".into(),
                    Some(objection) => objection.into(),
                    None => self.set.missing_allow_list(),
                };
                self.note(entry.source.clone(), NoteReason::NotInForce { why });
            }
        }
        found.sort_by_key(|it| Reverse((it.policy.rank(), it.entry.created, &it.entry.source)));
        found
    }

    /// Takes the first offer, unless that only observes: observing never displaces a live rule.
    fn choose<R>(&mut self, mut offers: Vec<Offer<R>>) -> Option<Sourced<R>> {
        let live = offers.iter().enumerate().find(|(_, offer)| !offer.observe);
        let index = live
            .filter(|(_, offer)| offer.rule.is_some())
            .map_or(0, |(index, _)| index);
        let Offer {
            source,
            observe,
            rule,
            remarks,
        } = (index < offers.len()).then(|| offers.remove(index))?;
        for loser in offers {
            self.note(loser.source, NoteReason::Superseded { by: source.clone() });
        }
        for remark in remarks {
            self.note(source.clone(), remark);
        }
        Some(Sourced {
            source,
            observe,
            rule: rule?,
        })
    }

    fn note(&mut self, source: Source, reason: NoteReason) {
        self.notes.push(Note { source, reason });
    }
}

fn is_silent_config_map<R>(offer: &Offer<R>) -> bool {
    offer.rule.is_none()
        && matches!(
            offer.source,
            Source::Object {
                kind: Kind::ConfigMap,
                ..
            }
        )
}
