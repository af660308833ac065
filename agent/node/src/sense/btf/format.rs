//! The binary format of BTF, as in the kernel's `include/uapi/linux/btf.h`.

use anyhow::{Context, Result, bail};
use bytes::Buf;

pub(super) const MAGIC: u16 = 0xeb9f;
pub(super) const VERSION: u8 = 1;
pub(super) const HEADER_BYTES: u32 = 24;

/// A type's `info` word has its kind above this bit, and its number of entries below.
pub(super) const KIND_SHIFT: u32 = 24;
const KIND_MASK: u32 = 0x7f;
const ENTRY_COUNT_MASK: u32 = 0xff_ffff;
/// A bitfield has its width in the high bits of its member's offset.
const BIT_OFFSET_MASK: u32 = 0xff_ffff;

/// The values of `BTF_KIND_*`.
pub(super) mod kind {
    pub(crate) const INT: u32 = 1;
    pub(crate) const PTR: u32 = 2;
    pub(crate) const ARRAY: u32 = 3;
    pub(crate) const STRUCT: u32 = 4;
    pub(crate) const UNION: u32 = 5;
    pub(crate) const ENUM: u32 = 6;
    pub(crate) const FWD: u32 = 7;
    pub(crate) const TYPEDEF: u32 = 8;
    pub(crate) const VOLATILE: u32 = 9;
    pub(crate) const CONST: u32 = 10;
    pub(crate) const RESTRICT: u32 = 11;
    pub(crate) const FUNC: u32 = 12;
    pub(crate) const FUNC_PROTO: u32 = 13;
    pub(crate) const VAR: u32 = 14;
    pub(crate) const DATASEC: u32 = 15;
    pub(crate) const FLOAT: u32 = 16;
    pub(crate) const DECL_TAG: u32 = 17;
    pub(crate) const TYPE_TAG: u32 = 18;
    pub(crate) const ENUM64: u32 = 19;
}

/// One `struct btf_type`, with the entries that follow it.
#[derive(Clone, Copy)]
pub(super) struct BtfType<'a> {
    /// The offset of the type's name in the string section.
    pub(super) name: u32,
    pub(super) kind: u32,
    /// For a pointer or an alias, the ID of the type that it refers to.
    pub(super) target: u32,
    /// The members, enumerators or parameters.
    entries: &'a [u8],
}

/// One member of a struct or a union.
pub(super) struct BtfMember {
    /// The offset of the member's name in the string section, which is 0 for an anonymous one.
    pub(super) name: u32,
    pub(super) type_id: u32,
    pub(super) byte_offset: u32,
}

impl<'a> BtfType<'a> {
    /// Reads one type from the start of `rest`, and advances past it.
    pub(super) fn read(rest: &mut &'a [u8]) -> Result<Self> {
        let name = rest.try_get_u32_ne()?;
        let info = rest.try_get_u32_ne()?;
        let target = rest.try_get_u32_ne()?;

        let kind = (info >> KIND_SHIFT) & KIND_MASK;
        let count = (info & ENTRY_COUNT_MASK) as usize;
        let entry_bytes = match kind {
            kind::PTR
            | kind::FWD
            | kind::TYPEDEF
            | kind::VOLATILE
            | kind::CONST
            | kind::RESTRICT
            | kind::FUNC
            | kind::FLOAT
            | kind::TYPE_TAG => 0,
            kind::INT | kind::VAR | kind::DECL_TAG => 4,
            kind::ARRAY => 12,
            kind::ENUM | kind::FUNC_PROTO => 8 * count,
            kind::STRUCT | kind::UNION | kind::DATASEC | kind::ENUM64 => 12 * count,
            _ => bail!("it has a type of unknown kind {kind}"),
        };
        let entries = rest.split_off(..entry_bytes).context("it is cut short")?;

        Ok(Self {
            name,
            kind,
            target,
            entries,
        })
    }

    /// Whether this is a typedef, a qualifier or a tag, which stands for its target.
    pub(super) fn is_alias(self) -> bool {
        matches!(
            self.kind,
            kind::TYPEDEF | kind::VOLATILE | kind::CONST | kind::RESTRICT | kind::TYPE_TAG
        )
    }

    /// The members of a struct or a union.
    pub(super) fn members(self) -> impl Iterator<Item = BtfMember> + use<'a> {
        self.entries.chunks_exact(12).map(|mut entry| BtfMember {
            name: entry.get_u32_ne(),
            type_id: entry.get_u32_ne(),
            byte_offset: (entry.get_u32_ne() & BIT_OFFSET_MASK) / 8,
        })
    }

    /// The name's offset and the value of each enumerator, or the name's offset and the type's ID of
    /// each parameter.
    pub(super) fn named_values(self) -> impl Iterator<Item = (u32, u32)> + use<'a> {
        self.entries.chunks_exact(8).map(|mut entry| {
            let name = entry.get_u32_ne();
            let value = entry.get_u32_ne();
            (name, value)
        })
    }
}
