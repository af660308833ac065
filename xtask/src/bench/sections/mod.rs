//! The benchmark's sections. Each is one experiment, which can be run by itself.
//!
//! A section's `run` measures its scenarios, records the samples, and checks its targets.

mod assess;
mod baseline;
mod burst;
mod cluster;
mod consumption;
mod latency;
mod memory;
mod overhead;
mod prediction;
mod probe;
mod public_trace;
mod reaction;
mod service_run;
mod services;
mod threads;
mod trace;

use anyhow::Result;

pub(super) use self::service_run::{JOB_RATE, NODE_BUSY, RELATIVE_P99, RELATIVE_P999};
pub(super) use self::services::Service;
use super::harness::Harness;
use super::options::Section;
use super::results::SectionResult;

pub(super) fn run(section: Section, harness: &Harness) -> Result<SectionResult> {
    match section {
        Section::Reaction => reaction::run(harness),
        Section::Latency => latency::run(harness),
        Section::Services => services::run(harness),
        Section::Consumption => consumption::run(harness),
        Section::Burst => burst::run(harness),
        Section::Trace => trace::run(harness),
        Section::Overhead => overhead::run(harness),
        Section::Threads => threads::run(harness),
        Section::Probe => probe::run(harness),
        Section::Memory => memory::run(harness),
        Section::Cluster => cluster::run(harness),
        Section::Baseline => baseline::run(harness),
        Section::Prediction => prediction::run(harness),
        Section::Assess => assess::run(harness),
    }
}
