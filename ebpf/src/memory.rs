//! Reclaim stalls, kswapd wake-ups and OOM kills.

use aya_ebpf::{
    bindings::bpf_pidns_info,
    helpers::{bpf_get_current_pid_tgid, bpf_get_current_task, bpf_get_ns_current_pid_tgid},
    macros::{btf_tracepoint, map},
    maps::{LruHashMap, PerCpuArray},
    programs::BtfTracePointContext,
};
use aya_log_ebpf::{debug, info};
use plimsoll_common::{Alert, AlertKind, CgroupId, MemoryRecord, Process, Tracked};

use crate::{
    kernel::{Class, Object, cgroup_id, config, locate, now_ns},
    maps::{self, add, plimsoll_mem, plimsoll_mem_rb, value},
};

/// Reclaim can run thousands of times a second. Records and alerts keep this far apart.
const SEND_INTERVAL_NS: u64 = 250_000_000;
const SIGKILL: i32 = 9;

#[unsafe(no_mangle)]
static PLIMSOLL_AGENT: Process = Process {
    namespace_device: 0,
    namespace_inode: 0,
    pid: 0,
};

#[repr(C)]
struct Killed {
    pid: u64,
    pod: CgroupId,
}

/// When each thread that is now in reclaim entered it.
#[map]
static plimsoll_stalls: LruHashMap<u64, u64> = LruHashMap::with_max_entries(4096, 0);
#[map]
static plimsoll_killed: PerCpuArray<Killed> = PerCpuArray::with_max_entries(1, 0);

// The arguments of the reclaim tracepoints differ between kernels, and none is read.
#[btf_tracepoint(function = "mm_vmscan_direct_reclaim_begin")]
fn plimsoll_dr_in(_: BtfTracePointContext) -> i32 {
    begin_stall()
}

#[btf_tracepoint(function = "mm_vmscan_memcg_reclaim_begin")]
fn plimsoll_mr_in(_: BtfTracePointContext) -> i32 {
    // The agent reclaims best-effort pods' cache on purpose, which is no pressure.
    if is_agent() { 0 } else { begin_stall() }
}

#[btf_tracepoint(function = "mm_vmscan_direct_reclaim_end")]
fn plimsoll_dr_out(context: BtfTracePointContext) -> i32 {
    end_stall(&context, true);
    0
}

#[btf_tracepoint(function = "mm_vmscan_memcg_reclaim_end")]
fn plimsoll_mr_out(context: BtfTracePointContext) -> i32 {
    end_stall(&context, false);
    0
}

#[btf_tracepoint(function = "mm_vmscan_kswapd_wake")]
fn plimsoll_kswapd(_: BtfTracePointContext) -> i32 {
    if let Some(node) = maps::node() {
        add(&mut node.kswapd_wakeups, 1);
    }
    0
}

/// Older kernels' `mark_victim` gives only a pid, and the current task is seldom the victim. But
/// the OOM killer signals its victim just before marking it, under one lock and so on one CPU.
#[btf_tracepoint(function = "signal_generate")]
fn plimsoll_signal(context: BtfTracePointContext) -> i32 {
    if context.arg::<i32>(0) == SIGKILL
        && let Some(killed) = value(plimsoll_killed.get_ptr_mut(0))
    {
        let task = Object(context.arg(2));
        *killed = Killed {
            pid: pid_of(task),
            pod: pod_of(task),
        };
    }
    0
}

#[btf_tracepoint(function = "mark_victim")]
fn plimsoll_oom(context: BtfTracePointContext) -> i32 {
    count_kill(&context);
    0
}

#[inline(always)]
fn count_kill(context: &BtfTracePointContext) -> Option<()> {
    let pid = match config!(offsets.victim_is_task) {
        0 => context.arg::<u32>(0).into(),
        _ => pid_of(Object(context.arg(0))),
    };
    let killed = value(plimsoll_killed.get_ptr_mut(0))?;
    // A task that was exiting anyway is marked without being killed.
    if core::mem::take(&mut killed.pid) != pid {
        return None;
    }
    add(&mut maps::node()?.oom_kills, 1);
    info!(
        context,
        "the kernel ran out of memory and killed process {}", pid
    );
    if let Some(pod) = totals_of(killed.pod) {
        add(&mut pod.record.oom_kills, 1);
        maps::send(&plimsoll_mem_rb, &pod.record);
    }
    maps::alert(Alert::new(AlertKind::OomKill));
    None
}

