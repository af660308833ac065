//! Faults under load, with the promises checked throughout. `cargo xtask test faults` runs it.

mod agent;
mod churn;
mod host;
mod surroundings;

use std::{
    env,
    sync::atomic::{AtomicBool, Ordering},
    thread,
    time::Instant,
};

use anyhow::{Result, ensure};
use plimsoll_tests::{Cluster, Promises};

/// Runs only the faults whose names contain one of these, separated by commas.
const ONLY: &str = "PLIMSOLL_TEST_FAULTS";

/// A name, and what causes the fault, checks what is particular to it, and says what it saw.
type Fault = (&'static str, fn(&Cluster) -> Result<String>);

struct Run<'a> {
    cluster: &'a Cluster,
    promises: &'a Promises<'a>,
    failed: Vec<&'static str>,
}

fn is_chosen(name: &str) -> bool {
    env::var(ONLY).map_or(true, |only| only.split(',').any(|part| name.contains(part)))
}

impl Run<'_> {
    /// A failure does not end the run, which is long.
    fn cause(&mut self, faults: &[Fault]) {
        for (name, fault) in faults.iter().filter(|fault| is_chosen(fault.0)) {
            let start = Instant::now();
            let outcome = fault(self.cluster);
            self.report(name, start, outcome);
        }
    }

    fn report(&mut self, name: &'static str, start: Instant, outcome: Result<String>) {
        let settled = self.promises.await_recovery();
        let outcome = outcome.and_then(|seen| settled.map(|()| seen));
        self.failed.extend(outcome.is_err().then_some(name));
        let outcome = outcome.unwrap_or_else(|error| format!("FAILED: {error:#}"));
        println!("| {name} | {} s | {outcome} |", start.elapsed().as_secs());
    }
}

#[test]
#[ignore = "needs the lab"]
fn the_promises_hold_through_every_fault() -> Result<()> {
    let cluster = Cluster::clean()?;
    let (promises, done) = (Promises::set_up(&cluster)?, AtomicBool::new(false));
    let mut run = Run {
        cluster: &cluster,
        promises: &promises,
        failed: Vec::new(),
    };
    let faults_are_over = AtomicBool::new(false);
    thread::scope(|scope| {
        scope.spawn(|| promises.watch(&done));
        // One agent lives through all of these, so its footprint can be compared.
        let start = Instant::now();
        let churn =
            is_chosen("churn").then(|| scope.spawn(|| churn::run(&cluster, &faults_are_over)));
        run.cause(&surroundings::BESIDE_THE_AGENT);
        faults_are_over.store(true, Ordering::SeqCst);
        if let Some(churn) = churn {
            run.report(
                "Pods churn",
                start,
                churn
                    .join()
                    .unwrap_or_else(|_| anyhow::bail!("it panicked")),
            );
        }
        run.cause(&agent::FAULTS);
        run.cause(&surroundings::WITH_THE_AGENT);
        done.store(true, Ordering::SeqCst);
    });
    promises.explains_stops_and_leaves()?;
    ensure!(run.failed.is_empty(), "failed: {:?}", run.failed);
    Ok(())
}
