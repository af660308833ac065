//! Every policy object that is known, and what they have against each other.

use serde_json::Value;

use super::{
    Document, Kind, NoteReason, Report, Settings, Source, Target, VOLCANO_NAMESPACES,
    clashes::Taken,
    schema::{AllowList, Balancing, Colocation, Eviction, Overcommit, Policy, Scheduling, Volcano},
    store::{self, Entry, Filed},
};

#[derive(Debug, Default)]
pub struct PolicySet {
    pub(super) settings: Settings,
    pub(super) scope_narrowed: bool,
    pub(super) cluster_autoscaler: bool,
    pub(super) overcommit: Vec<Entry<Overcommit>>,
    pub(super) scheduling: Vec<Entry<Scheduling>>,
    pub(super) eviction: Vec<Entry<Eviction>>,
    pub(super) allow_lists: Vec<Entry<AllowList>>,
    pub(super) colocation: Vec<Entry<Colocation>>,
    pub(super) volcano: Vec<Entry<Volcano>>,
    pub(super) balance: Vec<Entry<Balancing>>,
}

impl PolicySet {
    pub fn new(settings: Settings) -> Self {
        Self {
            settings,
            ..Self::default()
        }
    }

    /// Takes the complete current list of whole objects of one kind.
    pub fn replace(&mut self, kind: Kind, objects: Vec<Value>) {
        self.store(kind, objects.iter().map(|object| (object, None)));
        self.settle();
    }

    /// Replaces every kind. Documents that are no policy are passed over.
    pub fn load(&mut self, documents: &[Document]) {
        for kind in Kind::ALL.into_iter() {
            let own = documents
                .iter()
                .filter(|document| Kind::of(&document.value) == Some(kind));
            self.store(
                kind,
                own.map(|document| (&document.value, Some(document.origin.as_str()))),
            );
        }
        self.settle();
    }

    /// Says whether the installed AdminQoSConfiguration CRD keeps `evictionWorkloadScope`.
    pub fn set_scope_storable(&mut self, storable: bool) {
        self.scope_narrowed = !storable;
    }

    /// Says whether Cluster Autoscaler runs. Its status does not say which nodes it scales, so all
    /// then count as autoscaled.
    pub fn set_cluster_autoscaler(&mut self, runs: bool) {
        self.cluster_autoscaler = runs;
    }

    /// One report for each object, ordered by kind, namespace and name.
    pub fn reports(&self) -> Vec<Report> {
        let mut reports: Vec<_> = (self.overcommit.iter().map(Entry::report))
            .chain(self.scheduling.iter().map(Entry::report))
            .chain(
                self.eviction
                    .iter()
                    .map(|entry| self.eviction_report(entry)),
            )
            .chain(self.allow_lists.iter().map(Entry::report))
            .chain(self.colocation.iter().map(Entry::report))
            .chain(self.volcano.iter().map(Entry::report))
            .chain(self.balance.iter().map(Entry::report))
            .collect();
        reports.sort_by(|one, other| one.source.cmp(&other.source));
        reports
    }

    /// The reports, with what can be told of the objects together while no node is known.
    pub fn reports_without_nodes(&self) -> Vec<Report> {
        let mut reports = self.reports();
        for entry in self
            .overcommit
            .iter()
            .filter(|entry| self.lacks_memory_eviction(entry))
        {
            if let Some(report) = reports
                .iter_mut()
                .find(|report| report.source == entry.source)
            {
                report
                    .warnings
                    .push(NoteReason::NoMemoryEviction.to_string());
            }
        }
        reports
    }

    /// Whether the object amplifies the memory of a pool that no rule for memory can reach.
    fn lacks_memory_eviction(&self, amplifier: &Entry<Overcommit>) -> bool {
        let Some(overcommit) = amplifier.current() else {
            return false;
        };
        let Some(pool) = overcommit.selector() else {
            return false;
        };
        let guards_pool = |entry: &Entry<Eviction>| {
            let Some(eviction) = entry.in_force().or(entry.current()) else {
                return false;
            };
            let Some((_, is_dry_run)) = &eviction.rules.memory else {
                return false;
            };
            let only_observes = entry.observes() || *is_dry_run;
            eviction.reach.may_cover(&pool) && (!only_observes || amplifier.observes())
        };
        overcommit.rule.static_ratio.memory.0 > 1.0 && !self.eviction.iter().any(guards_pool)
    }

    /// For each kind of which no object matches the node, what each object selects instead.
    pub fn missed(&self, target: &Target) -> Vec<String> {
        let kinds = [
            missed(&self.overcommit, target),
            missed(&self.scheduling, target),
            missed(&self.eviction, target),
            missed(&self.colocation, target),
            missed(&self.balance, target),
        ];
        kinds.concat()
    }

    /// The KatalystCustomConfig that governs AdminQoSConfigurations.
    pub(super) fn allow_list(&self) -> Option<(&Entry<AllowList>, &AllowList)> {
        allow_list(&self.allow_lists)
    }

    pub(super) fn missing_allow_list(&self) -> String {
        AllowList::missing(&self.settings.katalyst_namespace)
    }

