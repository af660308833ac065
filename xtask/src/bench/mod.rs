//! `cargo xtask bench`: compares Plimsoll with no agent and with models of its peers, on real
//! cgroups.
//!
//! The benchmark uses these terms:
//!
//! - A *section* is one experiment, which can be run by itself. They are in `sections`.
//! - A *scenario* is one set of conditions within a section.
//! - A *contender* is what controls the best-effort pods in a run.
//! - *Online* pods are the latency-sensitive ones, and their *neighbours* are best-effort.
//! - The *budget* is the CPU that online use leaves for best-effort pods, below a threshold.
//! - A *target* is a bound that a result is meant to meet. Missing one is no failure.
//!
//! `docs/performance.md` has the published results.

mod batch_job;
mod contender;
mod crowd;
mod ebpf_stats;
mod footprint;
mod harness;
mod markdown;
mod models;
mod neighbour;
mod options;
mod plot;
mod poller;
mod proc_stats;
mod results;
mod running;
mod sections;
mod stats;

use std::io::{self, Write};
use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result};

use self::harness::Harness;
pub use self::options::Options;
use self::options::Section;
use self::results::Results;
use crate::files;

const RESULTS_JSON: &str = "results.json";

/// Runs the chosen sections, and updates their results in the output folder.
pub fn run(options: &Options) -> Result<()> {
    let out_dir = match &options.out {
        Some(dir) => dir.clone(),
        None => files::target().join("bench"),
    };
    let mut results = Results::read(&out_dir.join(RESULTS_JSON))?;
    let harness = Harness::new(options)?;

    for section in options.chosen_sections() {
        eprintln!("Measuring: {section:?}");
        let start = Instant::now();
        let result =
            sections::run(section, &harness).with_context(|| format!("{section:?} failed"))?;
        eprintln!("{section:?} took {:.0?}", start.elapsed());

        writeln!(io::stdout(), "{}", markdown::section(section, &result))
            .context("cannot write to standard output")?;
        if section == Section::Services {
            files::write(&out_dir.join("services.svg"), plot::curves::draw(&result)?)?;
        }

        // Save after every section, so that an interruption loses only one.
        results.by_section.insert(section, result);
        save(&results, &out_dir)?;
    }

    eprintln!(
        "Wrote results.json, results.md and results.svg in {}",
        out_dir.display()
    );
    Ok(())
}

fn save(results: &Results, out_dir: &Path) -> Result<()> {
    let json = serde_json::to_string_pretty(results)? + "\n";

    files::write(&out_dir.join(RESULTS_JSON), json)?;
    files::write(&out_dir.join("results.md"), markdown::document(results))?;
    files::write(&out_dir.join("results.svg"), plot::bars::draw(results)?)
}
