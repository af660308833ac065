//! Makes up for what a pool's pods do not show: the requests of pods that are gone, and the use
//! that the nodes had beyond their known pods.

use plimsoll_core::model::{PerResource, Resource, Resources};

use crate::{
    assess::history::{PoolHistory, ReplicaHistory},
    replay::UsageSample,
};

/// Use that rests on an assumption gets a warning from this share of the pool's allocatable.
const MIN_SHARE_SHOWN: f64 = 0.02;
/// It makes the result doubtful above this share of the pool's peak use, if it is also above the
/// next share of the allocatable.
const MAX_SHARE_OF_USE: f64 = 0.25;
const MAX_SHARE_OF_ALLOCATABLE: f64 = 0.1;
/// No guess at a request is above this share of a node, unless the pod used more.
const MAX_GUESSED_SHARE_OF_NODE: f64 = 0.5;

/// Adds up, at each step, `amount` of each of these replicas.
fn sum_by_step<'a>(
    steps: usize,
    replicas: impl Iterator<Item = &'a ReplicaHistory>,
    amount: impl Fn(&ReplicaHistory, usize, UsageSample) -> UsageSample,
) -> Vec<UsageSample> {
    let mut sums = vec![UsageSample::default(); steps];
    for replica in replicas {
        for (step, sample) in replica.timeline.samples() {
            sums[step] += amount(replica, step, sample);
        }
    }
    sums
}

fn requests_at(replica: &ReplicaHistory, step: usize, _: UsageSample) -> UsageSample {
    UsageSample::from_resources(replica.timeline.requests_at(step))
}

fn reading(_: &ReplicaHistory, _: usize, sample: UsageSample) -> UsageSample {
    sample.or(UsageSample::default())
}

/// Gives requests to the pods whose own are not known.
///
/// They are taken to request as much beyond their peak as the other pods do, but no more than
/// today's nodes had left.
pub(super) fn guess_requests(pool: &mut PoolHistory) {
    let is_guessed = |replica: &&ReplicaHistory| replica.has_guessed_requests;
    if !pool.replicas.iter().any(|replica| is_guessed(&replica)) {
        return;
    }
    for replica in pool
        .replicas
        .iter_mut()
        .filter(|replica| replica.has_guessed_requests)
    {
        let peak = replica.timeline.peak().to_resources();
        replica.timeline.replace_requests(peak);
    }

    let guessed = || pool.replicas.iter().filter(is_guessed);
    let known = || pool.replicas.iter().filter(|replica| !is_guessed(replica));
    let peaks = sum_by_step(pool.steps, guessed(), requests_at);
    let known_requests = sum_by_step(pool.steps, known(), requests_at);
    let known_usage = sum_by_step(pool.steps, known(), reading);
    let allocatable = pool.total_allocatable();

    let factor = PerResource::from_fn(|resource| {
        let peak = |samples: &[UsageSample]| UsageSample::peak_of(samples).get(resource);
        let mut factor = peak(&known_requests) / peak(&known_usage).max(1.0);
        for (known, guessed) in known_requests.iter().zip(&peaks) {
            if guessed.get(resource) > 0.0 {
                let left = allocatable.get(resource) - known.get(resource);
                factor = factor.min(left / guessed.get(resource));
            }
        }
        factor
    });

    let usage = sum_by_step(pool.steps, guessed(), reading);
    let what = "by pods that are gone, whose requests are a guess";
    remark_on(
        pool,
        &usage,
        what,
        "let Prometheus scrape kube-state-metrics, which records them",
    );

    let largest = pool.largest_allocatable();
    for replica in pool
        .replicas
        .iter_mut()
        .filter(|replica| replica.has_guessed_requests)
    {
        let peak = replica.timeline.highest_requests();
        let requests = Resources::from_fn(|resource| {
            let most = MAX_GUESSED_SHARE_OF_NODE * largest.get(resource);
            (peak.get(resource) * factor[resource]).min(most)
        });
        replica.timeline.replace_requests(requests.max(peak));
    }
}

/// Counts what the nodes used beyond their pods, at each step.
pub(super) fn reconcile(
    pool: &mut PoolHistory,
    used_by_nodes: &[UsageSample],
    used_by_daemons: &[UsageSample],
) {
    // A pod with no reading already counts, at its request.
    let or_requests = |replica: &ReplicaHistory, step, sample: UsageSample| {
        sample.or(requests_at(replica, step, sample))
    };
    let used_by_replicas = sum_by_step(pool.steps, pool.replicas.iter(), or_requests);

    let difference =
        |step: usize| used_by_nodes[step] - used_by_replicas[step] - used_by_daemons[step];
    let untraced: Vec<_> = (0..pool.steps)
        .map(|step| difference(step).max(UsageSample::default()))
        .collect();

    let what = "on the nodes but by no pod that has series, and counts as spread over the nodes";
    remark_on(
        pool,
        &untraced,
        what,
        "check that Prometheus keeps cAdvisor's series for every namespace",
    );
    pool.untraced = untraced;
}

/// Warns of `usage` that rests on an assumption, or doubts the result if there is much of it.
///
/// It is judged at its peak, and for each resource. `what` says whose use it is.
pub(super) fn remark_on(pool: &mut PoolHistory, usage: &[UsageSample], what: &str, fix: &str) {
    let peak = UsageSample::peak_of(usage);
    let allocatable = pool.total_allocatable();
    let share_of_allocatable = |resource| peak.get(resource) / allocatable.get(resource).max(1.0);
    if Resource::ALL
        .into_iter()
        .all(|resource| share_of_allocatable(resource) < MIN_SHARE_SHOWN)
    {
        return;
    }

    let pool_peak = UsageSample::peak_of(&sum_by_step(pool.steps, pool.replicas.iter(), reading));
    let is_much = |resource| {
        share_of_allocatable(resource) > MAX_SHARE_OF_ALLOCATABLE
            && peak.get(resource) > MAX_SHARE_OF_USE * pool_peak.get(resource)
    };

    let amount = peak.to_resources();
    let remark = format!(
        "up to {:.1} cores and {:.1} GiB were used {what}; {fix}",
        amount.cpu.cores(),
        amount.memory.gib()
    );
    if Resource::ALL.into_iter().any(is_much) {
        pool.doubts.push(remark);
    } else {
        pool.notes.push(remark);
    }
}
