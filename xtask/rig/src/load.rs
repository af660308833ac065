//! The protocol between the rig and `plimsoll-load`, the program that runs each workload.
//!
//! The rig passes a [`Load`] on the command line, and the program prints [`Report`]s. Both are
//! JSON.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::work;

/// A workload. All but [`Load::Online`], [`Load::Client`] and [`Load::WakeUps`] run until they are killed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Load {
    /// Threads that never sleep.
    Spin { threads: usize },
    /// Threads that each run for 2 to 8 ms, and then sleep for 3 to 9 ms.
    RunAndSleep { threads: usize },
    /// Threads that sleep for 30 s at a time.
    Dormant { threads: usize },
    /// A light service, and a neighbour in the cgroups `waker_cgroups` that wakes it again and again.
    /// After the warm-up, the neighbour counts which of so many wake-ups preempt it. Pin the load to
    /// one CPU.
    WakeUps {
        waker_cgroups: Vec<PathBuf>,
        warm_up: Duration,
        count: u32,
    },
    /// Two threads that never sleep, and whose ids differ by a multiple of `stride`.
    SpinWithCongruentIds { stride: u32 },
    /// Two threads that pass a byte back and forth through pipes. They make about `per_second`
    /// context switches a second, or as many as they can if that is `None`.
    Switch { per_second: Option<u32> },
    /// A stream of short-lived processes, one at a time.
    Spawn,
    /// A thread that streams over a buffer of 64 MiB.
    MemoryBandwidth,
    /// A schedule of how many cores to keep busy. Unless it repeats, the last step holds.
    Duty { steps: Vec<DutyStep>, repeat: bool },
    /// A synthetic service, which does a fixed amount of CPU work for each request.
    Online(Traffic),
    /// A client of a real server. Each worker has a connection of its own.
    Client { traffic: Traffic, server: Server },
    /// Any other program: its name, and then its arguments.
    Program(Vec<String>),
    /// A shell command that is run again and again, by `parallelism` threads.
    Jobs { command: String, parallelism: usize },
}

impl Load {
    /// Returns a duty load that keeps `cores` busy until
    /// [`set_cores`](crate::RunningLoad::set_cores) changes the number.
    pub fn cores(cores: f64) -> Self {
        let only_step = DutyStep {
            duration: Duration::ZERO,
            cores,
        };
        Self::Duty {
            steps: vec![only_step],
            repeat: false,
        }
    }
}

/// A step in the schedule of a [`Load::Duty`].
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct DutyStep {
    pub duration: Duration,
    pub cores: f64,
}

/// The TCP server that a [`Load::Client`] calls.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Server {
    pub address: SocketAddr,
    /// The bytes to send for each request.
    pub request: String,
}

/// Open-loop traffic: Poisson arrivals that do not wait for the service, so that a stall shows in
/// the tail latency.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Traffic {
    /// The number of threads that serve requests. Each has its own queue.
    pub workers: usize,
    /// The arrivals a second over all workers, while traffic is on.
    pub per_second: f64,
    /// The work of one request, in rounds of [`work::run`].
    pub rounds: u64,
    /// The pauses in the traffic. Steady traffic has none.
    pub burst: Option<BurstPattern>,
    /// The length of the whole run, including the warm-up.
    pub duration: Duration,
    /// The first part of the run, whose requests are served but not measured.
    pub warm_up: Duration,
    /// The seed of the arrival times.
    pub seed: u64,
}

impl Traffic {
    /// Returns steady traffic that uses about `cores` in all, at about 0.4 ms a request.
    pub fn steady(workers: usize, cores: f64, duration: Duration) -> Self {
        Self {
            workers,
            per_second: cores / work::REQUEST_COST.as_secs_f64(),
            rounds: work::rounds_per_request(),
            burst: None,
            duration,
            warm_up: Duration::ZERO,
            seed: 1,
        }
    }
}

/// The cycle of bursty traffic, which starts with the `on` phase.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct BurstPattern {
    pub on: Duration,
    pub off: Duration,
}

/// Percentiles of response time, counted from each request's scheduled arrival.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Latency {
    /// The number of requests that were measured.
    pub count: usize,
    pub p50_micros: f64,
    pub p99_micros: f64,
    pub p999_micros: f64,
    /// The share of the requests that took over 2 ms. It varies far less than a p99.
    pub slow_share: f64,
}

/// A line of a load's standard output.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Report {
    /// The load has joined its cgroups.
    Ready,
    /// A duty load changed its core count at this `CLOCK_MONOTONIC` time.
    CoresChangedAt(Duration),
    /// A switch load has completed this many round trips, or a jobs load this many jobs.
    Completed(u64),
    /// An online load or a client has finished.
    Latency(Latency),
    /// A wake-ups load has finished, and so many of its wake-ups did not preempt the neighbour.
    MissedPreemptions(u32),
}
