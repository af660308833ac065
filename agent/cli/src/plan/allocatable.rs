//! `plimsoll plan allocatable`

use anyhow::{Result, ensure};
use serde_json::json;

use crate::output::{Output, table};
use plimsoll_core::model::{Bytes, Millicores, quantity};
use plimsoll_offline::plan::{
    AllocatableBreakdown, MachineSpec, ReservationProfile, ResourceBreakdown,
};

#[derive(clap::Args)]
pub(crate) struct Options {
    /// Whose reservations to apply
    #[arg(long, value_enum)]
    profile: ReservationProfile,
    /// The machine's cores
    #[arg(long, value_name = "N", value_parser = quantity::cpu)]
    cpu: Millicores,
    /// Its nominal memory, as it is sold, such as 8Gi
    #[arg(long, value_name = "Q", value_parser = quantity::memory)]
    memory: Bytes,
    /// The memory capacity that its kubelet reports [default: an estimate]
    #[arg(long, value_name = "Q", value_parser = quantity::memory)]
    capacity_memory: Option<Bytes>,
    /// Its pod limit; for eks, the one that its network interfaces give
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    #[arg(required_if_eq_any = [("profile", "eks"), ("profile", "aks-1.29")])]
    max_pods: Option<u64>,
    /// The ephemeral storage capacity that its kubelet reports
    #[arg(long, value_name = "Q", value_parser = quantity::memory)]
    ephemeral_storage: Option<Bytes>,
    /// Its architecture, which the estimate depends on
    #[arg(long, value_parser = ["amd64", "arm64"], default_value = "amd64")]
    arch: String,
    #[command(flatten)]
    output: Output,
}

pub(super) fn run(options: &Options) -> Result<()> {
    let &Options {
        cpu,
        memory,
        capacity_memory,
        max_pods,
        ephemeral_storage: disk,
        ..
    } = options;
    ensure!(cpu.0 > 0, "--cpu: a machine has more than 0 cores");
    for (flag, size) in [
        ("--memory", Some(memory)),
        ("--capacity-memory", capacity_memory),
    ] {
        let is_plausible = size.is_none_or(|size| size.0 >= 64 << 20);
        ensure!(
            is_plausible,
            "{flag}: that is under 64Mi; write it with its unit, like 8Gi"
        );
    }
    let is_arm = options.arch == "arm64";
    let machine = MachineSpec {
        cpu,
        nominal_memory: memory,
        capacity_memory,
        max_pods,
        disk,
        is_arm,
    };
    let breakdown = options.profile.breakdown(&machine);
    let result = json!({
        "cpuMillis": breakdown.cpu.allocatable,
        "memoryBytes": breakdown.memory.allocatable,
        "ephemeralStorageBytes": breakdown.ephemeral_storage.map(|storage| storage.allocatable),
        "pods": breakdown.pods,
        "estimated": capacity_memory.is_none(),
        "breakdown": breakdown,
    });
    options.output.print(&result, &lines(&machine, &breakdown))
}

fn lines(machine: &MachineSpec, breakdown: &AllocatableBreakdown) -> Vec<String> {
    let row = |name: &str, split: ResourceBreakdown, show: fn(u64) -> String| {
        let ResourceBreakdown {
            capacity,
            kube_reserved,
            system_reserved,
            eviction_threshold,
            allocatable,
        } = split;
        let figures = [
            capacity,
            kube_reserved,
            system_reserved,
            eviction_threshold,
            allocatable,
        ]
        .map(show);
        let share = format!(
            "{:.0}%",
            100.0 * allocatable as f64 / capacity.max(1) as f64
        );
        [vec![name.into()], figures.into(), vec![share]].concat()
    };
    let bytes = |bytes: u64| match bytes.trailing_zeros() {
        20.. => Bytes(bytes).to_string(),
        10.. => format!("{}Ki", bytes >> 10),
        _ => bytes.to_string(),
    };
    let pods = ResourceBreakdown {
        capacity: breakdown.pods,
        allocatable: breakdown.pods,
        ..ResourceBreakdown::default()
    };
    let rows = [
        Some(row("cpu", breakdown.cpu, |millis| {
            Millicores(millis).to_string()
        })),
        Some(row("memory", breakdown.memory, bytes)),
        breakdown
            .ephemeral_storage
            .map(|storage| row("ephemeral-storage", storage, bytes)),
        Some(row("pods", pods, |count| count.to_string())),
    ];
    let header = "RESOURCE CAPACITY KUBE-RESERVED SYSTEM-RESERVED EVICTION ALLOCATABLE LEFT";
    let mut lines = table(header, rows.into_iter().flatten());
    if machine.capacity_memory.is_none() {
        lines.push("The memory capacity is an estimate, 7.5% under the nominal size; give a node's own with --capacity-memory.".into());
    }
    if machine.max_pods.is_none() {
        lines.push("The pod limit is kubelet's default; give another with --max-pods.".into());
    }
    if machine.disk.is_none() {
        lines.push("For ephemeral storage, give its capacity with --ephemeral-storage.".into());
    }
    lines
}
