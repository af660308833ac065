//! The online and client loads, which serve open-loop traffic and measure its response times.
//!
//! Each worker thread has its own schedule of arrivals. For each arrival it either does a fixed
//! amount of CPU work, or calls a real server.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::num::NonZeroU64;
use std::time::{Duration, Instant};
use std::{iter, thread};

use anyhow::{Result, anyhow, ensure};
use plimsoll_rig::{BurstPattern, Latency, Server, Traffic, work};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

/// The delay before the first arrival, in which every worker can start.
const START_DELAY: Duration = Duration::from_millis(20);
/// The silence that marks the end of a connection's first reply.
const FIRST_REPLY_SILENCE: Duration = Duration::from_millis(100);
const REPLY_TIMEOUT: Duration = Duration::from_secs(5);
/// A first reply that is no longer than this is taken for an error message.
const MAX_ERROR_REPLY_BYTES: usize = 1000;

/// A request that takes longer than this is slow.
const SLOW_REQUEST: Duration = Duration::from_millis(2);

/// Runs the traffic to its end. Requests go to `server` if there is one.
pub(crate) fn run(traffic: &Traffic, server: Option<&Server>) -> Result<Latency> {
    ensure!(
        traffic.per_second > 0.0,
        "an online load needs a rate above 0"
    );
    if let Some(burst) = traffic.burst {
        ensure!(!burst.on.is_zero(), "a burst needs a length");
    }

    // The default timer slack would add 50 µs to every request. The workers inherit this one.
    rustix::thread::set_current_timer_slack(NonZeroU64::new(1))?;

    let mut backends = Vec::new();
    for _ in 0..traffic.workers {
        backends.push(match server {
            Some(server) => Backend::Server(Connection::open(server)?),
            None => Backend::CpuWork,
        });
    }

    let start = Instant::now() + START_DELAY;
    thread::scope(|scope| {
        let mut workers = Vec::new();
        for (index, backend) in backends.into_iter().enumerate() {
            workers.push(scope.spawn(move || run_worker(traffic, index, start, backend)));
        }

        let mut response_times = Vec::new();
        for worker in workers {
            let result = worker.join().map_err(|_| anyhow!("a worker failed"))?;
            response_times.extend(result?);
        }
        percentiles(response_times)
    })
}

/// The way in which a worker serves a request.
enum Backend<'a> {
    CpuWork,
    Server(Connection<'a>),
}

/// A connection to a real server.
///
/// The client does not know the server's protocol. It measures the first reply, and expects every
/// later one to be as long.
struct Connection<'a> {
    stream: TcpStream,
    request: &'a str,
    reply_buffer: Vec<u8>,
}

impl<'a> Connection<'a> {
    fn open(server: &'a Server) -> Result<Self> {
        let mut stream = TcpStream::connect(server.address)?;
        stream.set_nodelay(true)?;
        stream.write_all(server.request.as_bytes())?;

        // Wait for the first byte, and then read until the server falls silent. That read ends
        // in a timeout, which is no error here.
        let mut first_reply = vec![0];
        stream.read_exact(&mut first_reply)?;
        stream.set_read_timeout(Some(FIRST_REPLY_SILENCE))?;
        let _ = stream.read_to_end(&mut first_reply);
        stream.set_read_timeout(Some(REPLY_TIMEOUT))?;

        ensure!(
            first_reply.len() > MAX_ERROR_REPLY_BYTES,
            "{} answers {:?}",
            server.address,
            String::from_utf8_lossy(&first_reply)
        );
        Ok(Self {
            stream,
            request: &server.request,
            reply_buffer: first_reply,
        })
    }

    /// Sends the request and reads the whole reply.
    fn call(&mut self) -> Result<()> {
        self.stream.write_all(self.request.as_bytes())?;
        self.stream.read_exact(&mut self.reply_buffer)?;
        Ok(())
    }
}

