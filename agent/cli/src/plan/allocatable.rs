//! The `plimsoll plan allocatable` command, which shows how a cloud provider's kubelet divides one
//! machine between its reservations and pods.

use anyhow::{Result, ensure};
use plimsoll_core::model::{BYTES_PER_MIB, Bytes, Millicores, quantity};
use plimsoll_offline::plan::{
    AllocatableBreakdown, MachineSpec, ReservationProfile, ResourceBreakdown,
};
use serde_json::json;

use crate::output::{Output, table};

/// A machine's memory below this size was written without its unit.
const MIN_MEMORY: Bytes = Bytes(64 << 20);
const HEADER: &str = "RESOURCE CAPACITY KUBE-RESERVED SYSTEM-RESERVED EVICTION ALLOCATABLE LEFT";

#[derive(clap::Args)]
pub(crate) struct AllocatableOptions {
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

pub(super) fn run(options: &AllocatableOptions) -> Result<()> {
    ensure!(options.cpu.0 > 0, "--cpu: a machine has more than 0 cores");
    check_memory_size("--memory", options.memory)?;
    if let Some(capacity) = options.capacity_memory {
        check_memory_size("--capacity-memory", capacity)?;
    }

    let machine = MachineSpec {
        cpu: options.cpu,
        nominal_memory: options.memory,
        capacity_memory: options.capacity_memory,
        max_pods: options.max_pods,
        disk: options.ephemeral_storage,
        is_arm: options.arch == "arm64",
    };
    let breakdown = options.profile.breakdown(&machine);

    let result = json!({
        "cpuMillis": breakdown.cpu.allocatable,
        "memoryBytes": breakdown.memory.allocatable,
        "ephemeralStorageBytes": breakdown.ephemeral_storage.map(|storage| storage.allocatable),
        "pods": breakdown.pods,
        "estimated": options.capacity_memory.is_none(),
        "breakdown": breakdown,
    });
    let mut lines = breakdown_table(&breakdown);
    lines.extend(assumptions(options.profile, &machine));
    options.output.print(&result, &lines)
}

fn check_memory_size(flag: &str, size: Bytes) -> Result<()> {
    ensure!(
        size >= MIN_MEMORY,
        "{flag}: that is under {MIN_MEMORY}; write it with its unit, like 8Gi"
    );
    Ok(())
}

fn breakdown_table(breakdown: &AllocatableBreakdown) -> Vec<String> {
    let mut rows = vec![
        row("cpu", breakdown.cpu, |millis| {
            Millicores(millis).to_string()
        }),
        row("memory", breakdown.memory, exact_quantity),
    ];
    if let Some(storage) = breakdown.ephemeral_storage {
        rows.push(row("ephemeral-storage", storage, exact_quantity));
    }

    let pods = ResourceBreakdown {
        capacity: breakdown.pods,
        allocatable: breakdown.pods,
        ..ResourceBreakdown::default()
    };
    rows.push(row("pods", pods, |count| count.to_string()));

    table(HEADER, rows)
}

fn row(name: &str, resource: ResourceBreakdown, format_amount: fn(u64) -> String) -> Vec<String> {
    let percent_left = 100.0 * resource.allocatable as f64 / resource.capacity.max(1) as f64;
    vec![
        name.to_owned(),
        format_amount(resource.capacity),
        format_amount(resource.kube_reserved),
        format_amount(resource.system_reserved),
        format_amount(resource.eviction_threshold),
        format_amount(resource.allocatable),
        format!("{percent_left:.0}%"),
    ]
}

/// Formats a size in the largest unit that loses nothing, so that it compares with a Node's status.
fn exact_quantity(bytes: u64) -> String {
    const KIB: u64 = 1 << 10;

    if bytes.is_multiple_of(BYTES_PER_MIB) {
        Bytes(bytes).to_string()
    } else if bytes.is_multiple_of(KIB) {
        format!("{}Ki", bytes / KIB)
    } else {
        bytes.to_string()
    }
}

/// Says what was assumed for each flag that the user left out.
fn assumptions(profile: ReservationProfile, machine: &MachineSpec) -> Vec<String> {
    let mut lines = Vec::new();
    if machine.capacity_memory.is_none() {
        lines.push(
            "The memory capacity is an estimate, 7.5% under the nominal size; give a node's own with --capacity-memory.",
        );
    }
    if machine.max_pods.is_none() {
        lines.push("The pod limit is kubelet's default; give another with --max-pods.");
    }
    if machine.disk.is_none() {
        lines.push("For ephemeral storage, give its capacity with --ephemeral-storage.");
    } else if matches!(profile, ReservationProfile::Gke) {
        lines.push("GKE reserves storage by the boot disk's size as sold, which is estimated from the capacity.");
    }
    lines.into_iter().map(String::from).collect()
}
