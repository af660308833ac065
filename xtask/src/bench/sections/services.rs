//! Real services beside real batch work, on a node that is more and more busy.

use std::fmt::Write;
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use plimsoll_rig::{Load, Qos, Traffic, Tree, wait_for};
use serde_json::json;

use super::tail::{P99, Run};
use crate::bench::contender::Contender::{self, *};
use crate::bench::governor::{Governor, Settled};
use crate::bench::harness::{Harness, rotated};
use crate::bench::results::{Bound, Outcome};
use crate::run::Run as _;
use crate::{files, tools};

pub(in crate::bench) const SERVICES: [&str; 2] = ["nginx", "Redis"];
const THRESHOLDS: [u64; 3] = [40, 65, 90];
const WITH_BUDGET: [Contender; 4] = [Systemd, CgroupfsBudget, Koordinator, KoordinatorCpuset];
const WITHOUT: [Contender; 4] = [Alone, NoAgent, Cgroupfs, SystemdNoBudget];
const CONNECTIONS: usize = 4;
const PER_SECOND: [f64; 2] = [1000.0, 3000.0];
/// About what a service and its client use.
const ONLINE_MILLIS: u64 = 400;

pub(super) fn run(harness: &Harness) -> Result<Outcome> {
    tools::require(&[
        ("nginx", "nginx-light"),
        ("redis-server", "redis-server"),
        ("zstd", "zstd"),
        ("gcc", "gcc"),
    ])?;
    let (warm_up, window) = (
        Duration::from_millis(600),
        Duration::from_millis(harness.size(3000, 500)),
    );
    let method = json!({"connections": CONNECTIONS, "perSecond": PER_SECOND, "windowSeconds": window.as_secs_f64()});
    let (mut outcome, folder) = (Outcome::new(harness, method)?, tempfile::tempdir()?);
    let job = prepare(folder.path())?;
    let only = harness.contenders(&[WITH_BUDGET, WITHOUT].concat());
    let budgeted = THRESHOLDS
        .into_iter()
        .flat_map(|percent| WITH_BUDGET.map(|it| (it, Some(percent))));
    let mut entries: Vec<_> = budgeted.chain(WITHOUT.map(|it| (it, None))).collect();
    // Every ratio rests on running alone, so that is measured more often.
    entries.insert(4, (Alone, None));
    entries.insert(9, (Alone, None));
    entries.retain(|entry| entry.0 == Alone || only.contains(&entry.0));
    for (service, per_second) in SERVICES.into_iter().zip(PER_SECOND) {
        eprintln!("  {service}");
        let mut runs = Vec::new();
        for repeat in 0..harness.repeats(3) {
            let steady = Traffic::steady(CONNECTIONS, 1.0, warm_up + window);
            let traffic = Traffic {
                per_second,
                warm_up,
                seed: repeat as u64,
                ..steady
            };
            for entry in rotated(&entries, 5 * repeat) {
                runs.push((
                    entry.1,
                    measure(harness, entry, (service, &traffic), (folder.path(), &job))?,
                ));
            }
        }
        let scenario = |percent: Option<u64>| {
            percent.map_or(format!("{service}, no budget"), |it| {
                format!("{service}, a threshold of {it}%")
            })
        };
        runs.sort_by_key(|run| run.0);
        let all = Vec::from_iter(runs.iter().map(|run| &run.1));
        runs.iter()
            .for_each(|(percent, run)| run.record(&mut outcome, &scenario(*percent), &all));
        for (contender, percent, most) in [(Systemd, Some(90), 1.05), (Cgroupfs, None, 1.1)] {
            let (scenario, label) = (scenario(percent), contender.label());
            outcome.judge(
                format!("{label}, {scenario}: {P99}"),
                outcome.median(&scenario, label, P99),
                Bound::AtMost(most),
            );
        }
    }
    Ok(outcome)
}

