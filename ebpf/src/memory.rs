//! The programs that measure memory pressure: reclaim stalls, kswapd wake-ups and OOM kills.
//!
//! A *stall* is the time that a task spends reclaiming memory before its allocation can proceed,
//! from a `*_reclaim_begin` tracepoint to the matching `*_reclaim_end`. Stalls and OOM kills are
//! added to the totals of the node and of the task's pod, and wake the agent.
//!
//! The arguments of the reclaim tracepoints differ between kernels, so none of them is read. In the
//! programs' names, `dr` stands for direct reclaim and `mr` for memcg reclaim.

use core::mem;

use aya_ebpf::{
    bindings::bpf_pidns_info,
    helpers::{bpf_get_current_pid_tgid, bpf_get_current_task, bpf_get_ns_current_pid_tgid},
    macros::{btf_tracepoint, map},
    maps::{LruHashMap, PerCpuArray},
    programs::BtfTracePointContext,
};
use aya_log_ebpf::{debug, info};
use plimsoll_common::{AgentProcess, Alert, AlertKind, CgroupId, MemoryRecord, Tracked};

use crate::{
    globals::{config, read_global},
    kernel::{KernelPtr, cgroup_id, now_ns, task_pid},
    kubepods::{Class, locate},
    map_value::{atomic_add, borrow_value},
    maps::{self, plimsoll_mem, plimsoll_mem_rb},
};

/// The minimum time between two alerts about reclaim, and between two of a pod's records. Reclaim
/// can run thousands of times a second.
const SEND_INTERVAL_NS: u64 = 250_000_000;

const MAX_STALLED_THREADS: u32 = 4096;
const SIGKILL: i32 = 9;

/// The stand-in for the pod of a task that is outside `kubepods`.
const NO_POD: CgroupId = CgroupId(0);

/// The agent's own process. The loader sets it.
#[unsafe(no_mangle)]
static PLIMSOLL_AGENT: AgentProcess = AgentProcess {
    namespace_device: 0,
    namespace_inode: 0,
    pid: 0,
};

/// The reason why a task has to reclaim memory.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Reclaim {
    /// The node is short of free memory.
    Direct,
    /// A memory cgroup has reached its limit.
    Memcg,
}

/// A task to which `SIGKILL` was sent.
#[repr(C)]
struct KilledTask {
    pid: u64,
    pod: CgroupId,
}

/// The time at which each thread that is in reclaim entered it, by the thread's `pid_tgid`.
#[map]
static plimsoll_stalls: LruHashMap<u64, u64> = LruHashMap::with_max_entries(MAX_STALLED_THREADS, 0);

/// The task to which each CPU last sent `SIGKILL`, in a single entry.
#[map]
static plimsoll_killed: PerCpuArray<KilledTask> = PerCpuArray::with_max_entries(1, 0);

#[btf_tracepoint(function = "mm_vmscan_direct_reclaim_begin")]
fn plimsoll_dr_in(_context: BtfTracePointContext) -> i32 {
    begin_stall();
    0
}

#[btf_tracepoint(function = "mm_vmscan_direct_reclaim_end")]
fn plimsoll_dr_out(context: BtfTracePointContext) -> i32 {
    end_stall(&context, Reclaim::Direct);
    0
}

#[btf_tracepoint(function = "mm_vmscan_memcg_reclaim_begin")]
fn plimsoll_mr_in(_context: BtfTracePointContext) -> i32 {
    // The agent reclaims best-effort pods' page cache on purpose, which is no sign of pressure.
    if !current_task_is_agent() {
        begin_stall();
    }
    0
}

#[btf_tracepoint(function = "mm_vmscan_memcg_reclaim_end")]
fn plimsoll_mr_out(context: BtfTracePointContext) -> i32 {
    end_stall(&context, Reclaim::Memcg);
    0
}

#[btf_tracepoint(function = "mm_vmscan_kswapd_wake")]
fn plimsoll_kswapd(_context: BtfTracePointContext) -> i32 {
    if let Some(node) = maps::node_totals() {
        atomic_add(&mut node.kswapd_wakeups, 1);
    }
    0
}