/// Serves one worker's arrivals in order, and returns the response times after the warm-up.
fn run_worker(
    traffic: &Traffic,
    worker_index: usize,
    start: Instant,
    mut backend: Backend,
) -> Result<Vec<Duration>> {
    let mut response_times = Vec::new();

    for offset in arrival_offsets(traffic, worker_index) {
        let arrival = start + offset;
        thread::sleep(arrival.saturating_duration_since(Instant::now()));

        match &mut backend {
            Backend::CpuWork => work::run(traffic.rounds),
            Backend::Server(connection) => connection.call()?,
        }

        // Counting from the scheduled arrival includes the time that the request was queued.
        if offset >= traffic.warm_up {
            response_times.push(arrival.elapsed());
        }
    }
    Ok(response_times)
}

/// Returns a worker's arrival times since the start. The same seed always gives the same times.
fn arrival_offsets(traffic: &Traffic, worker_index: usize) -> impl Iterator<Item = Duration> {
    let mut rng = SmallRng::seed_from_u64(traffic.seed.rotate_left(32) ^ worker_index as u64);
    let rate = traffic.per_second / traffic.workers as f64;
    let mut seconds_on = 0.0;

    let offsets = iter::repeat_with(move || {
        // The gaps between Poisson arrivals are exponentially distributed.
        let gap = -(1.0 - rng.random::<f64>()).ln() / rate;
        seconds_on += gap;

        let seconds_off = match traffic.burst {
            Some(burst) => seconds_paused(burst, seconds_on),
            None => 0.0,
        };
        Duration::from_secs_f64(seconds_on + seconds_off)
    });
    offsets.take_while(|offset| *offset < traffic.duration)
}

/// Returns the total length of the pauses by the time that traffic has been on for `seconds_on`.
fn seconds_paused(burst: BurstPattern, seconds_on: f64) -> f64 {
    let finished_bursts = (seconds_on / burst.on.as_secs_f64()).floor();
    finished_bursts * burst.off.as_secs_f64()
}

/// Summarises response times by the nearest-rank method.
fn percentiles(mut response_times: Vec<Duration>) -> Result<Latency> {
    ensure!(
        !response_times.is_empty(),
        "no request arrived: raise the rate, duration or workers"
    );
    response_times.sort_unstable();

    let count = response_times.len();
    let micros_at = |per_mille: usize| {
        let rank = (count * per_mille).div_ceil(1000);
        response_times[rank - 1].as_nanos() as f64 / 1e3
    };
    let quick = response_times.partition_point(|time| *time <= SLOW_REQUEST);
    Ok(Latency {
        count,
        p50_micros: micros_at(500),
        p99_micros: micros_at(990),
        p999_micros: micros_at(999),
        slow_share: (count - quick) as f64 / count as f64,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns a minute of traffic that is on for 2 s in every 6, at 1,000 requests a second for
    /// each of two workers.
    fn bursty_traffic() -> Traffic {
        let burst = BurstPattern {
            on: Duration::from_secs(2),
            off: Duration::from_secs(4),
        };
        Traffic {
            burst: Some(burst),
            ..Traffic::steady(2, 0.8, Duration::from_secs(60))
        }
    }

    #[test]
    fn bursts_keep_their_rate_and_their_pauses() {
        let offsets: Vec<_> = arrival_offsets(&bursty_traffic(), 0).collect();

        let count = offsets.len();
        assert!((19_000..21_000).contains(&count), "{count}");
        assert!(offsets.iter().all(|offset| offset.as_secs() % 6 < 2));
    }

    #[test]
    fn arrivals_are_repeatable_and_differ_between_workers() {
        let traffic = bursty_traffic();

        assert!(arrival_offsets(&traffic, 0).eq(arrival_offsets(&traffic, 0)));
        assert!(arrival_offsets(&traffic, 1).ne(arrival_offsets(&traffic, 0)));
    }

    #[test]
    fn percentiles_are_by_nearest_rank() {
        let response_times = (1..=1000).rev().map(Duration::from_micros).collect();

        let latency = percentiles(response_times).unwrap();

        assert_eq!(latency.p50_micros, 500.0);
        assert_eq!(latency.p99_micros, 990.0);
        assert_eq!(latency.p999_micros, 999.0);
    }
}
