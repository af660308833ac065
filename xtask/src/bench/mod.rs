//! `cargo xtask bench`: Plimsoll against no agent and against models of its peers, on real cgroups.

mod background;
mod contender;
mod crowd;
mod curves;
mod footprint;
mod governor;
mod harness;
mod models;
mod options;
mod plot;
mod poller;
mod results;
mod sections;
mod stats;
mod table;

use std::io::{self, Write};
use std::time::Instant;

use anyhow::{Context, Result};
use clap::ValueEnum;

use self::harness::Harness;
pub use self::options::Options;
use self::results::Results;
use self::sections::Section;
use crate::files;

/// Runs the chosen sections, and updates them in the output folder.
pub fn run(options: Options) -> Result<()> {
    let out = options
        .out
        .clone()
        .unwrap_or_else(|| files::target().join("bench"));
    let json = out.join("results.json");
    let mut results = Results::read(&json)?;
    let mut all = Section::value_variants().to_vec();
    all.retain(|section| *section != Section::Prediction || options.bitbrains.is_some());
    let sections = if options.sections.is_empty() {
        &all
    } else {
        &options.sections
    };
    let harness = Harness::new(&options)?;
    for &section in sections {
        eprintln!("Measuring: {section:?}");
        let start = Instant::now();
        let outcome = section
            .run(&harness)
            .with_context(|| format!("{section:?} failed"))?;
        eprintln!("{section:?} took {:.0?}", start.elapsed());
        writeln!(io::stdout(), "{}", table::section(section, &outcome))
            .context("cannot write to standard output")?;
        if section == Section::Services {
            files::write(&out.join("services.svg"), curves::draw(&outcome))?;
        }
        // Saved at once, so that an interruption loses one section only.
        results.0.insert(section, outcome);
        files::write(&json, serde_json::to_string_pretty(&results)? + "\n")?;
        files::write(&out.join("results.md"), table::all(&results))?;
        files::write(&out.join("results.svg"), plot::draw(&results))?;
    }
    eprintln!(
        "Wrote results.json, results.md and results.svg in {}",
        out.display()
    );
    Ok(())
}