/// Handles `signal_generate(int sig, struct kernel_siginfo *info, struct task_struct *task, ...)`.
///
/// This program finds the pod of an OOM victim for [`plimsoll_oom`]. On older kernels `mark_victim`
/// passes only a pid, and the current task is seldom the victim. But the OOM killer signals its
/// victim just before it marks it, under one lock and therefore on one CPU.
#[btf_tracepoint(function = "signal_generate")]
fn plimsoll_signal(context: BtfTracePointContext) -> i32 {
    let signal: i32 = context.arg(0);

    if signal == SIGKILL
        && let Some(killed) = borrow_value(plimsoll_killed.get_ptr_mut(0))
    {
        let task = KernelPtr(context.arg(2));
        *killed = KilledTask {
            pid: task_pid(task).into(),
            pod: pod_of(task),
        };
    }
    0
}

/// Handles `mark_victim`, which fires when the OOM killer marks a task as its victim.
#[btf_tracepoint(function = "mark_victim")]
fn plimsoll_oom(context: BtfTracePointContext) -> i32 {
    count_oom_kill(&context);
    0
}

#[inline(always)]
fn count_oom_kill(context: &BtfTracePointContext) {
    let victim_pid: u64 = if config!(offsets.victim_is_task) == 0 {
        context.arg::<u32>(0).into()
    } else {
        task_pid(KernelPtr(context.arg(0))).into()
    };

    // A task that was exiting anyway is marked without being killed, and does not count.
    let Some(killed) = borrow_value(plimsoll_killed.get_ptr_mut(0)) else {
        return;
    };
    let killed_pid = mem::take(&mut killed.pid);
    if killed_pid != victim_pid {
        return;
    }

    let Some(node) = maps::node_totals() else {
        return;
    };
    atomic_add(&mut node.oom_kills, 1);
    info!(
        context,
        "the kernel ran out of memory and killed process {}", victim_pid
    );

    if let Some(pod) = pod_totals(killed.pod) {
        atomic_add(&mut pod.record.oom_kills, 1);
        maps::send_record(&plimsoll_mem_rb, &pod.record);
    }
    maps::send_alert(Alert::new(AlertKind::OomKill));
}

#[inline(always)]
fn begin_stall() {
    // An LRU map evicts an entry when it is full, so this does not fail for lack of space.
    let _ = plimsoll_stalls.insert(bpf_get_current_pid_tgid(), now_ns(), 0);
}

/// Adds the stall that the current task has just finished to the totals, and alerts the agent.
#[inline(always)]
fn end_stall(context: &BtfTracePointContext, reclaim: Reclaim) {
    let pid_tgid = bpf_get_current_pid_tgid();
    let now_ns = now_ns();

    let Some(began_at_ns) = borrow_value(plimsoll_stalls.get_ptr_mut(pid_tgid)) else {
        return;
    };
    let stall_ns = now_ns.saturating_sub(*began_at_ns);
    let _ = plimsoll_stalls.remove(pid_tgid);

    // SAFETY: the helper takes no arguments.
    let task = KernelPtr(unsafe { bpf_get_current_task() } as *const u8);
    let pod = pod_totals(pod_of(task));

    // A limit outside the kubepods tree says nothing about the node or its pods.
    if reclaim == Reclaim::Memcg && pod.is_none() {
        return;
    }

    let Some(node) = maps::node_totals() else {
        return;
    };
    match reclaim {
        Reclaim::Direct => atomic_add(&mut node.direct_stall_ns, stall_ns),
        Reclaim::Memcg => {
            atomic_add(&mut node.limit_stall_ns, stall_ns);
            if reclaims_at_kubepods_limit(task) {
                atomic_add(&mut node.kubepods_stall_ns, stall_ns);
            }
        }
    }

    if let Some(pod) = pod {
        add_stall_to_pod(pod, reclaim, stall_ns, now_ns);
    }

    let is_alert_due = now_ns.wrapping_sub(node.reclaim_alert_at_ns) >= SEND_INTERVAL_NS;
    if is_alert_due {
        node.reclaim_alert_at_ns = now_ns;
        log_stall(context, reclaim, pid_tgid, stall_ns);
        maps::send_alert(Alert::new(AlertKind::Reclaim));
    }
}

