//! `hog`, a program that uses up memory for the tests of memory pressure.
//!
//! - `hog leak MIB_PER_SECOND [UP_TO_MIB]` grows at a steady rate.
//! - `hog fill NUMA_NODE` keeps one NUMA node nearly full.
//!
//! The program refuses to run anywhere but in the lab's guest.

use std::{
    env, fs,
    hint::black_box,
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use plimsoll_node::sense::numa_nodes;
use xtask::lab::NODE;

const PAGE_BYTES: usize = 4096;
const POLL_INTERVAL: Duration = Duration::from_millis(200);

fn main() -> Result<()> {
    let hostname = fs::read_to_string("/etc/hostname")?;
    ensure!(
        hostname.starts_with(NODE),
        "this runs only in the lab's guest"
    );

    let arguments: Vec<String> = env::args().skip(1).collect();
    let arguments: Vec<&str> = arguments.iter().map(String::as_str).collect();
    match arguments[..] {
        ["leak", rate] => leak(rate.parse()?, u32::MAX),
        ["leak", rate, limit] => leak(rate.parse()?, limit.parse()?),
        ["fill", numa_node] => fill(numa_node.parse()?),
        _ => bail!("usage: hog leak MIB_PER_SECOND [UP_TO_MIB] | hog fill NUMA_NODE"),
    }
}

/// Allocates one MiB after another up to the limit, and then holds them until it is killed.
fn leak(mib_per_second: u32, limit_mib: u32) -> ! {
    let interval = Duration::from_secs(1) / mib_per_second.max(1);
    let start = Instant::now();

    // Sleeping until a deadline keeps the average rate when an allocation is slow.
    let mut deadline = start;
    for _ in 0..limit_mib {
        allocate(1);
        deadline += interval;
        sleep(deadline.saturating_duration_since(Instant::now()));
    }
    println!("full after {:.1} s", start.elapsed().as_secs_f64());

    loop {
        sleep(Duration::from_secs(1000));
    }
}

/// Waits until the test has confined this process to the NUMA node. Then holds that node's free
/// memory halfway between the kernel's `min` and `low` watermarks.
fn fill(numa_id: u32) -> Result<()> {
    let confinement = format!("Mems_allowed_list:\t{numa_id}\n");
    while !fs::read_to_string("/proc/self/status")?.contains(&confinement) {
        sleep(POLL_INTERVAL);
    }

    loop {
        let node = numa_nodes()
            .into_iter()
            .find(|node| node.id.0 == numa_id)
            .with_context(|| format!("there is no node {numa_id}"))?;
        let target_bytes = (node.min.0 + node.low.0) / 2;
        let excess_mib = node.free.0.saturating_sub(target_bytes) >> 20;

        if excess_mib == 0 {
            sleep(POLL_INTERVAL);
        } else {
            // Each step takes a quarter of the excess, so the steps shrink near the target.
            allocate((excess_mib as usize / 4).max(1));
        }
    }
}

/// Allocates memory that is never freed.
fn allocate(mib: usize) {
    let mut block = vec![0u8; mib << 20];

    // The kernel backs a page only once it is written.
    for byte in block.iter_mut().step_by(PAGE_BYTES) {
        *byte = 1;
    }
    black_box(block.leak());
}
