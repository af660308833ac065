//! The services section: the tail latency of nginx and Redis beside real batch work.
//!
//! Each contender that has a budget runs at several thresholds, so the results show how the tail and
//! the batch throughput change as the node gets busier.

mod service;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use clap::ValueEnum;
use plimsoll_rig::{Qos, Traffic, Tree};
use serde_json::json;

pub(in crate::bench) use self::service::Service;
use super::service_run::{Baseline, RELATIVE_P99, ServiceRun};
use crate::bench::batch_job::BatchJob;
use crate::bench::contender::Contender;
use crate::bench::harness::{Harness, rotated};
use crate::bench::models::DEFAULT_THRESHOLD_PERCENT;
use crate::bench::results::{Bound, SectionResult};
use crate::bench::running::{RunningContender, StartConditions};
use crate::tools;

const THRESHOLD_PERCENTS: [u64; 2] = [50, DEFAULT_THRESHOLD_PERCENT];
const CONTENDERS_WITH_BUDGET: [Contender; 6] = [
    Contender::Cgroupfs,
    Contender::ConfigMap,
    Contender::Systemd,
    Contender::Koordinator,
    Contender::KoordinatorCpuset,
    Contender::Volcano,
];
/// The number of places by which each repeat rotates the order of the variants.
const ROTATION_PER_REPEAT: usize = 5;

const CONNECTIONS: usize = 4;
/// The time that the client takes to open a connection, since it waits for silence after the first
/// reply.
const CONNECTION_SETUP: Duration = Duration::from_millis(105);
const WARM_UP: Duration = Duration::from_millis(600);
/// The approximate CPU use of a service and its client together.
const ONLINE_MILLIS: u64 = 400;

/// A contender, with its threshold if it has a budget.
#[derive(Clone, Copy)]
struct Variant {
    contender: Contender,
    threshold_percent: Option<u64>,
}

impl Variant {
    fn with_budget(contender: Contender, threshold_percent: u64) -> Self {
        Self {
            contender,
            threshold_percent: Some(threshold_percent),
        }
    }

    fn without_budget(contender: Contender) -> Self {
        Self {
            contender,
            threshold_percent: None,
        }
    }

    /// Returns the scenario's name. The plot relies on its beginning with the service's name.
    fn scenario(self, service: Service) -> String {
        let service = service.name();
        match self.threshold_percent {
            Some(percent) => format!("{service}, a threshold of {percent}%"),
            None => format!("{service}, no budget"),
        }
    }
}

pub(super) fn run(harness: &Harness) -> Result<SectionResult> {
    tools::require(&[("nginx", "nginx-light"), ("redis-server", "redis-server")])?;
    let window = Duration::from_millis(harness.full_or_quick(10_000, 500));
    let mut result = harness.new_result(json!({
        "connections": CONNECTIONS,
        "perSecond": Service::ALL.map(Service::requests_per_second),
        "windowSeconds": window.as_secs_f64(),
    }))?;

    let work_dir = tempfile::tempdir()?;
    let job = BatchJob::prepare()?;
    service::write_page(work_dir.path())?;
    let variants = chosen_variants(harness);

    for service in Service::ALL {
        eprintln!("  {}", service.name());

        let mut runs = Vec::new();
        for repeat in 0..harness.repeats(3) {
            let traffic = Traffic {
                per_second: service.requests_per_second(),
                warm_up: WARM_UP,
                seed: repeat as u64,
                ..Traffic::steady(CONNECTIONS, 1.0, WARM_UP + window)
            };

            for variant in rotated(&variants, ROTATION_PER_REPEAT * repeat) {
                let run = measure(harness, variant, service, traffic, work_dir.path(), &job)?;
                runs.push((variant, run));
            }
        }

        // Scenarios appear in the order in which they are recorded, and the plot joins them so.
        runs.sort_by_key(|(variant, _run)| variant.threshold_percent);
        let baseline = Baseline::of(runs.iter().map(|(_variant, run)| run));
        for (variant, run) in &runs {
            run.record(&mut result, &variant.scenario(service), &baseline);
        }

        check_targets(&mut result, service);
    }
    Ok(result)
}

/// Returns the variants to measure, in the order of the first repeat.
fn chosen_variants(harness: &Harness) -> Vec<Variant> {
    let mut variants = Vec::new();

    let thresholds = match harness.options.threshold.as_slice() {
        [] => &THRESHOLD_PERCENTS,
        chosen => chosen,
    };
    for &percent in thresholds {
        for contender in CONTENDERS_WITH_BUDGET {
            variants.push(Variant::with_budget(contender, percent));
        }
        // Every ratio rests on running alone, so that is measured more often.
        variants.push(Variant::without_budget(Contender::Alone));
    }
    variants.push(Variant::without_budget(Contender::NoAgent));

    let chosen = harness.contenders(Contender::value_variants());
    variants.retain(|variant| {
        variant.contender == Contender::Alone || chosen.contains(&variant.contender)
    });
    variants
}

fn measure(
    harness: &Harness,
    variant: Variant,
    service: Service,
    traffic: Traffic,
    work_dir: &Path,
    job: &BatchJob,
) -> Result<ServiceRun> {
    let contender = variant.contender;
    let tree = Arc::new(Tree::create_with_v2_weights("bench")?);
    let running_service = service.start(&tree, work_dir)?;
    let client_pod = tree.add_pod(Qos::Burstable)?;

    let batch_pod = tree.add_pod(Qos::BestEffort)?;
    let mut batch_jobs = match contender {
        Contender::Alone => None,
        _ => Some(batch_pod.spawn(job.load(harness.cores))?),
    };

    let conditions = StartConditions {
        threshold_percent: variant
            .threshold_percent
            .unwrap_or(DEFAULT_THRESHOLD_PERCENT),
        online_millis: ONLINE_MILLIS,
        phase: harness.random_fraction(),
    };
    let running = RunningContender::start(harness, contender, &tree, conditions)?;

    let client = client_pod.spawn(running_service.client_load(traffic))?;
    harness.sleep(CONNECTION_SETUP * CONNECTIONS as u32)?;
    let jobs = batch_jobs.as_mut();
    let run = ServiceRun::measure(harness, &tree, contender, client, &traffic, jobs)?;

    running.finish()?;
    Ok(run)
}

/// Checks the contenders that have no idle root, at the default threshold.
fn check_targets(result: &mut SectionResult, service: Service) {
    let p99_of = |result: &SectionResult, variant: Variant| {
        result.median(
            &variant.scenario(service),
            variant.contender.label(),
            RELATIVE_P99,
        )
    };
    let at_default = |contender| Variant::with_budget(contender, DEFAULT_THRESHOLD_PERCENT);

    for contender in [Contender::Cgroupfs, Contender::ConfigMap] {
        let variant = at_default(contender);
        let subject = format!("{}, {}", contender.label(), variant.scenario(service));
        let p99 = p99_of(result, variant);
        result.check_target(
            &format!("{subject}: {RELATIVE_P99}"),
            p99,
            Bound::AtMost(1.15),
        );

        for peer in [
            Variant::without_budget(Contender::NoAgent),
            at_default(Contender::Koordinator),
            at_default(Contender::KoordinatorCpuset),
            at_default(Contender::Volcano),
        ] {
            let ratio = p99
                .zip(p99_of(result, peer))
                .map(|(own, peers)| own / peers);
            let claim = format!("{subject}: p99, × {}", peer.contender.label());
            result.check_target(&claim, ratio, Bound::Below(1.0));
        }
    }
}
