//! Checks the kernel's version and its support for eBPF, on a node or on this machine.

use plimsoll_core::report::EbpfObstacle;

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
pub(super) fn check_ebpf(
    subject: &str,
    failure: Option<&str>,
    obstacle: Option<EbpfObstacle>,
    checkup: &mut Checkup,
) {
    let Some(failure) = failure else {
        checkup.pass("eBPF", subject, "BTF is there, and the programs load");
        return;
    };

    let fix = match obstacle {
        Some(EbpfObstacle::Lockdown) => "boot with lockdown=integrity",
        Some(EbpfObstacle::OldRealTimeKernel) => {
            "use Linux 6.12, or agent.sensor=ebpf if CVE-2024-50138 is fixed"
        }
        None => "run as root, with CONFIG_DEBUG_INFO_BTF",
    };
    let message =
        format!("cgroup files are read instead, since the programs do not load: {failure}");
    checkup.warn("eBPF", subject, message, fix);
}
