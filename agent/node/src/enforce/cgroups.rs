//! Writes the settings of best-effort cgroups, and refuses any other.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};

use super::systemd::Systemd;
use crate::cgroup::{Cgroup, Driver, Error, Knob, Shares, Tree};
use plimsoll_core::model::Millicores;

pub(super) struct Writer {
    pub tree: Tree,
    pub systemd: Option<Systemd>,
    /// On v1 no child's quota may be above its parent's. Such a limit waits here, with the child
    /// bound by the parent alone, until the parent is high enough again.
    set_aside: BTreeMap<Cgroup, Millicores>,
}

impl Writer {
    pub(super) fn new(tree: Tree) -> Result<Self> {
        let systemd =
            (tree.driver == Driver::Systemd).then(|| Systemd::start(tree.mounts.cpu.clone()));
        Ok(Self {
            systemd: systemd.transpose()?,
            tree,
            set_aside: BTreeMap::new(),
        })
    }

    /// Reads the setting back, and writes it if it differs. A cgroup that is gone needs nothing.
    pub(super) fn ensure(&mut self, cgroup: &Cgroup, knob: Knob) -> Result<bool> {
        let written = self.ensure_file(cgroup, knob)?;
        if written {
            self.tell_systemd(cgroup, knob);
        }
        Ok(written)
    }

    /// The same without telling systemd, which may then undo it.
    pub(super) fn ensure_file(&mut self, cgroup: &Cgroup, knob: Knob) -> Result<bool> {
        ensure!(
            cgroup.0.starts_with(&self.tree.best_effort.0),
            "{cgroup:?} is not best-effort"
        );
        let is_root = *cgroup == self.tree.best_effort;
        match self.write(cgroup, self.storable(knob), is_root) {
            Err(error) if error.is_gone() => Ok(false),
            outcome => Ok(outcome?),
        }
    }

    pub(super) fn tell_systemd(&self, cgroup: &Cgroup, knob: Knob) {
        // A limit that is set aside would be refused to systemd too.
        let is_set_aside = matches!(knob, Knob::Quota(_)) && self.set_aside.contains_key(cgroup);
        if let Some(systemd) = &self.systemd
            && !is_set_aside
        {
            let routine = *cgroup == self.tree.best_effort && matches!(knob, Knob::Quota(Some(_)));
            systemd.set(cgroup, self.storable(knob), !routine);
        }
    }

    /// Systemd stores a quota in whole percent.
    pub(super) fn storable(&self, knob: Knob) -> Knob {
        match knob {
            Knob::Quota(Some(Millicores(millis))) if self.systemd.is_some() => {
                Knob::Quota(Some(Millicores(millis.max(10) / 10 * 10)))
            }
            other => other,
        }
    }

    fn write(&mut self, cgroup: &Cgroup, knob: Knob, is_root: bool) -> Result<bool, Error> {
        let mounts = &self.tree.mounts;
        if mounts.holds(cgroup, knob)? {
            return Ok(false);
        }
        match (mounts.write(cgroup, knob), knob) {
            (Err(error), Knob::Quota(Some(quota))) if error.is_refused() && !mounts.cpu.v2 => {
                if !is_root {
                    self.set_aside.insert(cgroup.clone(), quota);
                    return Ok(false);
                }
                for child in mounts.cpu.descendants(cgroup) {
                    if let Ok(Some(limit)) = mounts.quota(&child)
                        && limit > quota
                        && mounts.write(&child, Knob::Quota(None)).is_ok()
                    {
                        self.set_aside.insert(child, limit);
                    }
                }
                mounts.write(cgroup, knob)?;
            }
            (Err(error), _) => return Err(error),
            // Leaving the idle class resets the weight to the default, far above kubelet's.
            (Ok(()), Knob::Idle(false)) => mounts.write(cgroup, Knob::Weight(Shares::LEAST))?,
            // A newer limit replaces one that was waiting.
            (Ok(()), Knob::Quota(_)) => drop(self.set_aside.remove(cgroup)),
            (Ok(()), _) => {}
        }
        if let (true, Knob::Quota(quota)) = (is_root, knob) {
            let restore = |child: &_, limit| mounts.write(child, Knob::Quota(Some(limit)));
            self.set_aside.retain(
                |child, limit| match quota.is_some_and(|quota| *limit > quota) {
                    true => mounts.cpu.id_of(child).is_some(),
                    false => restore(child, *limit).is_err_and(|error| !error.is_gone()),
                },
            );
        }
        Ok(true)
    }
}
