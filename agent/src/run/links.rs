//! What passes between the control thread and the rest of the agent.

use std::{
    collections::BTreeSet,
    io,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use rustix::event::{EventfdFlags, eventfd};
use tokio::sync::{mpsc, watch};

use super::{Report, View};
use crate::{
    decide::{Cause, EvictionOrder, NodeIntent, Series},
    model::{Node, Workload},
    names::Taint,
};

/// An intent, the Node that it was decided for, and the taints that it may clear there.
#[derive(Clone)]
pub struct Intended {
    pub node: Node,
    pub intent: NodeIntent,
    pub claimed: BTreeSet<Taint>,
}

/// Wakes the control thread.
#[derive(Clone)]
pub struct Handle(Arc<Shared>);

struct Shared {
    view: watch::Sender<Option<Arc<View>>>,
    bell: OwnedFd,
    stopping: AtomicBool,
}

impl Handle {
    pub fn show(&self, view: View) {
        if self.0.view.borrow().as_deref() != Some(&view) {
            self.0.view.send_replace(Some(Arc::new(view)));
            self.ring();
        }
    }

    pub fn stop(&self) {
        self.0.stopping.store(true, Ordering::SeqCst);
        self.ring();
    }

    fn ring(&self) {
        // It fails only if the bell has been rung 2^64 times unheard.
        let _ = rustix::io::write(&self.0.bell, &1u64.to_ne_bytes());
    }
}

/// The main thread's ends.
pub struct Outer {
    pub control: Handle,
    pub reports: watch::Receiver<Arc<Report>>,
    /// Only the latest intent matters.
    pub intents: watch::Receiver<Option<Intended>>,
    pub orders: mpsc::Receiver<EvictionOrder>,
    /// One answer for each order: its cause, if a pod was evicted or may have been.
    pub outcomes: mpsc::Sender<Option<Cause>>,
    pub histories: mpsc::Sender<(Workload, Series)>,
}

/// The control thread's ends.
pub struct Inner {
    shared: Arc<Shared>,
    views: watch::Receiver<Option<Arc<View>>>,
    pub reports: watch::Sender<Arc<Report>>,
    pub intents: watch::Sender<Option<Intended>>,
    pub orders: mpsc::Sender<EvictionOrder>,
    pub outcomes: mpsc::Receiver<Option<Cause>>,
    pub histories: mpsc::Receiver<(Workload, Series)>,
}

impl Inner {
    pub fn bell(&self) -> BorrowedFd<'_> {
        self.shared.bell.as_fd()
    }

    pub fn silence_bell(&self) {
        let _ = rustix::io::read(&self.shared.bell, &mut [0; 8]);
    }

    pub fn stopping(&self) -> bool {
        self.shared.stopping.load(Ordering::SeqCst)
    }

    pub fn new_view(&mut self) -> Option<Arc<View>> {
        self.views.has_changed().ok()?.then(|| self.views.borrow_and_update().clone())?
    }
}

pub fn new() -> io::Result<(Outer, Inner)> {
    let (view, views) = watch::channel(None);
    let bell = eventfd(0, EventfdFlags::NONBLOCK | EventfdFlags::CLOEXEC)?;
    let shared = Arc::new(Shared { view, bell, stopping: AtomicBool::new(false) });
    let (reports, intents) = (watch::channel(Arc::default()), watch::channel(None));
    let (orders, outcomes, histories) = (mpsc::channel(1), mpsc::channel(1), mpsc::channel(1));
    let control = Handle(shared.clone());
    Ok((
        Outer {
            control,
            reports: reports.1,
            intents: intents.1,
            orders: orders.1,
            outcomes: outcomes.0,
            histories: histories.0,
        },
        Inner {
            shared,
            views,
            reports: reports.0,
            intents: intents.0,
            orders: orders.0,
            outcomes: outcomes.1,
            histories: histories.1,
        },
    ))
}
