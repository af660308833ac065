//! The stages that need a lab. Most of their time is spent waiting, so labs run side by side.

use std::collections::VecDeque;
use std::num::NonZeroUsize;
use std::panic::resume_unwind;
use std::sync::{Mutex, PoisonError};
use std::thread;

use anyhow::Result;

use super::binary::{Output, TestBinary};
use super::report::Row;
use super::stage::{LabPlan, Selection};
use crate::lab::{Lab, Options};
use crate::{released, tools};

type Queue = Mutex<VecDeque<LabPlan>>;

/// Runs every plan, whatever fails. Up to `jobs` labs of one node run at a time. A lab of several
/// nodes has no other guest beside it, and one with no guest runs beside any.
pub(super) fn run(plans: Vec<LabPlan>, jobs: NonZeroUsize) -> Vec<Row> {
    let output = if plans.len() == 1 {
        Output::Live
    } else {
        Output::AtTheEnd
    };
    let [mut no_guest, mut one_node, mut several_nodes] = [const { VecDeque::new() }; 3];
    for plan in plans {
        match plan.options.nodes {
            0 => no_guest.push_back(plan),
            1 => one_node.push_back(plan),
            _ => several_nodes.push_back(plan),
        }
    }
    let [no_guest, one_node, several_nodes] = &[no_guest, one_node, several_nodes].map(Mutex::new);

    let work = |name: &str, queue| {
        Worker {
            name: name.into(),
            output,
            lab: None,
        }
        .run(queue)
    };
    thread::scope(|scope| {
        let mut workers = vec![scope.spawn(|| work("lab-api", no_guest))];
        let mut rows = work("lab-1", several_nodes);
        for number in 1..=jobs.get() {
            workers.push(scope.spawn(move || work(&format!("lab-{number}"), one_node)));
        }
        for worker in workers {
            rows.extend(worker.join().unwrap_or_else(|panic| resume_unwind(panic)));
        }
        rows
    })
}

/// Builds releases while the guest boots. After a failure, the test that needs one tries again.
fn build_ahead(releases: &[&str]) {
    for commit in releases {
        if let Err(error) = released::build(commit) {
            eprintln!("warning: cannot build the release {commit}: {error:#}");
        }
    }
}

/// Runs plans one after another, and keeps its lab for as long as it can.
struct Worker {
    /// The name of its lab.
    name: String,
    output: Output,
    lab: Option<Lab>,
}

impl Worker {
    fn run(mut self, queue: &Queue) -> Vec<Row> {
        let next = || {
            queue
                .lock()
                .unwrap_or_else(PoisonError::into_inner)
                .pop_front()
        };
        let mut rows = Vec::new();
        while let Some(plan) = next() {
            let lab = plan.options.to_string();
            thread::scope(|scope| {
                scope.spawn(|| build_ahead(plan.releases));
                for selection in &plan.selections {
                    let checks = |row: &mut Row| self.run_suite(plan.options, selection, row);
                    rows.push(Row::measure(selection.suite, &lab, checks));
                }
            });
            if !plan.leaves_lab_usable {
                self.take_lab_down();
            }
        }
        self.take_lab_down();
        rows
    }

    fn run_suite(&mut self, options: Options, selection: &Selection, row: &mut Row) -> Result<()> {
        tools::require(&tools::PROMETHEUS)?;
        let binary = TestBinary::build(selection.suite)?;
        let tests = binary.list(selection.filters)?;
        let options = Options {
            install: selection.needs_chart,
            ..options
        };
        self.reset_lab(options);

        for test in tests {
            let lab = match self.lab.take() {
                Some(lab) => lab,
                None => Lab::up_named(&self.name, options)?,
            };
            let outcome = binary.run(&test, Some(self.lab.insert(lab)), self.output)?;
            let passed = outcome.passed;
            row.add(outcome);

            // A failed test may leave a broken node, on which every later one would time out.
            if !passed && let Some(logs) = self.take_lab_down() {
                row.logs.push(logs);
            }
        }
        Ok(())
    }

    /// Gives the last suite's lab the chart's usual values again, or else takes it down.
    fn reset_lab(&mut self, options: Options) {
        let Some(lab) = &self.lab else { return };
        let is_alike = options
            == Options {
                install: options.install,
                ..lab.options()
            };
        if !is_alike {
            self.take_lab_down();
        } else if let Err(error) = lab.reload().and_then(|lab| lab.upgrade(&[])) {
            eprintln!(
                "warning: {} is replaced, since it cannot be reset: {error:#}",
                self.name
            );
            self.take_lab_down();
        }
    }

    /// Returns the folder with its logs.
    fn take_lab_down(&mut self) -> Option<String> {
        match self.lab.take()?.reload().and_then(Lab::down) {
            Ok(logs) => Some(logs.display().to_string()),
            Err(error) => {
                eprintln!("warning: cannot take {} down: {error:#}", self.name);
                None
            }
        }
    }
}
