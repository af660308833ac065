//! Writes a small BTF for aya, which needs only the IDs of the tracepoints that it attaches to.

use anyhow::Result;
use bytes::BufMut;

use super::{
    format::{HEADER_BYTES, KIND_SHIFT, MAGIC, VERSION, kind},
    index::{BtfIndex, tracepoint_type_name},
};

/// A type's name, `info` and target. This one is a nameless `void *`, and only takes up an ID.
const FILLER: [u32; 3] = [0, kind::PTR << KIND_SHIFT, 0];

/// Returns BTF that names these tracepoints under the kernel's own IDs, and describes nothing else.
pub(crate) fn tracepoint_outline<'a>(
    kernel: &BtfIndex,
    tracepoints: impl Iterator<Item = &'a str>,
) -> Result<Vec<u8>> {
    let mut types = Vec::new();
    // The string at offset 0 is the empty one.
    let mut strings = vec![0];

    for tracepoint in tracepoints {
        let name = tracepoint_type_name(tracepoint);

        // A type's ID is its position, counted from 1.
        let id = kernel.type_id(kind::TYPEDEF, &name)? as usize;
        if types.len() < id {
            types.resize(id, FILLER);
        }
        types[id - 1] = [strings.len() as u32, kind::TYPEDEF << KIND_SHIFT, 0];

        strings.extend(name.bytes());
        strings.push(0);
    }

    Ok(assemble(types.as_flattened(), &strings))
}

/// Puts a header before a type section and a string section.
pub(super) fn assemble(types: &[u32], strings: &[u8]) -> Vec<u8> {
    let types: &[u8] = bytemuck::cast_slice(types);
    let flags = 0;
    let types_offset = 0;
    let strings_offset = types.len() as u32;

    let mut raw = Vec::new();
    raw.put_u16_ne(MAGIC);
    raw.put_u8(VERSION);
    raw.put_u8(flags);
    raw.put_u32_ne(HEADER_BYTES);
    raw.put_u32_ne(types_offset);
    raw.put_u32_ne(types.len() as u32);
    raw.put_u32_ne(strings_offset);
    raw.put_u32_ne(strings.len() as u32);

    raw.put_slice(types);
    raw.put_slice(strings);
    raw
}
