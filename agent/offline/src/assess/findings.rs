//! The warnings about one pool's result: the doubts that keep it from being confident, and the
//! remarks that do not.
//!
//! A doubt says what is wrong and then how to mend it, since the first becomes the headline.

use std::collections::BTreeSet;

use plimsoll_core::{
    decide::SLOTS_PER_DAY,
    model::Resource,
    text::{abbreviate_list, pluralize},
};

use super::{
    history::ReplicaHistory,
    model::RequestsAndUsage,
    search::{Search, SearchResult},
    wording::{describe_days, describe_share},
};
use crate::replay::{TRACED, UsageSample};

/// A confident result needs this many days of history.
const MIN_DAYS: f64 = 7.0;
/// The history may be this much shorter, since a week of steps may lack one at either end.
const DAYS_TOLERANCE: f64 = 0.01;
/// A confident result has no more than this share of its readings missing.
const MAX_MISSING_SHARE: f64 = 0.1;
const MAX_NAMED_PODS: usize = 5;

pub(super) fn days_with_readings(totals: &[Option<RequestsAndUsage>]) -> f64 {
    totals.iter().flatten().count() as f64 / SLOTS_PER_DAY as f64
}

/// Returns the reasons that the result cannot be trusted.
pub(super) fn doubts(search: &Search, result: &SearchResult) -> Vec<String> {
    let model = search.judge.model;
    let mut doubts = model.pool.doubts.clone();

    let days = days_with_readings(&model.totals.by_step);
    if model.pool.steps == 1 {
        doubts.push(format!(
            "the history is one moment's use, which says nothing of peaks; give {MIN_DAYS} days \
             or more with --prometheus URL"
        ));
    } else if days < MIN_DAYS - DAYS_TOLERANCE {
        doubts.push(format!(
            "the history is too short: {} may miss the week's peak; give at least {MIN_DAYS} days",
            describe_days(days)
        ));
    }
    if model.totals.missing_share > MAX_MISSING_SHARE {
        doubts.push(format!(
            "the history is too patchy: {:.0}% of the readings are missing; assess days in which \
             every pod was measured",
            100.0 * model.totals.missing_share
        ));
    }

    if result.is_growing {
        doubts.push(format!(
            "the load has grown: the later half needs {}, far more than the earlier; assess again \
             once it has settled",
            pluralize(result.nodes_needed(), "node")
        ));
    }
    if result.saving.is_none() {
        doubts.extend(doubt_about_todays_nodes(search, result));
    }
    doubts
}

/// Doubts a pool whose present nodes do not hold its history.
fn doubt_about_todays_nodes(search: &Search, result: &SearchResult) -> Option<String> {
    let model = search.judge.model;
    let halves = [&result.today.earlier, &result.today.later];
    let overloaded = halves
        .map(|half| half.overloaded)
        .into_iter()
        .fold(0.0, f64::max);
    let runs_out_of_memory = halves.iter().any(|half| half.out_of_memory > 0.0);

    let kept_nodes = search.shared.kept_nodes(result.nodes_today);
    let allocatable = kept_nodes
        .map(|node| model.pool.nodes[node].size.allocatable)
        .sum();
    let capacity = model
        .smt
        .capacity_of(UsageSample::from_resources(allocatable));
    let peak = search
        .shared
        .earlier_demand
        .usage
        .max(search.shared.later_demand.usage);
    let holds_peak = Resource::ALL
        .into_iter()
        .all(|resource| peak.get(resource) <= capacity.get(resource));

    if holds_peak && overloaded <= search.judge.risk && !runs_out_of_memory {
        return None;
    }
    Some(format!(
        "its nodes have nothing to spare: even without overcommit, they can be overloaded for \
         {} of the time; raise any requests that are under the use, or add nodes",
        describe_share(overloaded)
    ))
}

/// Returns what the user should know of a result, trusted or not.
pub(super) fn remarks(search: &Search, result: &SearchResult) -> Vec<String> {
    let pool = &search.judge.model.pool;
    let mut remarks = pool.notes.clone();
    remarks.extend(pool.autoscaler_note.map(String::from));
    remarks.extend(remark_on_large_pods(search, result));

    let later = &result.verdict().later;
    let is_trace = pool
        .replicas
        .iter()
        .any(|replica| replica.pod.workload.kind == TRACED);
    if is_trace && later.evictions + later.moves > 0 {
        let remark = "the result counts on evicting or moving pods, and a trace does not say \
                      whether they have other replicas, which the policy requires";
        remarks.push(remark.into());
    }
    if pool.static_cpu_manager {
        remarks.push(
            "kubelet's static CPU manager gives out real cores, so nothing is amplified".into(),
        );
    }

    let requests = search
        .shared
        .earlier_demand
        .requests
        .max(search.shared.later_demand.requests);
    if pool.autoscaler.is_none() && !requests.fits_within(pool.total_allocatable()) {
        remarks.push("at times its pods requested more than today's nodes have".into());
    }

    remarks.extend(pool.caveats.clone().into_lines());
    remarks
}

fn remark_on_large_pods(search: &Search, result: &SearchResult) -> Option<String> {
    let model = search.judge.model;
    let names_of = |replicas: Vec<usize>| {
        let replicas = replicas
            .into_iter()
            .map(|replica| &model.pool.replicas[replica]);
        let names: BTreeSet<_> = replicas.map(ReplicaHistory::display_name).collect();
        abbreviate_list(&Vec::from_iter(names), MAX_NAMED_PODS)
    };

    let dedicated = &result.choice.layout.dedicated;
    if !dedicated.is_empty() {
        let set_aside = dedicated.iter().flat_map(|own| own.replicas.clone());
        return Some(format!(
            "{}: is too large to share a node; the result sets {} aside, so move such pods to a \
             pool that is not overcommitted",
            names_of(set_aside.collect()),
            pluralize(dedicated.len(), "node")
        ));
    }

    let nearly_full = model.large_pods().nearly_full();
    if nearly_full.is_empty() {
        return None;
    }
    let names = names_of(nearly_full);
    Some(format!(
        "{names}: nearly fills a node, and may overload one that it shares"
    ))
}
