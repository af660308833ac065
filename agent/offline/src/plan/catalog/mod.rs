//! Price lists: Plimsoll's own table, a comparison site's export, and AWS's offer file.

mod offer_file;
mod offering;
mod tables;

use std::collections::BTreeSet;

use anyhow::{Result, bail, ensure};
use offering::Listing;
pub use offering::{CAPACITY_TYPES, Labels, Offering, capacity_type, is_known_by_absence};

use crate::text::{CsvFile, Input};
use plimsoll_core::text::quote_excerpt;

const MAX_OFFERINGS: usize = 50_000;

pub fn read(input: Input) -> Result<Vec<Offering>> {
    let (origin, mut offerings, mut seen) = (input.origin.clone(), Vec::new(), BTreeSet::new());
    let add = |listing: Listing| {
        if !seen.insert((listing.name.to_owned(), listing.zone.map(String::from))) {
            bail!(
                "{} is listed twice; remove one, or add a zone column",
                quote_excerpt(listing.name)
            );
        }
        let is_plausible = listing.cores > 0.0 && listing.mib >= 64.0;
        ensure!(
            is_plausible,
            "the size is too small; write vcpu in cores and memory_mib in MiB"
        );
        ensure!(
            listing.mib < 1e8,
            "the size is too large; write memory_mib in MiB, not bytes"
        );
        ensure!(
            seen.len() <= MAX_OFFERINGS,
            "there are more than the limit of {MAX_OFFERINGS} offerings; split the file"
        );
        offerings.extend(listing.offerings());
        Ok(())
    };
    if input.is_json() {
        offer_file::read_json(input, add)?;
    } else {
        let csv = CsvFile::new(input, &tables::KNOWN_COLUMNS)?;
        let has = |name: &str| csv.header().iter().any(|it| it == name);
        match () {
            () if has("offertermcode") => offer_file::read_csv(csv, add),
            () if has("instance_memory") || has("api_name") => tables::read_export(csv, add),
            () => tables::read_own(csv, add),
        }?;
    }
    ensure!(
        !offerings.is_empty(),
        "{origin}: no type has a price for Linux; give a list with prices"
    );
    Ok(offerings)
}
