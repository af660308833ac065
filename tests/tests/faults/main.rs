//! One long test that injects faults into a loaded node, and checks Plimsoll's promises throughout.
//!
//! [`Promises`] lists the promises. `cargo xtask test faults` runs the test, which prints a table's
//! row for each fault.

mod agent;
mod churn;
mod host;
mod surroundings;

use std::{
    env,
    sync::atomic::{AtomicBool, Ordering},
    thread::{self, ScopedJoinHandle},
    time::Instant,
};

use anyhow::{Result, bail, ensure};
use plimsoll_tests::{Cluster, Promises};

/// The variable that limits the run to the faults whose names contain one of its parts, which are
/// separated by commas.
const FILTER_VARIABLE: &str = "PLIMSOLL_TEST_FAULTS";

/// A fault that the test can cause on a node.
struct Fault {
    name: &'static str,
    /// Causes the fault, checks what is particular to it, and returns a summary of what it saw.
    inject: fn(&Cluster) -> Result<String>,
}

/// A run of faults, one after another. The run is long, so a failure does not end it.
struct FaultRun<'a> {
    cluster: &'a Cluster,
    promises: &'a Promises<'a>,
    failed: Vec<&'static str>,
}

impl FaultRun<'_> {
    fn inject(&mut self, faults: &[Fault]) {
        for fault in faults.iter().filter(|fault| is_selected(fault.name)) {
            let start = Instant::now();
            let outcome = (fault.inject)(self.cluster);
            self.recover_and_report(fault.name, start, outcome);
        }
    }

    /// Injects the faults while pods come and go. One agent must live through all of them, so that
    /// its footprint can be compared before and after.
    fn inject_during_churn(&mut self, faults: &[Fault]) {
        let cluster = self.cluster;
        let faults_are_over = AtomicBool::new(false);
        let start = Instant::now();

        let outcome = thread::scope(|scope| {
            let churn = scope.spawn(|| churn::run(cluster, &faults_are_over));
            self.inject(faults);
            faults_are_over.store(true, Ordering::SeqCst);
            join_thread(churn)
        });
        self.recover_and_report("Pods churn", start, outcome);
    }

    /// Waits for the node to recover from a fault, and prints the fault's row.
    fn recover_and_report(&mut self, name: &'static str, start: Instant, outcome: Result<String>) {
        let recovery = self.promises.await_recovery();

        let summary = match (outcome, recovery) {
            (Ok(summary), Ok(())) => summary,
            (Err(error), _) | (Ok(_), Err(error)) => {
                self.failed.push(name);
                format!("FAILED: {error:#}")
            }
        };
        println!("| {name} | {} s | {summary} |", start.elapsed().as_secs());
    }
}

fn is_selected(name: &str) -> bool {
    match env::var(FILTER_VARIABLE) {
        Ok(filter) => filter.split(',').any(|part| name.contains(part)),
        Err(_) => true,
    }
}

/// Waits for a thread, and turns its panic into an error.
fn join_thread<T>(thread: ScopedJoinHandle<Result<T>>) -> Result<T> {
    thread.join().unwrap_or_else(|_| bail!("it panicked"))
}

/// Returns whether the agent answers `plimsoll status` and has its policies, of which
/// [`Promises::set_up`] has made one invalid.
fn agent_reports_refused_policy(cluster: &Cluster) -> Result<bool> {
    Ok(cluster.plimsoll(&["status"])?.contains("policy refused"))
}

#[test]
#[ignore = "needs the lab"]
fn the_promises_hold_through_every_fault() -> Result<()> {
    let cluster = Cluster::clean()?;
    let promises = Promises::set_up(&cluster)?;
    let mut run = FaultRun {
        cluster: &cluster,
        promises: &promises,
        failed: Vec::new(),
    };

    let done = AtomicBool::new(false);
    thread::scope(|scope| {
        scope.spawn(|| promises.watch(&done));

        if is_selected("churn") {
            run.inject_during_churn(&surroundings::AGENT_SURVIVES);
        } else {
            run.inject(&surroundings::AGENT_SURVIVES);
        }
        run.inject(&agent::FAULTS);
        run.inject(&surroundings::AGENT_RESTARTS);

        done.store(true, Ordering::SeqCst);
    });

    promises.explains_stops_and_leaves()?;
    ensure!(run.failed.is_empty(), "failed: {:?}", run.failed);
    Ok(())
}
