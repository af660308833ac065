//! Finds field offsets in the kernel's BTF.
//!
//! Aya keeps struct members private, and general BTF libraries build an owned copy of every type,
//! which takes more memory than the rest of the agent. This indexes the raw bytes instead.

use anyhow::{Context, Result, bail, ensure};
use bytes::Buf;
use plimsoll_common::{Offsets, TraceOffsets};

const MAGIC: u16 = 0xeb9f;
const POINTER: u32 = 2;
const STRUCT: u32 = 4;
const UNION: u32 = 5;
const ENUM: u32 = 6;
const TYPEDEF: u32 = 8;
/// Typedefs, qualifiers and type tags, which stand for the type that they name.
const ALIASES: [u32; 5] = [TYPEDEF, 9, 10, 11, 18];
/// How deep anonymous members and aliases may nest.
const MAX_DEPTH: usize = 16;

#[derive(Clone, Copy)]
struct Type<'a> {
    kind: u32,
    target: u32,
    /// The members, values or parameters.
    entries: &'a [u8],
}

impl<'a> Type<'a> {
    fn take(rest: &mut &'a [u8]) -> Result<Self> {
        let (_name, info) = (rest.try_get_u32_ne()?, rest.try_get_u32_ne()?);
        let target = rest.try_get_u32_ne()?;
        let (kind, count) = ((info >> 24) & 0x7f, info as usize & 0xff_ffff);
        let length = match kind {
            2 | 7..=12 | 16 | 18 => 0,
            1 | 14 | 17 => 4,
            3 => 12,
            6 | 13 => 8 * count,
            4 | 5 | 15 | 19 => 12 * count,
            _ => bail!("it has a type of unknown kind {kind}"),
        };
        let entries = rest.split_off(..length).context("it is cut short")?;
        Ok(Self {
            kind,
            target,
            entries,
        })
    }

    fn entries<const WORDS: usize>(&self) -> impl Iterator<Item = [u32; WORDS]> + use<'a, WORDS> {
        self.entries
            .chunks_exact(4 * WORDS)
            .map(|mut entry| [(); WORDS].map(|()| entry.get_u32_ne()))
    }
}

struct Btf<'a> {
    types: &'a [u8],
    /// Where each type begins, from the id 1 on.
    starts: Vec<u32>,
    strings: &'a [u8],
}

/// Everything that the kernel programs need to know of this kernel's layout.
pub(super) fn offsets(raw: &[u8]) -> Result<Offsets> {
    let btf = Btf::parse(raw)?;
    let task = |path| btf.offset("task_struct", path);
    let css = |path| btf.offset("cgroup_subsys_state", path);
    ensure!(
        btf.offset("task_group", "css")? == 0 && btf.offset("cgroup", "self")? == 0,
        "task groups and cgroups do not begin with their subsystem state"
    );
    let memory = btf.enum_value("cgroup_subsys_id", "memory_cgrp_id")?;
    let reclaim_offsets = || -> Result<[u32; 3]> {
        let scan = |path| btf.offset("scan_control", path);
        ensure!(btf.offset("mem_cgroup", "css")? == 0);
        Ok([
            task("reclaim_state")?,
            scan("reclaim_state")?,
            scan("target_mem_cgroup")?,
        ])
    };
    // Without these only the stalls at the kubepods limit go uncounted.
    let [task_reclaim_state, scan_reclaim_state, scan_target_memcg] =
        reclaim_offsets().unwrap_or_default();
    Ok(Offsets {
        task_group: task("sched_task_group")?,
        task_pid: task("pid")?,
        task_css_set: task("cgroups")?,
        task_run_delay: task("sched_info.run_delay").unwrap_or(0),
        task_run_count: task("sched_info.pcount").unwrap_or(0),
        css_set_memory: btf
            .offset("css_set", "subsys")?
            .saturating_add(memory.saturating_mul(8)),
        css_id: css("id")?,
        css_serial: css("serial_nr")?,
        css_parent: css("parent")?,
        css_cgroup: css("cgroup")?,
        cgroup_node: btf.offset("cgroup", "kn")?,
        cgroup_root: btf.offset("cgroup", "root")?,
        root_hierarchy: btf.offset("cgroup_root", "hierarchy_id")?,
        node_id: btf.offset("kernfs_node", "id")?,
        victim_is_task: (btf.first_argument("mark_victim")?.kind == POINTER).into(),
        task_reclaim_state,
        scan_reclaim_state,
        scan_target_memcg,
    })
}

