//! Finds types and fields in raw BTF. It keeps only the position of each type, and copies none.

use std::ops::Range;

use anyhow::{Context, Result, ensure};
use bytes::Buf;

use super::format::{BtfType, MAGIC, kind};

/// How deep anonymous members and aliases may nest. The bound stops a loop in damaged data.
const MAX_DEPTH: usize = 16;

/// A field that was found in a struct.
struct Field<'a> {
    field_type: BtfType<'a>,
    byte_offset: u32,
}

/// Raw BTF, and where each of its types begins.
pub(crate) struct BtfIndex {
    raw: Vec<u8>,
    types: Range<usize>,
    strings: Range<usize>,
    /// The offset of each type in the type section. The first type has the ID 1.
    type_offsets: Vec<u32>,
}

impl BtfIndex {
    pub(crate) fn parse(raw: Vec<u8>) -> Result<Self> {
        let mut header = raw.as_slice();
        ensure!(header.try_get_u16_ne()? == MAGIC, "it is not BTF");
        let _version_and_flags = header.try_get_u16_ne()?;
        let header_bytes = header.try_get_u32_ne()? as usize;

        let mut read_section = || -> Result<Range<usize>> {
            let start = header_bytes + header.try_get_u32_ne()? as usize;
            let end = start + header.try_get_u32_ne()? as usize;
            ensure!(end <= raw.len(), "it is cut short");
            Ok(start..end)
        };
        let types = read_section()?;
        let strings = read_section()?;

        let mut type_offsets = Vec::new();
        let mut rest = &raw[types.clone()];
        while rest.has_remaining() {
            type_offsets.push((types.len() - rest.len()) as u32);
            BtfType::read(&mut rest)?;
        }

        Ok(Self {
            raw,
            types,
            strings,
            type_offsets,
        })
    }

    /// Returns the ID of the type with this kind and name.
    pub(super) fn type_id(&self, kind: u32, name: &str) -> Result<u32> {
        let mut ids = 1..=self.type_offsets.len() as u32;
        let matches = |id: &u32| {
            self.get(*id)
                .is_some_and(|found| found.kind == kind && self.string_is(found.name, name))
        };
        ids.find(matches)
            .with_context(|| format!("the kernel has no {name}"))
    }

    /// Returns the byte offset of a field in a struct. The path may have dots, as in `se.vruntime`.
    pub(super) fn offset(&self, structure: &str, path: &str) -> Result<u32> {
        let root = self.find(kind::STRUCT, structure)?;
        self.follow_path(root, path)
            .with_context(|| format!("the kernel has no {structure}.{path}"))
    }

    pub(super) fn enum_value(&self, enumeration: &str, name: &str) -> Result<u32> {
        let mut enumerators = self.find(kind::ENUM, enumeration)?.named_values();
        let (_, value) = enumerators
            .find(|(enumerator, _)| self.string_is(*enumerator, name))
            .with_context(|| format!("the kernel has no {name}"))?;
        Ok(value)
    }

    /// Returns the kind of a tracepoint's first argument.
    pub(super) fn first_argument_kind(&self, tracepoint: &str) -> Result<u32> {
        // A tracepoint is a typedef of a pointer to a function.
        let typedef = self.find(kind::TYPEDEF, &tracepoint_type_name(tracepoint))?;
        let first_argument = || {
            let pointer = self.resolve(typedef.target)?;
            let function = self.resolve(pointer.target)?;

            // The function's own first parameter is the probe's context.
            let (_, type_id) = function.named_values().nth(1)?;
            self.resolve(type_id)
        };
        let argument = first_argument().context("a tracepoint has no arguments")?;
        Ok(argument.kind)
    }

    fn follow_path(&self, root: BtfType, path: &str) -> Option<u32> {
        let mut parent = root;
        let mut offset = 0u32;
        for name in path.split('.') {
            let field = self.find_field(parent, name, MAX_DEPTH)?;
            parent = field.field_type;
            offset = offset.checked_add(field.byte_offset)?;
        }
        Some(offset)
    }

    /// Looks inside anonymous members too: a kernel with randomised layouts has them everywhere.
    fn find_field(&self, parent: BtfType, name: &str, depth: usize) -> Option<Field<'_>> {
        if depth == 0 || !matches!(parent.kind, kind::STRUCT | kind::UNION) {
            return None;
        }

        parent.members().find_map(|member| {
            let is_anonymous = member.name == 0;
            if is_anonymous {
                let inner = self.find_field(self.resolve(member.type_id)?, name, depth - 1)?;
                return Some(Field {
                    byte_offset: member.byte_offset + inner.byte_offset,
                    ..inner
                });
            }

            if !self.string_is(member.name, name) {
                return None;
            }
            Some(Field {
                field_type: self.resolve(member.type_id)?,
                byte_offset: member.byte_offset,
            })
        })
    }

    fn find(&self, kind: u32, name: &str) -> Result<BtfType<'_>> {
        let id = self.type_id(kind, name)?;
        self.get(id).context("it is cut short")
    }

    /// Returns the type with this ID, or what it stands for if it is an alias.
    fn resolve(&self, id: u32) -> Option<BtfType<'_>> {
        let chain = std::iter::successors(self.get(id), |alias| self.get(alias.target));
        chain.take(MAX_DEPTH).find(|link| !link.is_alias())
    }

    fn get(&self, id: u32) -> Option<BtfType<'_>> {
        let index = id.checked_sub(1)? as usize;
        let offset = *self.type_offsets.get(index)? as usize;
        let mut bytes = self.raw[self.types.clone()].get(offset..)?;
        BtfType::read(&mut bytes).ok()
    }

    /// Whether the NUL-terminated string at `offset` is `expected`.
    fn string_is(&self, offset: u32, expected: &str) -> bool {
        let Some(string) = self.raw[self.strings.clone()].get(offset as usize..) else {
            return false;
        };
        let after = string.strip_prefix(expected.as_bytes());
        after.is_some_and(|after| after.first() == Some(&0))
    }
}

/// The name of the typedef that describes a tracepoint.
pub(super) fn tracepoint_type_name(tracepoint: &str) -> String {
    format!("btf_trace_{tracepoint}")
}
