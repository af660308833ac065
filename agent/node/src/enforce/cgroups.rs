//! Writes the settings of best-effort cgroups, and refuses to write to any other cgroup.
//!
//! Each setting is read first, and written only if it differs. The writer also deals with two
//! things that would get in the way: systemd, which undoes a change that it was not told about, and
//! cgroup v1, which does not allow a child's quota to be above its parent's.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use plimsoll_core::model::{CpuBandwidth, Millicores};

use super::{
    memory_limit::MemoryLimitWriter,
    systemd::{Systemd, Urgency},
};
use crate::cgroup::{Cgroup, CgroupDriver, CgroupSetting, Error, KubepodsTree, Shares};

/// Systemd stores a quota in whole percent of a CPU.
const SYSTEMD_QUOTA_STEP: Millicores = Millicores(10);

/// Writes settings to the best-effort root and to the cgroups below it.
pub(super) struct CgroupWriter {
    tree: KubepodsTree,
    /// The connection to systemd, if kubelet uses the systemd cgroup driver.
    systemd: Option<Systemd>,
    /// The CPU limits that cgroup v1 does not allow yet, because they are above the parent's quota.
    /// Until that quota is high enough again, each of these cgroups is bound by its parent alone.
    deferred_limits: BTreeMap<Cgroup, CpuBandwidth>,
    memory_limits: MemoryLimitWriter,
}

impl CgroupWriter {
    pub(super) fn new(tree: KubepodsTree) -> Result<Self> {
        let systemd = if tree.driver == CgroupDriver::Systemd {
            Some(Systemd::start(tree.mounts.cpu.clone())?)
        } else {
            None
        };

        Ok(Self {
            tree,
            systemd,
            deferred_limits: BTreeMap::new(),
            memory_limits: MemoryLimitWriter::default(),
        })
    }

    pub(super) fn tree(&self) -> &KubepodsTree {
        &self.tree
    }

    pub(super) fn systemd(&self) -> Option<&Systemd> {
        self.systemd.as_ref()
    }

    /// Makes the cgroup hold this setting, and tells systemd of any change. Returns whether the
    /// setting was written. A cgroup that has been removed needs nothing, and is not an error.
    pub(super) fn set(&mut self, cgroup: &Cgroup, setting: CgroupSetting) -> Result<bool> {
        let written = self.set_file_only(cgroup, setting)?;

        if written {
            // The root's quota changes many times a second, so systemd gets only the latest.
            let is_root = *cgroup == self.tree.best_effort;
            let urgency = if is_root && matches!(setting, CgroupSetting::Quota(Some(_))) {
                Urgency::Routine
            } else {
                Urgency::Immediate
            };
            self.notify_systemd(cgroup, setting, urgency);
        }
        Ok(written)
    }

    /// Does what [`Self::set`] does, but without telling systemd, which may then undo it.
    pub(super) fn set_file_only(
        &mut self,
        cgroup: &Cgroup,
        setting: CgroupSetting,
    ) -> Result<bool> {
        ensure!(
            cgroup.0.starts_with(&self.tree.best_effort.0),
            "{cgroup:?} is not best-effort"
        );

        match self.write_if_different(cgroup, self.round_for_systemd(setting)) {
            Ok(written) => Ok(written),
            Err(error) if error.is_gone() => Ok(false),
            Err(error) => Err(error.into()),
        }
    }

    /// Sets the matching property of the cgroup's unit, if systemd manages the cgroups.
    pub(super) fn notify_systemd(&self, cgroup: &Cgroup, setting: CgroupSetting, urgency: Urgency) {
        let Some(systemd) = &self.systemd else {
            return;
        };

        // The kernel would refuse a deferred limit from systemd too.
        if matches!(setting, CgroupSetting::Quota(_)) && self.deferred_limits.contains_key(cgroup) {
            return;
        }

        // Systemd would write a memory limit that is not in force yet, and block as it reclaims.
        if matches!(setting, CgroupSetting::MemoryLimit(_))
            && !self.tree.mounts.holds(cgroup, setting).unwrap_or(false)
        {
            return;
        }

        systemd.set(cgroup, self.round_for_systemd(setting), urgency);

        // Only the root ever has a period other than the default.
        if *cgroup == self.tree.best_effort
            && let Some(period) = setting.period()
        {
            systemd.set_period(cgroup, period, urgency);
        }
    }