/// Adds a stall to a pod's totals, and sends them to the agent if that is due.
#[inline(always)]
fn add_stall_to_pod(pod: &mut Tracked<MemoryRecord>, reclaim: Reclaim, stall_ns: u64, now_ns: u64) {
    let counter = match reclaim {
        Reclaim::Direct => &mut pod.record.direct_stall_ns,
        Reclaim::Memcg => &mut pod.record.limit_stall_ns,
    };
    atomic_add(counter, stall_ns);

    let is_due = now_ns.wrapping_sub(pod.last_sent.at_ns) >= SEND_INTERVAL_NS;
    if is_due && maps::send_record(&plimsoll_mem_rb, &pod.record) {
        pod.last_sent.at_ns = now_ns;
    }
}

#[inline(always)]
fn log_stall(context: &BtfTracePointContext, reclaim: Reclaim, pid_tgid: u64, stall_ns: u64) {
    // The upper half is the thread group's ID, which user space calls the process ID.
    let tgid = pid_tgid >> 32;
    let stall_us = stall_ns / 1000;

    match reclaim {
        Reclaim::Direct => debug!(
            context,
            "process {} stalled {} us in reclaim: the node is short", tgid, stall_us
        ),
        Reclaim::Memcg => debug!(
            context,
            "process {} stalled {} us in reclaim at a cgroup's limit", tgid, stall_us
        ),
    }
}

/// Whether the limit that the task has reached is that of `kubepods`, which all pods share, rather
/// than that of its own pod or container.
///
/// The tracepoint does not name the cgroup. But until it has fired, `task->reclaim_state` points
/// into the `scan_control` of this reclaim, which does.
#[inline(always)]
fn reclaims_at_kubepods_limit(task: KernelPtr) -> bool {
    let reclaim_state_offset = config!(offsets.task_reclaim_state);
    let kernel_has_the_fields = reclaim_state_offset != 0;
    if !kernel_has_the_fields {
        return false;
    }

    // This is `container_of(task->reclaim_state, struct scan_control, reclaim_state)`.
    let reclaim_state = task.follow(reclaim_state_offset);
    let offset_in_scan_control = config!(offsets.scan_reclaim_state) as usize;
    let scan_control = KernelPtr(reclaim_state.0.wrapping_sub(offset_in_scan_control));

    let target_mem_cgroup = scan_control.follow(config!(offsets.scan_target_memcg));
    cgroup_id(target_mem_cgroup) == config!(memory.kubepods)
}

/// Whether the current task is a thread of the agent, which may have a PID namespace of its own.
#[inline(always)]
fn current_task_is_agent() -> bool {
    let mut ids = bpf_pidns_info { pid: 0, tgid: 0 };
    let agent = read_global(&PLIMSOLL_AGENT);

    // SAFETY: the pointer is to a live value, and comes with that value's size.
    let status = unsafe {
        bpf_get_ns_current_pid_tgid(
            agent.namespace_device,
            agent.namespace_inode,
            &raw mut ids,
            size_of::<bpf_pidns_info>() as u32,
        )
    };

    // The helper fails if the task is in another namespace.
    status == 0 && u64::from(ids.tgid) == agent.pid
}

/// Returns the ID of the task's pod in the hierarchy of the `memory` controller, or [`NO_POD`].
#[inline(always)]
fn pod_of(task: KernelPtr) -> CgroupId {
    let css_set = task.follow(config!(offsets.task_css_set));
    let memory_css = css_set.follow(config!(offsets.css_set_memory));

    let position = locate(memory_css, &config!(memory));
    if position.class == Class::Outside {
        NO_POD
    } else {
        position.pod
    }
}

/// Looks up a pod's totals, creating them if need be. There are none for [`NO_POD`], or if the map
/// is full.
#[inline(always)]
fn pod_totals<'run>(pod: CgroupId) -> Option<&'run mut Tracked<MemoryRecord>> {
    if pod == NO_POD || !maps::ensure_entry(&plimsoll_mem, pod) {
        return None;
    }

    // A new entry is all zeros, but a record must name its pod.
    let totals = borrow_value(plimsoll_mem.get_ptr_mut(pod))?;
    totals.record.cgroup = pod;
    Some(totals)
}
