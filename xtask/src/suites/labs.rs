//! The stages of `cargo xtask test` that need a lab, which is a real cluster on this machine.
//!
//! These tests spend most of their time waiting, so several labs run side by side. Each stage's
//! [`LabPlan`] goes into a queue by the size of its lab. A [`Worker`] takes plans from one queue,
//! and runs them in a lab of its own.

use std::collections::VecDeque;
use std::num::NonZeroUsize;
use std::panic::resume_unwind;
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread;

use anyhow::Result;

use super::report::SuiteResult;
use super::stage::{LabPlan, TestSelection};
use super::test_binary::{OutputMode, TestBinary};
use crate::lab::{Lab, LabOptions};
use crate::{released, tools};

/// Runs every plan, whatever fails.
///
/// Up to `jobs` labs of one node run at a time. A lab of several nodes has no other guest beside
/// it, and a lab with no guest runs beside any other.
pub(super) fn run(plans: Vec<LabPlan>, jobs: NonZeroUsize) -> Vec<SuiteResult> {
    let output_mode = if plans.len() == 1 {
        OutputMode::Live
    } else {
        OutputMode::Buffered
    };

    let no_guest = PlanQueue::default();
    let one_node = PlanQueue::default();
    let several_nodes = PlanQueue::default();
    for plan in plans {
        match plan.options.nodes {
            0 => no_guest.push(plan),
            1 => one_node.push(plan),
            _ => several_nodes.push(plan),
        }
    }

    thread::scope(|scope| {
        let api_worker = Worker::new("lab-api", output_mode);
        let mut threads = vec![scope.spawn(|| api_worker.run(&no_guest))];

        // This thread runs the large labs itself, so that they end before any other guest starts.
        let mut results = Worker::new("lab-1", output_mode).run(&several_nodes);

        for number in 1..=jobs.get() {
            let worker = Worker::new(&format!("lab-{number}"), output_mode);
            threads.push(scope.spawn(|| worker.run(&one_node)));
        }

        for thread in threads {
            let worker_results = thread.join().unwrap_or_else(|panic| resume_unwind(panic));
            results.extend(worker_results);
        }
        results
    })
}

/// A first-in, first-out queue of plans that several workers can share.
#[derive(Default)]
struct PlanQueue {
    plans: Mutex<VecDeque<LabPlan>>,
}

impl PlanQueue {
    fn push(&self, plan: LabPlan) {
        self.lock().push_back(plan);
    }

    fn pop(&self) -> Option<LabPlan> {
        self.lock().pop_front()
    }

    fn lock(&self) -> MutexGuard<'_, VecDeque<LabPlan>> {
        self.plans.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A runner of plans, one after another. Starting a lab is slow, so a worker reuses its lab for as
/// long as it can.
struct Worker {
    lab_name: String,
    output_mode: OutputMode,
    /// The worker's lab, while that is up. A test that finds none starts one.
    lab: Option<Lab>,
}

impl Worker {
    fn new(lab_name: &str, output_mode: OutputMode) -> Self {
        Self {
            lab_name: lab_name.to_owned(),
            output_mode,
            lab: None,
        }
    }

    /// Runs plans until the queue is empty, and then takes the lab down.
    fn run(mut self, queue: &PlanQueue) -> Vec<SuiteResult> {
        let mut results = Vec::new();
        while let Some(plan) = queue.pop() {
            results.extend(self.run_plan(&plan));
            if !plan.leaves_lab_reusable {
                self.take_lab_down();
            }
        }

        self.take_lab_down();
        results
    }

    fn run_plan(&mut self, plan: &LabPlan) -> Vec<SuiteResult> {
        let lab_description = plan.options.to_string();
        let mut results = Vec::new();

        thread::scope(|scope| {
            // The releases compile while the guest boots.
            scope.spawn(|| prebuild_releases(plan.releases));

            for selection in &plan.selections {
                let result = SuiteResult::record(selection.suite, &lab_description, |result| {
                    self.run_suite(plan.options, selection, result)
                });
                results.push(result);
            }
        });
        results
    }

    fn run_suite(
        &mut self,
        plan_options: LabOptions,
        selection: &TestSelection,
        result: &mut SuiteResult,
    ) -> Result<()> {
        tools::require(&tools::PROMETHEUS)?;
        let binary = TestBinary::build(selection.suite)?;
        let tests = binary.list_tests(selection.filters)?;

        let options = LabOptions {
            install: selection.needs_chart,
            ..plan_options
        };
        self.reset_or_discard_lab(options);

        for test in tests {
            let lab = self.running_lab(options)?;
            let test_result = binary.run_test(&test, Some(&lab), self.output_mode)?;

            // A failed test may leave a broken node, on which every later test would time out.
            if !test_result.passed
                && let Some(logs_dir) = self.take_lab_down()
            {
                result.log_dirs.push(logs_dir);
            }
            result.add_test(test_result);
        }
        Ok(())
    }

    /// Returns a handle on the worker's lab, which is started with `options` if it is down.
    fn running_lab(&mut self, options: LabOptions) -> Result<Lab> {
        if let Some(lab) = &self.lab {
            return Ok(lab.clone());
        }

        let lab = Lab::up_named(&self.lab_name, options)?;
        self.lab = Some(lab.clone());
        Ok(lab)
    }

    /// Prepares the last suite's lab for the next suite, by giving the chart the lab's own values
    /// again. The lab is taken down if that fails, or if the next suite needs other options.
    fn reset_or_discard_lab(&mut self, wanted: LabOptions) {
        let Some(lab) = &self.lab else {
            return;
        };

        // `install` matters only while a lab starts, so it is left out of the comparison.
        let current = LabOptions {
            install: wanted.install,
            ..lab.options()
        };
        if current != wanted {
            self.take_lab_down();
            return;
        }

        if let Err(error) = lab.reload().and_then(|lab| lab.upgrade(&[])) {
            let name = &self.lab_name;
            eprintln!("warning: {name} is replaced, since it cannot be reset: {error:#}");
            self.take_lab_down();
        }
    }

    /// Takes the lab down if it is up. Returns the folder with its logs, if they were saved.
    fn take_lab_down(&mut self) -> Option<PathBuf> {
        let lab = self.lab.take()?;
        match lab.reload().and_then(Lab::down) {
            Ok(logs_dir) => Some(logs_dir),
            Err(error) => {
                eprintln!("warning: cannot take {} down: {error:#}", self.lab_name);
                None
            }
        }
    }
}

/// Builds earlier releases into the cache. After a failure, the test that needs one tries again.
fn prebuild_releases(commits: &[&str]) {
    for commit in commits {
        if let Err(error) = released::build(commit) {
            eprintln!("warning: cannot build the release {commit}: {error:#}");
        }
    }
}