#[inline(always)]
fn begin_stall() -> i32 {
    // An LRU map makes room, so this does not fail for lack of it.
    let _ = plimsoll_stalls.insert(bpf_get_current_pid_tgid(), now_ns(), 0);
    0
}

#[inline(always)]
fn end_stall(context: &BtfTracePointContext, direct: bool) -> Option<()> {
    let thread = bpf_get_current_pid_tgid();
    let now = now_ns();
    let stall_ns = now.saturating_sub(*value(plimsoll_stalls.get_ptr_mut(thread))?);
    let _ = plimsoll_stalls.remove(thread);

    // SAFETY: the helper takes no arguments.
    let task = Object(unsafe { bpf_get_current_task() } as *const u8);
    let pod = totals_of(pod_of(task));
    // A limit outside the kubepods tree says nothing about the node or its pods.
    if !direct && pod.is_none() {
        return None;
    }
    let node = maps::node()?;
    add(
        if direct {
            &mut node.direct_stall_ns
        } else {
            &mut node.limit_stall_ns
        },
        stall_ns,
    );
    if !direct && reclaims_at_kubepods_limit(task) {
        add(&mut node.kubepods_stall_ns, stall_ns);
    }
    if let Some(Tracked { record, sent }) = pod {
        add(
            if direct {
                &mut record.direct_stall_ns
            } else {
                &mut record.limit_stall_ns
            },
            stall_ns,
        );
        if now.wrapping_sub(sent.at_ns) >= SEND_INTERVAL_NS && maps::send(&plimsoll_mem_rb, record)
        {
            sent.at_ns = now;
        }
    }
    if now.wrapping_sub(node.reclaim_alert_at) >= SEND_INTERVAL_NS {
        node.reclaim_alert_at = now;
        let (pid, micros) = (thread >> 32, stall_ns / 1000);
        if direct {
            debug!(
                context,
                "process {} stalled {} us in reclaim: the node is short", pid, micros
            );
        } else {
            debug!(
                context,
                "process {} stalled {} us in reclaim at a cgroup's limit", pid, micros
            );
        }
        maps::alert(Alert::new(AlertKind::Reclaim));
    }
    None
}

/// Whether the limit that the task has met is that of kubepods, and not its pod's or container's.
///
/// The tracepoint does not name the cgroup. But until it has fired, the task's `reclaim_state`
/// points into the `scan_control` of this reclaim, which does.
#[inline(always)]
fn reclaims_at_kubepods_limit(task: Object) -> bool {
    let to_state = config!(offsets.task_reclaim_state);
    if to_state == 0 {
        return false;
    }
    let state = task.follow(to_state);
    let scan_control = Object(
        state
            .0
            .wrapping_sub(config!(offsets.scan_reclaim_state) as usize),
    );
    // A `mem_cgroup` begins with its subsystem state.
    let target = scan_control.follow(config!(offsets.scan_target_memcg));
    cgroup_id(target) == config!(memory.kubepods)
}

#[inline(always)]
fn is_agent() -> bool {
    let mut ids = bpf_pidns_info { pid: 0, tgid: 0 };
    // SAFETY: both pointers are to live values. Volatile keeps the compiler from assuming zero.
    unsafe {
        let agent = (&raw const PLIMSOLL_AGENT).read_volatile();
        let (device, inode) = (agent.namespace_device, agent.namespace_inode);
        bpf_get_ns_current_pid_tgid(device, inode, &raw mut ids, size_of_val(&ids) as u32) == 0
            && u64::from(ids.tgid) == agent.pid
    }
}

#[inline(always)]
fn pid_of(task: Object) -> u64 {
    task.read::<u32>(config!(offsets.task_pid)).into()
}

/// The task's pod in the memory hierarchy, or id zero.
#[inline(always)]
fn pod_of(task: Object) -> CgroupId {
    let css = task
        .follow(config!(offsets.task_css_set))
        .follow(config!(offsets.css_set_memory));
    let place = locate(css, &config!(memory));
    if place.class == Class::Outside {
        CgroupId(0)
    } else {
        place.pod
    }
}

#[inline(always)]
fn totals_of<'run>(pod: CgroupId) -> Option<&'run mut Tracked<MemoryRecord>> {
    if pod.0 == 0 || !maps::track(&plimsoll_mem, pod) {
        return None;
    }
    let totals = value(plimsoll_mem.get_ptr_mut(pod))?;
    totals.record.cgroup = pod;
    Some(totals)
}