    /// Rounds a quota down to a value that systemd can store, but never to zero.
    fn round_for_systemd(&self, setting: CgroupSetting) -> CgroupSetting {
        match setting {
            CgroupSetting::Quota(Some(quota)) if self.systemd.is_some() => {
                let steps = (quota.limit.0 / SYSTEMD_QUOTA_STEP.0).max(1);
                let limit = Millicores(steps * SYSTEMD_QUOTA_STEP.0);
                CgroupSetting::Quota(Some(CpuBandwidth { limit, ..quota }))
            }
            other => other,
        }
    }

    /// Returns whether the setting was written.
    fn write_if_different(
        &mut self,
        cgroup: &Cgroup,
        setting: CgroupSetting,
    ) -> Result<bool, Error> {
        let mounts = &self.tree.mounts;
        if mounts.holds(cgroup, setting)? {
            return Ok(false);
        }

        match setting {
            CgroupSetting::Quota(quota) if *cgroup == self.tree.best_effort => {
                self.write_root_quota(quota)?;
            }
            CgroupSetting::Quota(limit) => return self.write_or_defer_limit(cgroup, limit),
            CgroupSetting::Idle(false) => {
                mounts.write(cgroup, setting)?;
                // Leaving the idle class resets the weight to the default, far above kubelet's.
                mounts.write(cgroup, CgroupSetting::Weight(Shares::LEAST))?;
            }
            CgroupSetting::MemoryLimit(Some(limit)) => {
                self.memory_limits.write(mounts, cgroup, limit)?;
            }
            CgroupSetting::Idle(true)
            | CgroupSetting::Weight(_)
            | CgroupSetting::MemoryLimit(None) => {
                mounts.write(cgroup, setting)?;
            }
        }
        Ok(true)
    }

    /// Writes the quota of the best-effort root. On v1, limits below the root must make way for it.
    fn write_root_quota(&mut self, quota: Option<CpuBandwidth>) -> Result<(), Error> {
        let write = |tree: &KubepodsTree| {
            tree.mounts
                .write(&tree.best_effort, CgroupSetting::Quota(quota))
        };

        if let Err(error) = write(&self.tree) {
            match quota {
                Some(quota) if self.is_v1_nesting_conflict(&error) => {
                    self.defer_limits_above(quota.limit);
                    write(&self.tree)?;
                }
                _ => return Err(error),
            }
        }

        self.restore_deferred_limits(quota.map(|quota| quota.limit));
        Ok(())
    }

    /// Writes the CPU limit of a pod or a container. Returns false if it had to be deferred.
    fn write_or_defer_limit(
        &mut self,
        cgroup: &Cgroup,
        limit: Option<CpuBandwidth>,
    ) -> Result<bool, Error> {
        let Err(error) = self.tree.mounts.write(cgroup, CgroupSetting::Quota(limit)) else {
            // The new limit supersedes any that was deferred.
            self.deferred_limits.remove(cgroup);
            return Ok(true);
        };

        match limit {
            Some(limit) if self.is_v1_nesting_conflict(&error) => {
                self.deferred_limits.insert(cgroup.clone(), limit);
                Ok(false)
            }
            _ => Err(error),
        }
    }

    /// Whether a write of a quota failed because it would put a child above its parent on v1.
    fn is_v1_nesting_conflict(&self, error: &Error) -> bool {
        error.is_refused() && !self.tree.mounts.cpu.v2
    }

    /// Removes each CPU limit below the root that is above `root_quota`, and keeps it for later.
    fn defer_limits_above(&mut self, root_quota: Millicores) {
        let mounts = &self.tree.mounts;

        for cgroup in mounts.cpu.descendants(&self.tree.best_effort) {
            if let Ok(Some(limit)) = mounts.quota(&cgroup)
                && limit > root_quota
                && mounts.write(&cgroup, CgroupSetting::Quota(None)).is_ok()
            {
                let deferred = CpuBandwidth::with_default_period(limit);
                self.deferred_limits.insert(cgroup, deferred);
            }
        }
    }

    /// Writes back each deferred limit that `root_quota` allows, and forgets removed cgroups.
    fn restore_deferred_limits(&mut self, root_quota: Option<Millicores>) {
        let mounts = &self.tree.mounts;

        self.deferred_limits.retain(|cgroup, deferred| {
            let is_still_too_high = root_quota.is_some_and(|quota| deferred.limit > quota);
            if is_still_too_high {
                return mounts.cpu.id_of(cgroup).is_some();
            }

            // A limit that cannot be written stays deferred, unless its cgroup is gone.
            let restored = mounts.write(cgroup, CgroupSetting::Quota(Some(*deferred)));
            restored.is_err_and(|error| !error.is_gone())
        });
    }
}
