//! The control thread, which runs the Governor.
//!
//! The thread sleeps in `poll` until the kernel raises an alert, a cgroup file changes, the main
//! thread has a new view, or the Governor's next turn is due. It never waits for the API server or
//! the disk.

use std::sync::Arc;

use anyhow::Result;
use plimsoll_core::decide::{Driver, Governor};
use plimsoll_node::state::Recorder;
use plimsoll_runtime::clock;
use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    io::Errno,
};

use crate::{
    driver::{CgroupOptions, NodeDriver},
    links::{ControlEnds, ControlMessage},
    report,
};

/// The Governor, and the driver through which it reaches the node.
pub(crate) struct ControlLoop {
    governor: Governor,
    driver: NodeDriver,
    wakeups: u64,
}

impl ControlLoop {
    /// Opens the cgroups. `was_in_force` says that an earlier run left its throttling in them.
    pub(crate) fn new(
        mut governor: Governor,
        options: CgroupOptions,
        was_in_force: bool,
        recorder: Recorder,
        links: ControlEnds,
    ) -> Result<Self> {
        let (driver, opened) = NodeDriver::open(options, was_in_force, recorder, links)?;
        governor.adopt_cgroups(opened);

        Ok(Self {
            governor,
            driver,
            wakeups: 0,
        })
    }

    /// Runs until the main thread says to stop. The quota is lifted after an error too.
    pub(crate) fn run(mut self) -> Result<()> {
        let outcome = self.run_turns();

        self.governor.stop(&mut self.driver);
        self.driver.recorder.flush();
        outcome
    }

    fn run_turns(&mut self) -> Result<()> {
        while !self.driver.links.is_stopping() {
            self.receive_messages();

            let outcome = self.governor.run_turn(&mut self.driver);
            if outcome.status_is_due {
                self.publish_report();
                self.slice_reported_threads();
            }

            self.sleep()?;
        }
        Ok(())
    }

    /// Hands the Governor everything that the main thread has sent since the last turn.
    fn receive_messages(&mut self) {
        if let Some(view) = self.driver.links.take_new_view() {
            self.governor.set_view(view);
        }

        while let Some(message) = self.driver.links.next_message() {
            match message {
                ControlMessage::History { workload, series } => {
                    self.governor.add_history(&workload, &series);
                }
                ControlMessage::Grant(grant) => self.governor.on_grant(grant, &mut self.driver),
                ControlMessage::EvictionFinished { cause, outcome } => {
                    let clock = self.driver.clock();
                    self.governor.on_eviction_outcome(cause, outcome, clock);
                }
            }
        }
    }

    fn publish_report(&self) {
        self.driver.links.reports.send_modify(|published| {
            // This copies the report only if a request is still being served from it.
            let report = Arc::make_mut(published);
            report::update(report, &self.governor, &self.driver);
            report.at = clock::now();
            report.wakeups = self.wakeups;
        });
    }

    /// This is done once a second and not on every turn, since a system pod's threads never get the
    /// slice, and are reported again and again.
    fn slice_reported_threads(&mut self) {
        let cgroups = &mut self.driver.cgroups;
        let report_count = cgroups.sensor.unsliced_report_count();
        cgroups.enforcer.slice_reported_threads(report_count);
    }

    /// Sleeps until something calls for another turn.
    fn sleep(&mut self) -> Result<()> {
        const MAIN_THREAD: usize = 0;
        const CGROUP_CHANGES: usize = 1;

        let cgroups = &self.driver.cgroups;
        let readable = |fd| PollFd::from_borrowed_fd(fd, PollFlags::IN);
        let mut sources = vec![
            readable(self.driver.links.wake_fd()),
            readable(cgroups.enforcer.change_fd()),
        ];
        if let Some(kernel_alerts) = cgroups.sensor.alert_fd() {
            sources.push(readable(kernel_alerts));
        }

        let timeout = Timespec::try_from(self.governor.next_turn_at().since(clock::now()))?;
        match poll(&mut sources, Some(&timeout)) {
            Ok(_) | Err(Errno::INTR) => {}
            Err(error) => return Err(error.into()),
        }
        self.wakeups += 1;

        // The first two sources are drained here. The kernel's alerts are left for the turn to read.
        let main_thread_woke_us = !sources[MAIN_THREAD].revents().is_empty();
        let cgroups_changed = !sources[CGROUP_CHANGES].revents().is_empty();
        if main_thread_woke_us {
            self.driver.links.clear_wake_fd();
        }
        if cgroups_changed {
            self.driver.cgroups.enforcer.handle_changes(clock::now());
        }
        Ok(())
    }
}
