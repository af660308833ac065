//! The week of a node's pods, added up. It follows new slots and changes of the pods, so that
//! one pod's coming or going costs one week's work, and not that of all.

use std::collections::BTreeMap;

use super::history::{DAY, History, Slot, WEEK};
use crate::model::{Resource, Workload};

/// While some pod has a day of history, the others are looked at again this often.
const RECHECK_SLOTS: i64 = 12;
/// It is quicker to begin afresh than to follow more slots than this at once.
const LONGEST_STRIDE: i64 = DAY as i64;

/// How many pods each workload has.
pub(crate) type Counts<'a> = BTreeMap<&'a Workload, usize>;

#[derive(Clone, Copy)]
struct Member {
    pods: usize,
    /// When its week was added. It has had a reading in each slot since. Absent without a day of history.
    added: Option<Slot>,
}

#[derive(Default)]
pub(crate) struct Sum {
    members: BTreeMap<Workload, Member>,
    week: Vec<f64>,
    /// Of its two highest days.
    pub peaks: (f64, f64),
    built: Slot,
    rechecked: Slot,
    end: Slot,
    pub history_is_mature: bool,
}

impl Sum {
    pub(crate) fn knows(&self, workload: &Workload) -> bool {
        self.members
            .get(workload)
            .is_some_and(|member| member.added.is_some())
    }

    pub(crate) fn unknown(&self) -> impl Iterator<Item = &Workload> {
        self.members
            .iter()
            .filter(|(_, member)| member.added.is_none())
            .map(|each| each.0)
    }

    pub(crate) fn update(&mut self, source: (&History, Resource), end: Slot, counts: &Counts) {
        // Later readings change how gaps are filled, so it begins afresh each day.
        let follows = (0..=LONGEST_STRIDE).contains(&(end.0 - self.end.0))
            && end.0 - self.built.0 < DAY as i64;
        let mut changed = end != self.end || self.week.is_empty();
        if !follows
            || self.week.is_empty()
            || self.follow(source, end, counts, &mut changed).is_none()
        {
            *self = Self {
                week: vec![0.0; WEEK],
                built: end,
                end,
                ..Self::default()
            };
            (self.rechecked, changed) = (Slot(end.0 - RECHECK_SLOTS), true);
        }
        let is_due = end.0 - self.rechecked.0 >= RECHECK_SLOTS;
        let knows_any = |sum: &Self| sum.members.values().any(|member| member.added.is_some());
        if is_due || (changed && !knows_any(self)) {
            self.members.retain(|_, member| member.added.is_some());
        }
        if self.members.len() < counts.len() {
            for (&workload, &pods) in counts {
                if !self.members.contains_key(workload) {
                    let week = source.0.week(workload, source.1, end);
                    self.add(week.as_deref().unwrap_or_default(), pods as f64);
                    changed |= week.is_some();
                    self.members.insert(
                        workload.clone(),
                        Member {
                            pods,
                            added: week.map(|_| end),
                        },
                    );
                }
            }
        }
        self.rechecked = if is_due { end } else { self.rechecked };
        self.history_is_mature = knows_any(self)
            || if is_due {
                source.0.is_mature(source.1, end)
            } else {
                self.history_is_mature
            };
        if changed {
            let days = self.week.chunks(DAY).map(|day| {
                day.iter()
                    .fold(0.0, |most, it| if *it > most { *it } else { most })
            });
            self.peaks = days.fold((0.0, 0.0), |(highest, second), day| {
                (day.max(highest), day.min(highest).max(second))
            });
        }
    }

    /// Moves on to `end`, and takes out each member whose number has changed or that lacks a reading.
    /// Absent if one cannot be taken out.
    fn follow(
        &mut self,
        (history, resource): (&History, Resource),
        end: Slot,
        counts: &Counts,
        changed: &mut bool,
    ) -> Option<()> {
        let readings = |workload: &Workload, from: Slot, to: Slot| {
            let series = history.series(workload)?;
            Option::<Vec<_>>::from_iter(
                (from.0 + 1..=to.0).map(|slot| series.at(resource, Slot(slot))),
            )
        };
        let (mut latest, mut leaving) = (vec![0.0; (end.0 - self.end.0) as usize], Vec::new());
        for (workload, member) in &self.members {
            let stays = counts.get(workload) == Some(&member.pods);
            match member
                .added
                .filter(|_| stays)
                .map(|_| readings(workload, self.end, end))
            {
                Some(Some(read)) => latest
                    .iter_mut()
                    .zip(read)
                    .for_each(|(sum, it)| *sum += it * member.pods as f64),
                None if stays => {}
                _ => leaving.push((workload.clone(), *member)),
            }
        }
        for (workload, Member { pods, added }) in leaving {
            self.members.remove(&workload);
            if let Some(added) = added {
                let (week, since) = (
                    history.week(&workload, resource, added)?,
                    readings(&workload, added, self.end)?,
                );
                self.add(&[week.get(since.len()..)?, &since].concat(), -(pods as f64));
                *changed = true;
            }
        }
        self.week.drain(..latest.len());
        self.week.append(&mut latest);
        self.end = end;
        Some(())
    }

    fn add(&mut self, week: &[f64], pods: f64) {
        for (total, used) in self.week.iter_mut().zip(week) {
            *total += used * pods;
        }
    }
}
