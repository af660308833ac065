//! Finds the signs that a trace, though it can be read, does not say what its author meant.

use plimsoll_core::model::{Resource, Resources};

use super::{
    TracedWorkload,
    columns::{SECONDS_PER_STEP, TimeUnit},
    readings::TraceReadings,
};

/// Use that is written in cores or GiB stays under this share of the requests, unless the pods use
/// twice what they request.
const MAX_SHARE_IN_WRONG_UNIT: f64 = 0.002;
/// Rows of several pods under one name leave a long gap after each burst of short ones.
const MIN_GAP_AFTER_BURST: u32 = 3;

/// Doubts a trace whose pods seem to use a thousandth of what is usual.
pub(super) fn about_units(workloads: &[TracedWorkload]) -> Vec<String> {
    let timelines = || workloads.iter().map(|workload| &workload.timeline);
    let requests: Resources = timelines().map(|pod| pod.highest_requests()).sum();

    let mut doubts = Vec::new();
    for (resource, column, unit, likely_unit) in [
        (Resource::Cpu, "cpu_usage_m", "millicores", "cores"),
        (Resource::Memory, "mem_usage_mib", "MiB", "GiB"),
    ] {
        let peaks: f64 = timelines().map(|pod| pod.peak().get(resource)).sum();
        if peaks > 0.0 && peaks < MAX_SHARE_IN_WRONG_UNIT * requests.get(resource) {
            doubts.push(format!(
                "{column} never reaches {}% of the requests, so it looks like {likely_unit}; \
                 write {unit}",
                100.0 * MAX_SHARE_IN_WRONG_UNIT
            ));
        }
    }
    doubts
}

/// Doubts a trace in which several pods seem to share a name. Their rows would be averaged, where
/// they should be added up.
pub(super) fn about_shared_names(trace: &TraceReadings) -> Option<String> {
    if trace.time_unit == TimeUnit::Steps {
        return None;
    }

    // Longer gaps are times in which a pod was away.
    let mut counts = [0_usize; SECONDS_PER_STEP as usize];
    for interval in trace.intervals() {
        if let Some(count) = counts.get_mut(interval as usize) {
            *count += 1;
        }
    }

    // One pod's rows have one interval, whether the intervals are counted or their time is.
    let short = lower_median(counts.iter().copied())?;
    let long = lower_median(
        counts
            .iter()
            .enumerate()
            .map(|(seconds, count)| seconds * count),
    )?;
    (long >= short * MIN_GAP_AFTER_BURST as usize).then(|| {
        format!(
            "a workload's rows come {short} s apart and then pause for {long} s, as if several pods \
             shared its name; give each pod a name of its own, or add a `namespace` column"
        )
    })
}

/// Returns the index by which 40% of the weight has been passed. With two intervals in turn, the
/// true median could be either.
fn lower_median(weights: impl Iterator<Item = usize> + Clone) -> Option<usize> {
    let total: usize = weights.clone().sum();
    let mut passed = 0;
    weights.into_iter().position(|weight| {
        passed += weight;
        passed > 0 && 5 * passed >= 2 * total
    })
}
