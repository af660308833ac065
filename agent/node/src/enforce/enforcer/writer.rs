//! The Enforcer's way of writing a setting, in which a failure is recorded and not returned.
//!
//! One cgroup that cannot be written must not keep the others from getting their settings.

use anyhow::Result;

use crate::{
    cgroup::{Cgroup, CgroupSetting, KubepodsTree},
    enforce::{cgroups::CgroupWriter, failures::WriteFailures},
};

/// A [`CgroupWriter`] whose failures are counted and logged.
pub(super) struct LoggingWriter {
    pub(super) cgroups: CgroupWriter,
    pub(super) failures: WriteFailures,
}

impl LoggingWriter {
    pub(super) fn new(tree: KubepodsTree) -> Result<Self> {
        Ok(Self {
            cgroups: CgroupWriter::new(tree)?,
            failures: WriteFailures::default(),
        })
    }

    pub(super) fn tree(&self) -> &KubepodsTree {
        self.cgroups.tree()
    }

    /// Makes the cgroup hold this setting, and returns whether the setting was written.
    pub(super) fn set(&mut self, cgroup: &Cgroup, setting: CgroupSetting) -> bool {
        let result = self.cgroups.set(cgroup, setting);
        self.record(cgroup, setting, result).unwrap_or(false)
    }

    /// Makes the cgroup hold this setting, without telling systemd.
    pub(super) fn set_file_only(&mut self, cgroup: &Cgroup, setting: CgroupSetting) {
        let result = self.cgroups.set_file_only(cgroup, setting);
        self.record(cgroup, setting, result);
    }

    fn record(
        &mut self,
        cgroup: &Cgroup,
        setting: CgroupSetting,
        result: Result<bool>,
    ) -> Option<bool> {
        let name = match setting {
            CgroupSetting::Quota(_) => "quota",
            CgroupSetting::Weight(_) => "weight",
            CgroupSetting::Idle(_) => "idle class",
            CgroupSetting::MemoryLimit(_) => "memory limit",
        };
        let action = format_args!("set the {name} of {}", cgroup.name());
        self.failures.record(action, result)
    }
}
