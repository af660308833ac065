//! Real workloads for the rig's pods.
//!
//! A load takes requests as lines on stdin and prints reports as JSON lines. It exits when stdin
//! closes, so it never outlives its owner.

mod duty;
mod hogs;
mod online;
mod switch;

use std::ffi::OsString;
use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::{fs, process, thread};

use anyhow::{Context, Result, bail, ensure};
use clap::Parser;
use plimsoll_rig::{Load, Online, Report, machine_cores};
use rustix::process::{Signal, set_parent_process_death_signal};

/// Real workloads for Plimsoll's demo, tests and benchmark.
#[derive(Parser)]
enum Command {
    /// Joins the cgroups and runs a load, given as JSON, until stdin closes.
    Run { load: String, cgroups: Vec<PathBuf> },
    /// Becomes a program that gets SIGTERM when its parent dies.
    Tether {
        program: PathBuf,
        args: Vec<OsString>,
    },
    /// Exits at once: the short-lived process of the spawn load.
    Exit,
}

fn main() -> Result<()> {
    match Command::parse() {
        Command::Run { load, cgroups } => {
            let load = serde_json::from_str(&load).context("the load is not valid")?;
            for procs in cgroups.iter().map(|dir| dir.join("cgroup.procs")) {
                fs::write(&procs, process::id().to_string())
                    .with_context(|| format!("cannot join {}", procs.display()))?;
            }
            print(Report::Ready)?;
            run(load)
        }
        Command::Tether { program, args } => {
            set_parent_process_death_signal(Some(Signal::TERM))?;
            let error = process::Command::new(&program).args(args).exec();
            Err(error).with_context(|| format!("cannot run {}", program.display()))
        }
        Command::Exit => Ok(()),
    }
}

fn run(load: Load) -> Result<()> {
    match load {
        Load::Spin { threads } => (0..threads).for_each(|_| background(hogs::spin)),
        Load::SpinWithCongruentIds { stride } => {
            background(move || hogs::spin_with_congruent_ids(stride));
        }
        Load::Spawn => background(hogs::spawn),
        Load::MemoryBandwidth => background(hogs::stream_memory),
        Load::Switch { per_second } => {
            let trips = switch::start(per_second)?;
            return serve(|_| print(Report::RoundTrips(trips.count())));
        }
        Load::Duty { steps, repeat } => {
            let duty = duty::start(steps, repeat, machine_cores()?);
            return serve(|line| {
                let cores = line
                    .parse()
                    .with_context(|| format!("{line:?} is no core count"))?;
                print(Report::Switched(duty.take_over(cores)))
            });
        }
        Load::Online(traffic) => return report_on(traffic, None),
        Load::Client(traffic, address, request) => {
            return report_on(traffic, Some((address, request)));
        }
        Load::Program(words) => {
            let (program, args) = words.split_first().context("there is no program")?;
            set_parent_process_death_signal(Some(Signal::KILL))?;
            let error = process::Command::new(program)
                .args(args)
                .stdout(process::Stdio::null())
                .exec();
            return Err(error).with_context(|| format!("cannot run {program}"));
        }
        Load::Jobs { command, at_once } => {
            static DONE: AtomicU64 = AtomicU64::new(0);
            for command in std::iter::repeat_n(command, at_once) {
                background(move || {
                    loop {
                        let status = process::Command::new("sh")
                            .args(["-c", &command])
                            .stdin(process::Stdio::null())
                            .status()?;
                        ensure!(status.success(), "`{command}` ended with {status}");
                        DONE.fetch_add(1, Ordering::Relaxed);
                    }
                });
            }
            return serve(|_| print(Report::RoundTrips(DONE.load(Ordering::Relaxed))));
        }
    }
    serve(|line| bail!("this load takes no requests, and got {line:?}"))
}

fn report_on(traffic: Online, server: Option<online::Server>) -> Result<()> {
    background(move || {
        print(Report::Latency(online::run(&traffic, server.as_ref())?))?;
        process::exit(0)
    });
    // The one report comes at the end, asked for or not.
    serve(|_| Ok(()))
}

fn serve(mut answer: impl FnMut(&str) -> Result<()>) -> Result<()> {
    io::stdin()
        .lines()
        .try_for_each(|line| answer(line?.trim()))
}

fn print(report: Report) -> Result<()> {
    Ok(writeln!(
        io::stdout(),
        "{}",
        serde_json::to_string(&report)?
    )?)
}

/// Runs a thread whose failure ends the process: half a load would spoil a measurement unseen.
fn background(job: impl FnOnce() -> Result<()> + Send + 'static) {
    thread::spawn(|| {
        if let Err(error) = job() {
            eprintln!("plimsoll-load: {error:#}");
            process::exit(1);
        }
    });
}
