//! Tests of the providers' reservations, against the values that real nodes have shown.

use super::{on_demand, plan_with};
use crate::plan::{MachineSpec, ReservationProfile};
use plimsoll_core::model::{Bytes, Millicores};

fn machine(cores: u64, nominal_mib: u64, capacity_kib: u64, max_pods: u64) -> MachineSpec {
    MachineSpec {
        cpu: Millicores(1000 * cores),
        nominal_memory: Bytes(nominal_mib << 20),
        capacity_memory: Some(Bytes(capacity_kib << 10)),
        max_pods: Some(max_pods),
        ..MachineSpec::default()
    }
}

#[test]
fn published_nodes_have_exactly_the_computed_allocatable() {
    use ReservationProfile::{Aks129, AksLegacy, AksLegacyWindows, Eks, Gke};

    for (profile, machine, allocatable_millicores, allocatable_kib) in [
        (AksLegacy, machine(2, 7168, 7_113_660, 110), 1900, 4_668_348),
        (AksLegacy, machine(2, 4096, 4_025_836, 110), 1900, 2_209_260),
        (
            AksLegacyWindows,
            machine(2, 7168, 7_339_572, 30),
            1900,
            3_565_108,
        ),
        (Aks129, machine(2, 8192, 8_129_936, 110), 1900, 5_930_384),
        (Gke, machine(4, 32_768, 32_880_872, 110), 3920, 29_085_928),
        (
            Gke,
            machine(16, 65_536, 65_848_292, 110),
            15_890,
            60_040_164,
        ),
        (Eks, machine(4, 32_768, 32_313_744, 58), 3920, 31_296_912),
    ] {
        let breakdown = profile.breakdown(&machine);

        assert_eq!(
            breakdown.cpu.allocatable, allocatable_millicores,
            "{profile:?}"
        );
        assert_eq!(
            breakdown.memory.allocatable,
            allocatable_kib << 10,
            "{profile:?}"
        );
    }
}

#[test]
fn allocatable_storage_is_right_to_the_byte() {
    let machine = MachineSpec {
        disk: Some(Bytes(101_445_900 << 10)),
        ..MachineSpec::default()
    };

    let breakdown = ReservationProfile::AksLegacy.breakdown(&machine);

    assert_eq!(
        breakdown.ephemeral_storage.unwrap().allocatable,
        93_492_541_286
    );
}

#[test]
fn the_estimated_allocatable_is_karpenters() {
    let plan = plan_with(&[]);

    let amd64 = on_demand(&plan, "m5.large").allocatable;
    let arm64 = on_demand(&plan, "m6g.large").allocatable;
    assert_eq!(amd64.to_string(), "cpu 1930m, memory 6903Mi");
    assert_eq!(arm64.to_string(), "cpu 1930m, memory 6844Mi");
}