/// Where a task keeps its total runtime.
pub(super) fn task_runtime(raw: &[u8]) -> Result<u32> {
    Btf::parse(raw)?.offset("task_struct", "se.sum_exec_runtime")
}

/// What a trace needs to know besides.
pub(super) fn trace_offsets(raw: &[u8]) -> Result<TraceOffsets> {
    let btf = Btf::parse(raw)?;
    let task = |path| btf.offset("task_struct", path);
    Ok(TraceOffsets {
        task_state: task("__state")?,
        task_cpu: task("thread_info.cpu").or_else(|_| task("cpu"))?,
        task_on_cpu: task("on_cpu")?,
        task_leader: task("group_leader")?,
        task_name: task("comm")?,
        group_throttled: btf.offset("task_group", "cfs_bandwidth.throttled_cfs_rq")?,
        group_period_end: btf.offset("task_group", "cfs_bandwidth.period_timer._softexpires")?,
        padding: 0,
    })
}

/// BTF that names these tracepoints under the kernel's own ids, and holds nothing else: all that
/// aya needs to attach to them.
pub(super) fn outline<'a>(
    raw: &[u8],
    tracepoints: impl Iterator<Item = &'a str>,
) -> Result<Vec<u8>> {
    let (btf, mut types, mut strings) = (Btf::parse(raw)?, Vec::new(), vec![0]);
    for name in tracepoints.map(|it| format!("btf_trace_{it}")) {
        let index = btf.id(TYPEDEF, &name)? as usize - 1;
        types.resize(types.len().max(index + 1), [0, POINTER << 24, 0]);
        types[index] = [strings.len() as u32, TYPEDEF << 24, 0];
        strings.extend(name.bytes().chain([0]));
    }
    let types: &[u8] = bytemuck::cast_slice(&types);
    let sections = [24, 0, types.len(), types.len(), strings.len()].map(|it| it as u32);
    Ok([
        &MAGIC.to_ne_bytes(),
        &[1, 0][..],
        bytemuck::cast_slice(&sections),
        types,
        &strings,
    ]
    .concat())
}

impl<'a> Btf<'a> {
    fn parse(raw: &'a [u8]) -> Result<Self> {
        let mut header = raw;
        ensure!(header.try_get_u16_ne()? == MAGIC, "it is not BTF");
        header.try_get_u16_ne()?;
        let body = header.try_get_u32_ne()? as usize;
        let mut section = || -> Result<&[u8]> {
            let start = body + header.try_get_u32_ne()? as usize;
            raw.get(start..start + header.try_get_u32_ne()? as usize)
                .context("it is cut short")
        };
        let (types, strings) = (section()?, section()?);
        let (mut rest, mut starts) = (types, Vec::new());
        while rest.has_remaining() {
            starts.push((types.len() - rest.len()) as u32);
            Type::take(&mut rest)?;
        }
        Ok(Self {
            types,
            starts,
            strings,
        })
    }

