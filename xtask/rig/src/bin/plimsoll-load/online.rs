//! A service under open-loop traffic, which measures its own response times.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::num::NonZeroU64;
use std::time::{Duration, Instant};
use std::{iter, thread};

use anyhow::{Result, anyhow, ensure};
use plimsoll_rig::{Burst, Latency, Online, work};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

/// Lets every worker start before the first arrival.
const LEAD: Duration = Duration::from_millis(20);

/// A real server, and the request for it.
pub(crate) type Server = (SocketAddr, String);

/// A connection on which every reply is as long as the first.
struct Connection<'a> {
    stream: TcpStream,
    request: &'a str,
    reply: Vec<u8>,
}

impl<'a> Connection<'a> {
    fn open((address, request): &'a Server) -> Result<Self> {
        let (mut stream, mut reply) = (TcpStream::connect(address)?, vec![0]);
        stream.set_nodelay(true)?;
        stream.write_all(request.as_bytes())?;
        stream.read_exact(&mut reply)?;
        // Silence ends the first reply.
        stream.set_read_timeout(Some(Duration::from_millis(100)))?;
        let _ = stream.read_to_end(&mut reply);
        stream.set_read_timeout(Some(Duration::from_secs(5)))?;
        ensure!(
            reply.len() > 1000,
            "{address} answers {:?}",
            String::from_utf8_lossy(&reply)
        );
        Ok(Self {
            stream,
            request,
            reply,
        })
    }

    fn ask(&mut self) -> Result<()> {
        self.stream.write_all(self.request.as_bytes())?;
        Ok(self.stream.read_exact(&mut self.reply)?)
    }
}

pub(crate) fn run(traffic: &Online, server: Option<&Server>) -> Result<Latency> {
    ensure!(
        traffic.per_second > 0.0,
        "an online load needs a rate above 0"
    );
    ensure!(
        traffic.burst.is_none_or(|burst| !burst.on.is_zero()),
        "a burst needs a length"
    );
    // The default slack would add 50 µs to every request. Workers inherit this.
    rustix::thread::set_current_timer_slack(NonZeroU64::new(1))?;
    let connections = (0..traffic.workers).map(|_| server.map(Connection::open).transpose());
    let (connections, start) = (
        connections.collect::<Result<Vec<_>>>()?,
        Instant::now() + LEAD,
    );
    let samples = thread::scope(|scope| {
        let workers: Vec<_> = connections
            .into_iter()
            .zip(0..)
            .map(|(to, worker)| scope.spawn(move || serve(traffic, worker, start, to)))
            .collect();
        workers
            .into_iter()
            .map(|worker| worker.join().map_err(|_| anyhow!("a worker failed"))?)
            .collect::<Result<Vec<_>>>()
    })?;
    summarise(samples.concat())
}

fn serve(
    traffic: &Online,
    worker: u64,
    start: Instant,
    mut server: Option<Connection>,
) -> Result<Vec<Duration>> {
    let mut samples = Vec::new();
    for offset in arrivals(traffic, worker) {
        let arrival: Instant = start + offset;
        thread::sleep(arrival.saturating_duration_since(Instant::now()));
        match &mut server {
            Some(server) => server.ask()?,
            None => work::run(traffic.rounds),
        }
        samples.extend((offset >= traffic.warm_up).then(|| arrival.elapsed()));
    }
    Ok(samples)
}

/// One worker's arrival times, which depend on the seed alone.
fn arrivals(traffic: &Online, worker: u64) -> impl Iterator<Item = Duration> {
    let mut random = SmallRng::seed_from_u64(traffic.seed.rotate_left(32) ^ worker);
    let rate = traffic.per_second / traffic.workers as f64;
    let mut time_on = 0.0;
    iter::repeat_with(move || {
        time_on -= (1.0 - random.random::<f64>()).ln() / rate;
        let time_off = traffic.burst.map_or(0.0, |Burst { on, off }| {
            (time_on / on.as_secs_f64()).floor() * off.as_secs_f64()
        });
        Duration::from_secs_f64(time_on + time_off)
    })
    .take_while(|offset| *offset < traffic.duration)
}

fn summarise(mut samples: Vec<Duration>) -> Result<Latency> {
    ensure!(
        !samples.is_empty(),
        "no request arrived: raise the rate, duration or workers"
    );
    samples.sort_unstable();
    let count = samples.len();
    let micros =
        |per_mille: usize| samples[(count * per_mille).div_ceil(1000) - 1].as_nanos() as f64 / 1e3;
    Ok(Latency {
        count,
        p50_micros: micros(500),
        p99_micros: micros(990),
        p999_micros: micros(999),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bursts_keep_their_rate_and_their_pauses() {
        let burst = Burst {
            on: Duration::from_secs(2),
            off: Duration::from_secs(4),
        };
        let traffic = Online {
            burst: Some(burst),
            ..Online::steady(2, 0.8, Duration::from_secs(60))
        };
        let times: Vec<_> = arrivals(&traffic, 0).collect();
        assert!((19_000..21_000).contains(&times.len()), "{}", times.len());
        assert!(times.iter().all(|time| time.as_secs() % 6 < 2));
        assert!(arrivals(&traffic, 0).eq(times.iter().copied()));
        assert!(arrivals(&traffic, 1).ne(times));
    }

    #[test]
    fn percentiles_are_by_nearest_rank() {
        let found = summarise((1..=1000).rev().map(Duration::from_micros).collect()).unwrap();
        assert_eq!(
            (found.p50_micros, found.p99_micros, found.p999_micros),
            (500.0, 990.0, 999.0)
        );
    }
}
