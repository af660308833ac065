//! What passes between the control thread and the rest of the agent.

use std::{
    io,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use rustix::event::{EventfdFlags, eventfd};
use tokio::sync::{mpsc, watch};
use tracing::{error, warn};

use plimsoll_core::decide::{EvictionOrder, Input, NodeUpdate, Rules, View};
use plimsoll_core::report::AgentReport;

/// Wakes the control thread.
#[derive(Clone)]
pub(crate) struct Handle(Arc<Shared>);

struct Shared {
    view: watch::Sender<Option<Arc<View>>>,
    bell: OwnedFd,
    stopping: AtomicBool,
}

impl Handle {
    pub(crate) fn show(&self, view: View) {
        if self.0.view.borrow().as_deref() != Some(&view) {
            let view = Arc::new(view);
            let before = self
                .0
                .view
                .send_replace(Some(view.clone()))
                .unwrap_or_default();
            log_news(&view.rules, &before.rules);
            self.ring();
        }
    }

    pub(crate) fn stop(&self) {
        self.0.stopping.store(true, Ordering::SeqCst);
        self.ring();
    }

    fn ring(&self) {
        // It fails only if the bell has been rung 2^64 times unheard.
        let _ = rustix::io::write(&self.0.bell, &1u64.to_ne_bytes());
    }
}

/// The controller says it on the object. An Event from every node would be a flood.
fn log_news(rules: &Rules, known: &Rules) {
    rules
        .errors
        .iter()
        .filter(|it| !known.errors.contains(it))
        .for_each(|it| error!("{it}"));
    rules
        .warnings
        .iter()
        .filter(|it| !known.warnings.contains(it))
        .for_each(|it| warn!("{it}"));
}

/// The main thread's ends.
pub(crate) struct Outer {
    pub control: Handle,
    pub reports: watch::Receiver<Arc<AgentReport>>,
    /// Only the latest intent matters.
    pub intents: watch::Receiver<Option<Box<NodeUpdate>>>,
    pub orders: mpsc::Receiver<EvictionOrder>,
    /// Apart from the orders, so that an emergency never queues behind the budget.
    pub reservations: mpsc::Receiver<EvictionOrder>,
    /// Outcomes and histories, which wait for the next turn.
    pub inputs: mpsc::Sender<Input>,
}

/// The control thread's ends.
pub(crate) struct Inner {
    shared: Arc<Shared>,
    views: watch::Receiver<Option<Arc<View>>>,
    pub reports: watch::Sender<Arc<AgentReport>>,
    pub intents: watch::Sender<Option<Box<NodeUpdate>>>,
    pub orders: mpsc::Sender<EvictionOrder>,
    pub reservations: mpsc::Sender<EvictionOrder>,
    inputs: mpsc::Receiver<Input>,
}

impl Inner {
    pub(crate) fn bell(&self) -> BorrowedFd<'_> {
        self.shared.bell.as_fd()
    }

    pub(crate) fn silence_bell(&self) {
        let _ = rustix::io::read(&self.shared.bell, &mut [0; 8]);
    }

    pub(crate) fn stopping(&self) -> bool {
        self.shared.stopping.load(Ordering::SeqCst)
    }

    pub(crate) fn next_input(&mut self) -> Option<Input> {
        let view = self
            .views
            .has_changed()
            .ok()?
            .then(|| self.views.borrow_and_update().clone());
        view.flatten()
            .map(Input::View)
            .or_else(|| self.inputs.try_recv().ok())
    }
}

pub(crate) fn new() -> io::Result<(Outer, Inner)> {
    let (view, views) = watch::channel(None);
    let bell = eventfd(0, EventfdFlags::NONBLOCK | EventfdFlags::CLOEXEC)?;
    let shared = Arc::new(Shared {
        view,
        bell,
        stopping: AtomicBool::new(false),
    });
    let ((report, reports), (intend, intents)) =
        (watch::channel(Arc::default()), watch::channel(None));
    // One routine order and one emergency can be on their way at once.
    let (order, orders) = mpsc::channel(2);
    let (inputs, inbox) = mpsc::channel(2);
    let (reserve, reservations) = mpsc::channel(1);
    let control = Handle(shared.clone());
    let outer = Outer {
        control,
        reports,
        intents,
        orders,
        reservations,
        inputs,
    };
    let (reports, intents, orders, reservations, inputs) = (report, intend, order, reserve, inbox);
    Ok((
        outer,
        Inner {
            shared,
            views,
            reports,
            intents,
            orders,
            reservations,
            inputs,
        },
    ))
}