/// Writes the page and the source file. Gives the batch job, which compiles and then compresses.
fn prepare(folder: &Path) -> Result<String> {
    let mut source = String::new();
    for it in 1..=6 {
        writeln!(
            source,
            "long f{it}(long *a, int n) {{ long s = {it}; while (n--) s = s * {} + (a[n] % {it} ? a[n] : s >> 3); return s; }}",
            it * 7919
        )?;
    }
    files::write(&folder.join("job.c"), &source)?;
    let page: String = (0..1200u64)
        .map(|it| format!("<li>{}</li>\n", it * it * 7919 % 100_003))
        .collect();
    files::write(&folder.join("index.html"), &page)?;
    let binary = files::read(&std::env::current_exe()?)?;
    files::write(
        &folder.join("job.bin"),
        &binary[..binary.len().min(256 << 10)],
    )?;
    Ok(format!(
        "cd '{}' && gcc -O2 -S -o /dev/null job.c && zstd -9 -q -c job.bin >/dev/null",
        folder.display()
    ))
}

/// Its command line, and its request: a page to compress, or a list of 600 items.
fn server(service: &str, folder: &Path, address: SocketAddr) -> Result<(String, &'static str)> {
    let (port, root) = (address.port(), folder.display());
    if service != SERVICES[0] {
        return Ok((
            format!("redis-server --bind 127.0.0.1 --port {port} --dir {root}"),
            "LRANGE list 0 -1\r\n",
        ));
    }
    let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
        .map(|it| format!("{it}_temp_path {root};"))
        .concat();
    let config = format!(
        "daemon off; master_process off; pid {root}/pid; events {{}}
         http {{ {temporary} access_log off; gzip on; keepalive_requests 10000000; server {{ listen {address}; root {root}; }} }}"
    );
    files::write(&folder.join("nginx.conf"), config)?;
    Ok((
        format!("nginx -e stderr -c {root}/nginx.conf"),
        "GET /index.html HTTP/1.1\r\nHost: bench\r\nAccept-Encoding: gzip\r\n\r\n",
    ))
}

fn measure(
    harness: &Harness,
    (contender, percent): (Contender, Option<u64>),
    (service, traffic): (&str, &Traffic),
    (folder, job): (&Path, &str),
) -> Result<Run> {
    let tree = Arc::new(Tree::create("bench")?);
    let address = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?;
    let (line, request) = server(service, folder, address)?;
    let _server = tree
        .add_pod(Qos::Burstable)?
        .spawn(Load::Program(line.split(' ').map(Into::into).collect()))?;
    wait_for(service, Duration::from_secs(10), || {
        Ok(TcpStream::connect(address).ok())
    })?;
    if service != SERVICES[0] {
        let items = (0..600).map(|it| format!("item-{it}"));
        Command::new("redis-cli")
            .args(["-p", &address.port().to_string(), "RPUSH", "list"])
            .args(items)
            .read()?;
    }
    let (client, batch) = (
        tree.add_pod(Qos::Burstable)?,
        tree.add_pod(Qos::BestEffort)?,
    );
    let jobs = Load::Jobs {
        command: job.into(),
        parallelism: 2 * harness.cores,
    };
    let mut jobs = (contender != Alone)
        .then(|| batch.spawn(jobs))
        .transpose()?;
    let settled = Settled {
        online: ONLINE_MILLIS,
        phase: harness.chance(),
        percent,
    };
    let governor = Governor::start(harness, contender, &tree, settled)?;
    let running = client.spawn(Load::Client {
        traffic: *traffic,
        server: plimsoll_rig::Server {
            address,
            request: request.into(),
        },
    })?;
    // Each connection waits out its first reply.
    harness.sleep(Duration::from_millis(105) * CONNECTIONS as u32)?;
    let run = Run::watch(
        (harness, &tree),
        contender,
        (running, traffic),
        jobs.as_mut(),
    )?;
    governor.finish().map(|()| run)
}