    fn get(&self, id: u32) -> Option<Type<'a>> {
        Type::take(
            &mut self
                .types
                .get(*self.starts.get(id.checked_sub(1)? as usize)? as usize..)?,
        )
        .ok()
    }

    fn is_named(&self, at: u32, name: &str) -> bool {
        let after = self
            .strings
            .get(at as usize..)
            .and_then(|text| text.strip_prefix(name.as_bytes()));
        after.is_some_and(|after| after.first() == Some(&0))
    }

    fn id(&self, kind: u32, name: &str) -> Result<u32> {
        let is_it = |id: &u32| {
            let mut head = self
                .types
                .get(self.starts[*id as usize - 1] as usize..)
                .unwrap_or_default();
            head.try_get_u32_ne()
                .is_ok_and(|at| self.is_named(at, name))
                && self.get(*id).is_some_and(|it| it.kind == kind)
        };
        (1..=self.starts.len() as u32)
            .find(is_it)
            .with_context(|| format!("the kernel has no {name}"))
    }

    fn find(&self, kind: u32, name: &str) -> Result<Type<'a>> {
        self.get(self.id(kind, name)?).context("it is cut short")
    }

    fn resolve(&self, id: u32) -> Option<Type<'a>> {
        let chain = std::iter::successors(self.get(id), |alias| self.get(alias.target));
        chain
            .take(MAX_DEPTH)
            .find(|each| !ALIASES.contains(&each.kind))
    }

    /// The byte offset of a field, whose path may have dots.
    fn offset(&self, structure: &str, path: &str) -> Result<u32> {
        let start = (self.find(STRUCT, structure)?, 0u32);
        let found = path.split('.').try_fold(start, |(parent, base), name| {
            let (field, offset) = self.member(parent, name, MAX_DEPTH)?;
            Some((field, base.checked_add(offset)?))
        });
        found
            .map(|found| found.1)
            .with_context(|| format!("the kernel has no {structure}.{path}"))
    }

    /// Looks inside anonymous members too: a kernel with randomised layouts has them everywhere.
    fn member(&self, parent: Type<'a>, name: &str, depth: usize) -> Option<(Type<'a>, u32)> {
        if depth == 0 || ![STRUCT, UNION].contains(&parent.kind) {
            return None;
        }
        parent.entries().find_map(|[own_name, id, bits]| {
            let offset = (bits & 0xff_ffff) / 8;
            if own_name != 0 {
                return self
                    .is_named(own_name, name)
                    .then(|| Some((self.resolve(id)?, offset)))?;
            }
            let (field, inner) = self.member(self.resolve(id)?, name, depth - 1)?;
            Some((field, offset + inner))
        })
    }

    fn enum_value(&self, enumeration: &str, name: &str) -> Result<u32> {
        let found = self
            .find(ENUM, enumeration)?
            .entries()
            .find(|[at, _]| self.is_named(*at, name));
        found
            .map(|[_, value]| value)
            .with_context(|| format!("the kernel has no {name}"))
    }

    fn first_argument(&self, tracepoint: &str) -> Result<Type<'a>> {
        let pointer = self.resolve(
            self.find(TYPEDEF, &format!("btf_trace_{tracepoint}"))?
                .target,
        );
        let function = pointer.and_then(|pointer| self.resolve(pointer.target));
        // The probe's own context comes before it.
        let argument = function.and_then(|function| function.entries().nth(1));
        argument
            .and_then(|[_, id]| self.resolve(id))
            .context("a tracepoint has no arguments")
    }
}

#[cfg(test)]
mod tests {
    use bytes::BufMut;
    use rand::{Rng, SeedableRng, rngs::SmallRng};

    use super::*;

    /// `struct task { int pid; struct { int pid2 at 4 } at 8; }`, and a tracepoint taking an int.
    fn sample() -> Vec<u8> {
        let strings = b"\0task\0pid\0pid2\0btf_trace_hit\0";
        let types: [&[u32]; 6] = [
            &[0, 1 << 24, 4, 32],
            &[0, STRUCT << 24 | 1, 8, 10, 1, 32],
            &[1, STRUCT << 24 | 2, 16, 6, 1, 0, 0, 2, 64],
            &[0, 13 << 24 | 2, 0, 0, 5, 0, 1],
            &[0, POINTER << 24, 4],
            &[15, TYPEDEF << 24, 5],
        ];
        let words = types.concat();
        let length = 4 * words.len() as u32;
        let mut raw = Vec::new();
        raw.put_u16_ne(MAGIC);
        raw.put_u16_ne(1);
        for word in [24, 0, length, length, strings.len() as u32]
            .into_iter()
            .chain(words)
        {
            raw.put_u32_ne(word);
        }
        raw.put_slice(strings);
        raw
    }

    #[test]
    fn finds_fields_in_anonymous_members_and_argument_types() {
        let raw = sample();
        let btf = Btf::parse(&raw).unwrap();
        assert_eq!(btf.offset("task", "pid").unwrap(), 0);
        assert_eq!(btf.offset("task", "pid2").unwrap(), 12);
        assert_eq!(btf.first_argument("hit").unwrap().kind, 1);
        assert_eq!(
            btf.offset("task", "pi").unwrap_err().to_string(),
            "the kernel has no task.pi"
        );
    }

    #[test]
    fn damaged_bytes_give_an_error() {
        let mut random = SmallRng::seed_from_u64(1);
        for _ in 0..20_000 {
            let mut raw = sample();
            let at = random.random_range(0..raw.len());
            raw[at] = random.random();
            if let Ok(btf) = Btf::parse(&raw) {
                assert!(btf.offset("task", "pid2.absent").is_err());
            }
            raw.truncate(at);
            assert!(offsets(&raw).is_err());
        }
    }
}
