//! The channels between the control thread and the async tasks on the main thread.
//!
//! The control thread never waits on any of them. A value of which only the latest matters goes
//! through a `watch`, and everything else through a short queue.

use std::{
    io,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use plimsoll_core::{
    decide::{
        ClusterView, EvictionOrder, EvictionOutcome, Grant, NodeUpdate, ResolvedRules, Series,
    },
    model::{Node, Workload},
    policy::EvictionCause,
    report::AgentReport,
};
use rustix::event::{EventfdFlags, eventfd};
use tokio::sync::{mpsc, watch};
use tracing::{error, info, warn};

/// A routine eviction and an emergency can be on their way at once.
const EVICTION_QUEUE: usize = 2;
const RESERVATION_QUEUE: usize = 1;
const MESSAGE_QUEUE: usize = 2;

/// A result from the main thread. It does not wake the control thread, but waits for its next turn.
pub(crate) enum ControlMessage {
    /// What other nodes have seen of a workload.
    History { workload: Workload, series: Series },
    /// The eviction budget's answer to a reservation.
    Grant(Grant),
    EvictionFinished {
        cause: EvictionCause,
        outcome: EvictionOutcome,
    },
}

/// The main thread's ends of the channels.
pub(crate) struct AsyncEnds {
    pub(crate) control: ControlHandle,
    pub(crate) messages: mpsc::Sender<ControlMessage>,
    pub(crate) reports: watch::Receiver<Arc<AgentReport>>,
    /// The latest desired state of the Node, or `None` while the Node is not this agent's to write.
    pub(crate) node_updates: watch::Receiver<Option<Box<NodeUpdate>>>,
    pub(crate) evictions: mpsc::Receiver<EvictionOrder>,
    /// The orders that need the budget's permission. They have a queue of their own, so that an
    /// emergency never waits behind one.
    pub(crate) reservations: mpsc::Receiver<EvictionOrder>,
}

/// The control thread's ends of the channels in [`AsyncEnds`].
pub(crate) struct ControlEnds {
    shared: Arc<SharedSignals>,
    views: watch::Receiver<Option<Arc<ClusterView>>>,
    messages: mpsc::Receiver<ControlMessage>,
    pub(crate) reports: watch::Sender<Arc<AgentReport>>,
    pub(crate) node_updates: watch::Sender<Option<Box<NodeUpdate>>>,
    pub(crate) evictions: mpsc::Sender<EvictionOrder>,
    pub(crate) reservations: mpsc::Sender<EvictionOrder>,
}

/// Gives the control thread a new view, or stops it. Either wakes it at once.
#[derive(Clone)]
pub(crate) struct ControlHandle {
    shared: Arc<SharedSignals>,
}

struct SharedSignals {
    view: watch::Sender<Option<Arc<ClusterView>>>,
    /// An eventfd, which the control thread can `poll` together with the kernel's alerts.
    wake_fd: OwnedFd,
    is_stopping: AtomicBool,
}

/// Creates all the channels.
pub(crate) fn new() -> io::Result<(AsyncEnds, ControlEnds)> {
    let (view_sender, view_receiver) = watch::channel(None);
    let (message_sender, message_receiver) = mpsc::channel(MESSAGE_QUEUE);
    let (report_sender, report_receiver) = watch::channel(Arc::default());
    let (update_sender, update_receiver) = watch::channel(None);
    let (eviction_sender, eviction_receiver) = mpsc::channel(EVICTION_QUEUE);
    let (reservation_sender, reservation_receiver) = mpsc::channel(RESERVATION_QUEUE);

    let shared = Arc::new(SharedSignals {
        view: view_sender,
        wake_fd: eventfd(0, EventfdFlags::NONBLOCK | EventfdFlags::CLOEXEC)?,
        is_stopping: AtomicBool::new(false),
    });

    let async_ends = AsyncEnds {
        control: ControlHandle {
            shared: shared.clone(),
        },
        messages: message_sender,
        reports: report_receiver,
        node_updates: update_receiver,
        evictions: eviction_receiver,
        reservations: reservation_receiver,
    };
    let control_ends = ControlEnds {
        shared,
        views: view_receiver,
        messages: message_receiver,
        reports: report_sender,
        node_updates: update_sender,
        evictions: eviction_sender,
        reservations: reservation_sender,
    };
    Ok((async_ends, control_ends))
}

impl ControlHandle {
    /// Sends the view to the control thread, unless it is the same as the last one.
    pub(crate) fn publish_view(&self, view: ClusterView) {
        let is_unchanged = self.shared.view.borrow().as_deref() == Some(&view);
        if is_unchanged {
            return;
        }

        let view = Arc::new(view);
        let previous = self.shared.view.send_replace(Some(view.clone()));
        let previous = previous.unwrap_or_default();
        log_new_policy_problems(&view.rules, &previous.rules);
        log_change_of_pause(&view.node, &previous.node);
        self.wake();
    }

    pub(crate) fn stop(&self) {
        self.shared.is_stopping.store(true, Ordering::SeqCst);
        self.wake();
    }

    fn wake(&self) {
        // The write fails only after 2^64 wake-ups that were never read.
        let _ = rustix::io::write(&self.shared.wake_fd, &1u64.to_ne_bytes());
    }
}

/// Logs each error and warning once. The controller reports them on the policy object, so they get
/// no Event here: one from every node would be a flood.
fn log_new_policy_problems(rules: &ResolvedRules, previous: &ResolvedRules) {
    for problem in &rules.errors {
        if !previous.errors.contains(problem) {
            error!("{problem}");
        }
    }
    for problem in &rules.warnings {
        if !previous.warnings.contains(problem) {
            warn!("{problem}");
        }
    }
}

fn log_change_of_pause(node: &Node, previous: &Node) {
    match (previous.is_paused(), node.is_paused()) {
        (false, true) => info!("this node is paused; `plimsoll resume` ends that"),
        (true, false) => info!("this node is no longer paused"),
        (true, true) | (false, false) => {}
    }
}

impl ControlEnds {
    /// Returns a descriptor that is readable once a [`ControlHandle`] has woken the thread.
    pub(crate) fn wake_fd(&self) -> BorrowedFd<'_> {
        self.shared.wake_fd.as_fd()
    }

    pub(crate) fn clear_wake_fd(&self) {
        let mut counter = [0; size_of::<u64>()];
        let _ = rustix::io::read(&self.shared.wake_fd, &mut counter);
    }

    pub(crate) fn is_stopping(&self) -> bool {
        self.shared.is_stopping.load(Ordering::SeqCst)
    }

    /// Returns the latest view, if it has changed since the last call.
    pub(crate) fn take_new_view(&mut self) -> Option<Arc<ClusterView>> {
        if !self.views.has_changed().unwrap_or(false) {
            return None;
        }
        self.views.borrow_and_update().clone()
    }

    pub(crate) fn next_message(&mut self) -> Option<ControlMessage> {
        self.messages.try_recv().ok()
    }
}
