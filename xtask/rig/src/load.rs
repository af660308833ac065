//! What `plimsoll-load` can be asked to do, and what it answers. Both travel as JSON.

use std::net::SocketAddr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::work;

/// A workload. All but [`Load::Online`] and [`Load::Client`] run until they are ended.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Load {
    /// Threads that never sleep.
    Spin { threads: usize },
    /// Two such threads, whose ids differ by a multiple of `stride`.
    SpinWithCongruentIds { stride: u32 },
    /// Two threads in a pipe ping-pong, flat out or paced to about so many switches a second.
    Switch { per_second: Option<u32> },
    /// A stream of short-lived processes, one at a time.
    Spawn,
    /// One thread that streams over 64 MiB.
    MemoryBandwidth,
    /// A schedule of core counts. Unless it repeats, the last step holds.
    Duty { steps: Vec<Step>, repeat: bool },
    /// A service under open-loop traffic.
    Online(Online),
    /// Such traffic for a real server: each worker sends it these bytes, on a connection of its own.
    Client(Online, SocketAddr, String),
    /// Becomes this program, with its arguments.
    Program(Vec<String>),
    /// Runs a shell's command again and again, so many at a time.
    Jobs { command: String, at_once: usize },
}

impl Load {
    /// A duty load that holds `cores` until [`set_cores`](crate::Running::set_cores) changes it.
    pub fn cores(cores: f64) -> Self {
        Self::Duty {
            steps: vec![Step {
                duration: Duration::ZERO,
                cores,
            }],
            repeat: false,
        }
    }
}

/// One step of a duty schedule.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Step {
    pub duration: Duration,
    pub cores: f64,
}

/// Poisson arrivals that do not wait for the service, so that a stall shows in the tail.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Online {
    /// Each worker has its own queue.
    pub workers: usize,
    /// Arrivals a second over all workers, while traffic is on.
    pub per_second: f64,
    /// The work of one request, in rounds of [`work::run`].
    pub rounds: u64,
    /// Without it, traffic is steady.
    pub burst: Option<Burst>,
    pub duration: Duration,
    /// Requests in this first part of the duration are served and not counted.
    pub warm_up: Duration,
    pub seed: u64,
}

impl Online {
    /// Steady traffic that uses about `cores` in all, at about 0.4 ms a request.
    pub fn steady(workers: usize, cores: f64, duration: Duration) -> Self {
        let per_second = cores / work::REQUEST.as_secs_f64();
        Self {
            workers,
            per_second,
            rounds: work::request_rounds(),
            burst: None,
            duration,
            warm_up: Duration::ZERO,
            seed: 1,
        }
    }
}

/// Traffic that alternates between on and off, starting on.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Burst {
    pub on: Duration,
    pub off: Duration,
}

/// Response times in microseconds, each counted from the request's scheduled arrival.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Latency {
    pub count: usize,
    pub p50_micros: f64,
    pub p99_micros: f64,
    pub p999_micros: f64,
}

/// One line of a load's output.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Report {
    /// It has joined its cgroups.
    Ready,
    /// A duty load changed its core count at this `CLOCK_MONOTONIC` time.
    Switched(Duration),
    /// A switch load has made this many round trips, or this many jobs are done.
    RoundTrips(u64),
    /// An online load has finished.
    Latency(Latency),
}
