//! The BTF reader, on a small sample that is written out word by word.

use super::{
    format::{HEADER_BYTES, KIND_SHIFT, kind},
    index::BtfIndex,
    outline::assemble,
};

const STRINGS: &[u8] = b"\0task\0pid\0pid2\0btf_trace_hit\0";
// The offsets of the names in `STRINGS`.
const ANONYMOUS: u32 = 0;
const TASK: u32 = 1;
const PID: u32 = 6;
const PID2: u32 = 10;
const TRACEPOINT: u32 = 15;

/// Describes `struct task { int pid; struct { int pid2 at byte 4 } at byte 8; }`, and a tracepoint
/// `hit` that takes an int.
fn sample() -> Vec<u8> {
    let info = |kind: u32, entries: u32| kind << KIND_SHIFT | entries;
    let types: [&[u32]; 6] = [
        &[ANONYMOUS, info(kind::INT, 0), 4, 32],
        &[ANONYMOUS, info(kind::STRUCT, 1), 8, PID2, 1, 32],
        &[TASK, info(kind::STRUCT, 2), 16, PID, 1, 0, ANONYMOUS, 2, 64],
        &[ANONYMOUS, info(kind::FUNC_PROTO, 2), 0, 0, 5, 0, 1],
        &[ANONYMOUS, info(kind::PTR, 0), 4],
        &[TRACEPOINT, info(kind::TYPEDEF, 0), 5],
    ];
    assemble(&types.concat(), STRINGS)
}

fn offset_of_pid2(raw: Vec<u8>) -> anyhow::Result<u32> {
    BtfIndex::parse(raw)?.offset("task", "pid2")
}

#[test]
fn finds_fields_in_anonymous_members_and_argument_types() {
    let btf = BtfIndex::parse(sample()).unwrap();

    assert_eq!(btf.offset("task", "pid").unwrap(), 0);
    assert_eq!(btf.offset("task", "pid2").unwrap(), 12);
    assert_eq!(btf.first_argument_kind("hit").unwrap(), kind::INT);
}

#[test]
fn a_prefix_of_a_name_is_not_that_name() {
    let btf = BtfIndex::parse(sample()).unwrap();

    let error = btf.offset("task", "pi").unwrap_err();

    assert_eq!(error.to_string(), "the kernel has no task.pi");
}

#[test]
fn data_that_is_cut_short_anywhere_is_refused() {
    let whole = sample();
    assert_eq!(offset_of_pid2(whole.clone()).unwrap(), 12);

    for length in 0..whole.len() {
        let cut = whole[..length].to_vec();
        assert!(offset_of_pid2(cut).is_err(), "cut to {length} bytes");
    }
}

#[test]
fn a_wrong_magic_number_and_an_unknown_kind_are_named() {
    let mut wrong_magic = sample();
    wrong_magic[0] ^= 1;
    let error = offset_of_pid2(wrong_magic).unwrap_err();
    assert_eq!(error.to_string(), "it is not BTF");

    let unknown_kind = assemble(&[ANONYMOUS, 99 << KIND_SHIFT, 0], STRINGS);
    let error = offset_of_pid2(unknown_kind).unwrap_err();
    assert_eq!(error.to_string(), "it has a type of unknown kind 99");
}

#[test]
fn no_damaged_byte_causes_a_panic_and_some_are_noticed() {
    let whole = sample();
    let mut refused_past_header = 0;

    for position in 0..whole.len() {
        for value in 0..=u8::MAX {
            let mut damaged = whole.clone();
            damaged[position] = value;
            if offset_of_pid2(damaged).is_err() && position >= HEADER_BYTES as usize {
                refused_past_header += 1;
            }
        }
    }

    assert!(refused_past_header > 0);
}
