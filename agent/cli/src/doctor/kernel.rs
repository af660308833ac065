//! Checks the kernel's version and its support for eBPF, on a node or on this machine.

use plimsoll_core::report::{LOCKDOWN, REALTIME};

use super::checkup::Checkup;

/// The major and minor version of the oldest supported kernel.
const MIN_KERNEL_VERSION: [u32; 2] = [5, 15];

/// Checks a kernel release such as `6.8.0-45-generic`.
pub(super) fn check_version(subject: &str, release: &str, checkup: &mut Checkup) {
    let version: Vec<u32> = release
        .split(|character: char| !character.is_ascii_digit())
        .take(MIN_KERNEL_VERSION.len())
        .filter_map(|number| number.parse().ok())
        .collect();

    let message = format!("Linux {release}");
    if version.as_slice() < MIN_KERNEL_VERSION.as_slice() {
        let fix = "use Linux 5.15 or later, which the idle class and the kernel programs need";
        checkup.warn("kernel", subject, message, fix);
    } else {
        checkup.pass("kernel", subject, message);
    }
}

/// Records whether the eBPF programs load. `failure` is the reason if they do not.
pub(super) fn check_ebpf(subject: &str, failure: Option<&str>, checkup: &mut Checkup) {
    let Some(failure) = failure else {
        checkup.pass("eBPF", subject, "BTF is there, and the programs load");
        return;
    };

    // An agent reports the failure only as text, in which these two causes have fixed wordings.
    let fix = if failure.contains(LOCKDOWN) {
        "boot with lockdown=integrity; cgroup files are read meanwhile"
    } else if failure.contains(REALTIME) {
        "use Linux 6.12, or agent.sensor=ebpf if CVE-2024-50138 is fixed; cgroup files are read \
         meanwhile"
    } else {
        "run as root, with CONFIG_DEBUG_INFO_BTF; cgroup files are read meanwhile"
    };
    checkup.warn("eBPF", subject, failure, fix);
}
