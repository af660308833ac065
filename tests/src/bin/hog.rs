//! Takes memory, in the lab's guest only: `hog leak MIB_PER_SECOND [UP_TO_MIB]` or `hog fill NUMA_NODE`.

use std::{
    env, fs,
    hint::black_box,
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::{Result, bail, ensure};
use plimsoll_node::sense::numa_nodes;
use xtask::lab::NODE;

fn take(mib: usize) {
    let mut block = vec![0u8; mib << 20];
    block.iter_mut().step_by(4096).for_each(|byte| *byte = 1);
    black_box(block.leak());
}

fn leak(mib_per_second: u32, up_to_mib: u32) -> ! {
    let (start, mut due) = (Instant::now(), Instant::now());
    for _ in 0..up_to_mib {
        take(1);
        due += Duration::from_secs(1) / mib_per_second;
        sleep(due.saturating_duration_since(Instant::now()));
    }
    println!("full after {:.1} s", start.elapsed().as_secs_f64());
    loop {
        sleep(Duration::from_secs(1000));
    }
}

/// Once confined to the node, holds its free memory between its two watermarks.
fn fill(id: u32) -> Result<()> {
    while !fs::read_to_string("/proc/self/status")?.contains(&format!("Mems_allowed_list:\t{id}\n"))
    {
        sleep(Duration::from_millis(200));
    }
    loop {
        let Some(node) = numa_nodes().into_iter().find(|node| node.id.0 == id) else {
            bail!("there is no node {id}")
        };
        match node.free.0.saturating_sub((node.min.0 + node.low.0) / 2) >> 20 {
            0 => sleep(Duration::from_millis(200)),
            spare => take((spare as usize / 4).max(1)),
        }
    }
}

fn main() -> Result<()> {
    ensure!(
        fs::read_to_string("/etc/hostname")?.starts_with(NODE),
        "this runs only in the lab's guest"
    );
    match env::args().skip(1).collect::<Vec<_>>().as_slice() {
        [mode, rate] if mode == "leak" => leak(rate.parse::<u32>()?.max(1), u32::MAX),
        [mode, rate, most] if mode == "leak" => leak(rate.parse::<u32>()?.max(1), most.parse()?),
        [mode, node] if mode == "fill" => fill(node.parse()?),
        _ => bail!("usage: hog leak MIB_PER_SECOND [UP_TO_MIB] | hog fill NUMA_NODE"),
    }
}