    fn eviction_report(&self, entry: &Entry<Eviction>) -> Report {
        let mut report = entry.report();
        let is_wide = |eviction: &Eviction| eviction.rules.clone().narrow();
        if self.scope_narrowed && entry.current().is_some_and(is_wide) {
            report.warnings.push(NoteReason::ScopeNarrowed.to_string());
        }
        if entry.origin.is_some() && self.allow_list().is_none() {
            report.warnings.push(self.missing_allow_list());
        }
        report
    }

    fn store<'a>(&mut self, kind: Kind, objects: impl Iterator<Item = Filed<'a>>) {
        let settings = &self.settings;
        match kind {
            Kind::BalancePolicy => store::replace(&mut self.balance, objects, settings),
            Kind::NodeOvercommitConfig => store::replace(&mut self.overcommit, objects, settings),
            Kind::NodeSchedulingConfig => store::replace(&mut self.scheduling, objects, settings),
            Kind::AdminQoSConfiguration => store::replace(&mut self.eviction, objects, settings),
            Kind::KatalystCustomConfig => store::replace(&mut self.allow_lists, objects, settings),
            Kind::ColocationPolicy => store::replace(&mut self.colocation, objects, settings),
            Kind::ConfigMap => store::replace(&mut self.volcano, objects, settings),
        }
    }

    fn settle(&mut self) {
        self.overcommit
            .iter_mut()
            .for_each(|entry| entry.settle(|_, _| Vec::new()));
        self.scheduling
            .iter_mut()
            .for_each(|entry| entry.settle(|_, _| Vec::new()));
        self.colocation
            .iter_mut()
            .for_each(|entry| entry.settle(|_, _| Vec::new()));
        self.balance
            .iter_mut()
            .for_each(|entry| entry.settle(|_, _| Vec::new()));
        for entry in &mut self.volcano {
            entry.settle(|entry, _| misplaced(entry, &VOLCANO_NAMESPACES));
        }
        self.settle_allow_lists();
        self.settle_evictions();
    }

    fn settle_allow_lists(&mut self) {
        let home = [self.settings.katalyst_namespace.as_str()];
        let mut first: Option<Source> = None;
        self.allow_lists
            .sort_by_key(|entry| (entry.created, entry.source.clone()));
        for entry in &mut self.allow_lists {
            entry.settle(|entry, list| {
                let mut objections = misplaced(entry, &home);
                objections.extend(first.iter().filter(|_| list.targets_eviction).map(|first| {
                    format!("spec.targetType: {first} has the same target; merge this one into it")
                }));
                objections
            });
            if entry.in_force().is_some_and(|list| list.targets_eviction) {
                first = Some(entry.source.clone());
            }
        }
    }

    fn settle_evictions(&mut self) {
        let home = [self.settings.katalyst_namespace.as_str()];
        let missing = self.missing_allow_list();
        let allow_list = allow_list(&self.allow_lists);
        let mut taken = Taken::default();
        // Of two that clash, the one that was just edited is at fault, or else the newer.
        self.eviction
            .sort_by_key(|entry| (!entry.is_unchanged(), entry.created, entry.source.clone()));
        for entry in &mut self.eviction {
            entry.settle(|entry, Eviction { reach, .. }| {
                let mut objections = misplaced(entry, &home);
                match allow_list {
                    Some((owner, list)) => objections.extend(list.objection(&owner.source, reach)),
                    // Files may be checked one at a time, so there it is only a warning.
                    None if entry.origin.is_some() => {}
                    None => objections.push(missing.clone()),
                }
                objections.extend(taken.clash(entry.created, reach));
                objections
            });
            if let Some(eviction) = entry.in_force() {
                taken.add(entry.source.clone(), entry.created, &eviction.reach);
            }
            if allow_list.is_none() {
                entry.suspend();
            }
        }
    }
}

fn allow_list(entries: &[Entry<AllowList>]) -> Option<(&Entry<AllowList>, &AllowList)> {
    let mut lists = entries
        .iter()
        .filter_map(|entry| Some((entry, entry.in_force()?)));
    lists.find(|(_, list)| list.targets_eviction)
}

fn missed<T: Policy>(entries: &[Entry<T>], target: &Target) -> Vec<String> {
    const NAMED: usize = 10;
    let valid = entries
        .iter()
        .filter_map(|entry| Some((&entry.source, entry.in_force().or(entry.current())?)));
    if valid.clone().any(|(_, policy)| policy.matches(target)) {
        return Vec::new();
    }
    let more = valid.clone().count().saturating_sub(NAMED);
    let named = valid
        .take(NAMED)
        .map(|(source, policy)| format!("{source} misses the node: {}", policy.miss(target)));
    named
        .chain((more > 0).then(|| format!("{more} more of that kind miss it too")))
        .collect()
}

fn misplaced<T: Policy>(entry: &Entry<T>, home: &[&str]) -> Vec<String> {
    let problem = || {
        format!(
            "metadata.namespace: does not count; use {}",
            home.join(" or ")
        )
    };
    (!entry.is_in(home)).then(problem).into_iter().collect()
}
