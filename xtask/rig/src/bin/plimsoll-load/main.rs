//! `plimsoll-load`: the program that runs real workloads in the rig's pods.
//!
//! A load reads requests as lines on stdin, and prints [`Report`]s as JSON lines. It exits when
//! stdin closes, so it never outlives the process that started it.

mod duty;
mod hogs;
mod jobs;
mod online;
mod switch;
mod wake_ups;
mod worker;

use std::ffi::OsString;
use std::io;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;
use std::{fs, process};

use anyhow::{Context, Result, bail};
use clap::Parser;
use plimsoll_rig::{Load, Report, Server, Traffic, machine_cores};
use rustix::process::{Signal, set_parent_process_death_signal};

use crate::duty::Duty;
use crate::worker::print_report;

/// Real workloads for Plimsoll's demo, tests and benchmark.
#[derive(Parser)]
enum Cli {
    /// Joins the cgroups and runs a load, given as JSON, until stdin closes.
    Run { load: String, cgroups: Vec<PathBuf> },
    /// Becomes a program that gets SIGTERM when its parent dies.
    Tether {
        program: PathBuf,
        args: Vec<OsString>,
    },
    /// Joins the cgroups, and becomes the neighbour of the wake-ups load.
    Waker {
        warm_up_millis: u64,
        count: u32,
        rounds_per_request: u64,
        cgroups: Vec<PathBuf>,
    },
    /// Exits at once: the short-lived process of the spawn load.
    Exit,
}

fn main() -> Result<()> {
    match Cli::parse() {
        Cli::Run { load, cgroups } => {
            let load = serde_json::from_str(&load).context("the load is not valid")?;
            join_cgroups(&cgroups)?;
            print_report(Report::Ready)?;
            run_load(load)
        }
        Cli::Tether { program, args } => exec_tethered(&program, &args),
        Cli::Waker {
            warm_up_millis,
            count,
            rounds_per_request,
            cgroups,
        } => {
            set_parent_process_death_signal(Some(Signal::KILL))?;
            join_cgroups(&cgroups)?;
            wake_ups::wake(
                Duration::from_millis(warm_up_millis),
                count,
                rounds_per_request,
            )
        }
        Cli::Exit => Ok(()),
    }
}

fn join_cgroups(dirs: &[PathBuf]) -> Result<()> {
    for dir in dirs {
        let path = dir.join("cgroup.procs");
        fs::write(&path, process::id().to_string())
            .with_context(|| format!("cannot join {}", path.display()))?;
    }
    Ok(())
}

/// Starts the load's threads, and then answers requests on this one.
fn run_load(load: Load) -> Result<()> {
    match load {
        Load::Spin { threads } => {
            for _ in 0..threads {
                worker::spawn(hogs::spin);
            }
            reject_requests()
        }
        Load::RunAndSleep { threads } => {
            for index in 0..threads {
                worker::spawn(move || hogs::run_and_sleep(index as u64, hogs::work_briefly));
            }
            reject_requests()
        }
        Load::Dormant { threads } => {
            for _ in 0..threads {
                worker::spawn(hogs::stay_dormant);
            }
            reject_requests()
        }
        Load::WakeUps {
            waker_cgroups,
            warm_up,
            count,
        } => wake_ups::serve(&waker_cgroups, warm_up, count),
        Load::SpinWithCongruentIds { stride } => {
            worker::spawn(move || hogs::spin_with_congruent_ids(stride));
            reject_requests()
        }
        Load::Spawn => {
            worker::spawn(hogs::spawn_processes);
            reject_requests()
        }
        Load::MemoryBandwidth => {
            worker::spawn(hogs::stream_memory);
            reject_requests()
        }
        Load::Switch { per_second } => {
            let round_trips = switch::start(per_second)?;
            answer_with_count(&round_trips)
        }
        Load::Jobs {
            command,
            parallelism,
        } => {
            let jobs_done = jobs::start(&command, parallelism);
            answer_with_count(&jobs_done)
        }
        Load::Duty { steps, repeat } => {
            let duty = Duty::start(steps, repeat, machine_cores()?);
            accept_core_counts(&duty)
        }
        Load::Online(traffic) => run_traffic(traffic, None),
        Load::Client { traffic, server } => run_traffic(traffic, Some(server)),
        Load::Program(argv) => exec_as_load(&argv),
    }
}

/// Replaces this process with `program`, which gets SIGTERM when the parent dies.
fn exec_tethered(program: &Path, args: &[OsString]) -> Result<()> {
    set_parent_process_death_signal(Some(Signal::TERM))?;

    let error = Command::new(program).args(args).exec();
    Err(error).with_context(|| format!("cannot run {}", program.display()))
}

/// Replaces this process with another program, which is killed when the parent dies.
fn exec_as_load(argv: &[String]) -> Result<()> {
    let (program, args) = argv.split_first().context("there is no program")?;
    set_parent_process_death_signal(Some(Signal::KILL))?;

    let error = Command::new(program)
        .args(args)
        .stdout(Stdio::null())
        .exec();
    Err(error).with_context(|| format!("cannot run {program}"))
}

/// Runs the traffic to its end, reports the latency, and exits.
fn run_traffic(traffic: Traffic, server: Option<Server>) -> Result<()> {
    worker::spawn(move || {
        let latency = online::run(&traffic, server.as_ref())?;
        print_report(Report::Latency(latency))?;
        process::exit(0)
    });

    // The only report comes at the end, whether or not it was requested.
    handle_requests(|_request| Ok(()))
}

/// Takes each request as the number of cores that the duty load should keep busy from then on.
fn accept_core_counts(duty: &Duty) -> Result<()> {
    handle_requests(|request| {
        let cores = request
            .parse()
            .with_context(|| format!("{request:?} is not a number of cores"))?;

        let changed_at = duty.override_schedule(cores);
        print_report(Report::CoresChangedAt(changed_at))
    })
}

fn answer_with_count(counter: &AtomicU64) -> Result<()> {
    handle_requests(|_request| print_report(Report::Completed(counter.load(Ordering::Relaxed))))
}

fn reject_requests() -> Result<()> {
    handle_requests(|request| bail!("this load takes no requests, and got {request:?}"))
}

/// Calls `handle` for each line of stdin, and returns when stdin closes.
fn handle_requests(mut handle: impl FnMut(&str) -> Result<()>) -> Result<()> {
    for line in io::stdin().lines() {
        handle(line?.trim())?;
    }
    Ok(())
}
