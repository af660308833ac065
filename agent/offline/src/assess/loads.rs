//! A pool's history, laid out step by step for replaying it many times.

use std::{collections::BTreeMap, ops::Range, sync::Arc};

use super::pool::{Pool, Replica};
use crate::replay::Sample;
use plimsoll_core::{
    decide::{DAY, History, Series},
    model::{Amount, Resource, Resources, Workload},
};

/// A reading stands in for this many missing ones. After that the pod counts as using its request.
const HELD_STEPS: usize = 3;

/// A replica comes with these requests, or leaves.
pub(super) type Change = (usize, Option<Resources>);

#[derive(Clone, Copy, Default)]
pub struct Total {
    pub requests: Resources,
    pub usage: Resources,
}

pub(super) struct Loads {
    replicas: usize,
    used: Vec<Sample>,
    pub changes: Vec<Vec<Change>>,
    /// Absent for a step with no reading at all, which counts for nothing.
    pub totals: Vec<Option<Total>>,
    /// The mean over all steps.
    pub by_workload: BTreeMap<Workload, Total>,
    pub history: Arc<History>,
    /// The share of the readings that are missing.
    pub missing: f64,
}

impl Loads {
    pub(super) fn of(pool: &Pool) -> Self {
        let (replicas, steps, most) = (pool.replicas.len(), pool.steps, pool.most_use());
        let (mut used, mut changes) = (
            vec![Sample::default(); replicas * steps],
            vec![Vec::new(); steps + 1],
        );
        let (mut totals, mut is_read) = (vec![Total::default(); steps], vec![false; steps]);
        let (mut by_workload, mut present, mut missing) = (BTreeMap::<_, Total>::new(), 0, 0);
        for (index, Replica { pod, track, .. }) in pool.replicas.iter().enumerate() {
            let (mut before, mut last, mut sum) = (None, (0, Sample::UNREAD), [0.0; 4]);
            for step in track.steps().start..=track.steps().end {
                let now = track
                    .at(step)
                    .map(|sample| (sample, track.requests_at(step)));
                if std::mem::replace(&mut before, now.map(|it| it.1)) != before {
                    changes[step].push((index, before));
                }
                let Some((read, requests)) = now else {
                    continue;
                };
                let is_whole = read.cpu().is_some() && read.memory().is_some();
                let held = if step - last.0 <= HELD_STEPS {
                    last.1
                } else {
                    Sample::UNREAD
                };
                let sample = read.or(held).or(Sample::of(requests)).min(most);
                let usage = sample.amounts();
                (present, missing) = (present + 1, missing + usize::from(!is_whole));
                last = if is_whole { (step, read) } else { last };
                is_read[step] |= read.cpu().is_some() || read.memory().is_some();
                used[step * replicas + index] = sample;
                totals[step] = Total {
                    requests: totals[step].requests + requests,
                    usage: totals[step].usage + usage,
                };
                let amounts = [
                    requests.cpu.0,
                    requests.memory.0,
                    usage.cpu.0,
                    usage.memory.0,
                ];
                sum.iter_mut()
                    .zip(amounts)
                    .for_each(|(sum, it)| *sum += it as f64 / steps as f64);
            }
            let total = by_workload.entry(pod.workload.clone()).or_default();
            let mean = |first: usize| Resources::from_fn(|each| sum[first + each as usize]);
            *total = Total {
                requests: total.requests + mean(0),
                usage: total.usage + mean(2),
            };
        }
        let gaps = is_read.iter().filter(|it| !**it).count();
        Self {
            missing: (missing as f64 / present.max(1) as f64).max(gaps as f64 / steps as f64),
            totals: totals
                .into_iter()
                .zip(is_read)
                .map(|(total, is_read)| is_read.then_some(total))
                .collect(),
            history: history(pool).into(),
            replicas,
            used,
            changes,
            by_workload,
        }
    }

    /// By replica.
    pub(super) fn at(&self, step: usize) -> &[Sample] {
        &self.used[step * self.replicas..][..self.replicas]
    }

    /// The steps to choose by, and those to report on. The first day is only for the prediction.
    pub(super) fn halves(&self) -> [Range<usize>; 2] {
        let read: Vec<_> = (0..self.totals.len())
            .filter(|step| self.totals[*step].is_some())
            .collect();
        let (middle, end) = (
            read.get(read.len() / 2).copied().unwrap_or(0),
            self.totals.len(),
        );
        let start = if read.len() >= 4 * DAY {
            read[DAY + 1]
        } else {
            0
        };
        [start..middle.max(1), middle..end]
    }
}

/// What the mean pod of each workload has used, as an agent keeps it.
fn history(pool: &Pool) -> History {
    let mut tracks = BTreeMap::<_, Vec<_>>::new();
    pool.replicas
        .iter()
        .for_each(|it| tracks.entry(&it.pod.workload).or_default().push(&it.track));
    let all = tracks.into_iter().map(|(workload, tracks)| {
        let mean = |resource, step| {
            let read = tracks.iter().filter_map(|track| match resource {
                Resource::Cpu => track.at(step)?.cpu().map(Amount::as_f64),
                Resource::Memory => track.at(step)?.memory().map(Amount::as_f64),
            });
            let (sum, most, count) = read.fold((0.0, 0.0, 0.0), |(sum, most, count), it| {
                (sum + it, it.max(most), count + 1.0)
            });
            (count > 0.0).then(|| {
                if resource == Resource::Cpu {
                    sum / count
                } else {
                    most
                }
            })
        };
        (workload.clone(), Series::whole(pool.steps, mean))
    });
    History::of_all(all.collect())
}
