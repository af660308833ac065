//! AWS's offer file for EC2, which has a row for every way of paying for everything.

use std::{
    collections::BTreeMap,
    io::{BufReader, Read},
};

use anyhow::{Context, Result, anyhow, ensure};
use serde::Deserialize;

use super::{
    offering::Listing,
    tables::{MEMORY, with_unit},
};
use crate::text::{CsvFile, Input};

const MAX_JSON_BYTES: u64 = 2 << 30;

/// Each attribute's name in CSV and in JSON, and its value for plain Linux on shared hardware.
const PLAIN: [(&str, &str, &str); 6] = [
    ("operating_system", "operatingSystem", "Linux"),
    ("tenancy", "tenancy", "Shared"),
    ("pre_installed_s/w", "preInstalledSw", "NA"),
    ("capacitystatus", "capacitystatus", "Used"),
    ("marketoption", "marketoption", "OnDemand"),
    ("location_type", "locationType", "AWS Region"),
];
/// The names of the type, its cores, memory, processor, GPUs and place.
const DETAILS: [(&str, &str); 6] = [
    ("instance_type", "instanceType"),
    ("vcpu", "vcpu"),
    ("memory", "memory"),
    ("physical_processor", "physicalProcessor"),
    ("gpu", "gpu"),
    ("location", "location"),
];

type Details<'a> = [Option<&'a str>; 6];

/// Takes the products that are machines, which must all be in one region.
fn machines(mut add: impl FnMut(Listing) -> Result<()>) -> impl FnMut(Details, f64) -> Result<()> {
    let mut region = None;
    move |[name, cores, memory, arch, gpus, place], price| {
        let size = cores
            .and_then(|it| it.parse().ok())
            .zip(memory.and_then(|it| with_unit(it, MEMORY)));
        let Some((name, (cores, mib))) = name.zip(size).filter(|_| price > 0.0) else {
            return Ok(());
        };
        let is_alone = region
            .get_or_insert_with(|| place.map(String::from))
            .as_deref()
            == place;
        ensure!(
            is_alone,
            "this offer file has several regions; give the one for yours"
        );
        let gpus = gpus.and_then(|it| it.parse().ok()).unwrap_or(0);
        add(Listing {
            name,
            cores,
            mib,
            prices: [Some(price), None],
            arch,
            gpus,
            ..Listing::default()
        })
    }
}

pub(super) fn read_csv(mut csv: CsvFile, add: impl FnMut(Listing) -> Result<()>) -> Result<()> {
    let filters = PLAIN
        .map(|it| (it.0, it.2))
        .into_iter()
        .chain([("termtype", "OnDemand"), ("unit", "Hrs")]);
    let filters = filters
        .map(|(name, value)| Ok((csv.optional(&[name])?, value)))
        .collect::<Result<Vec<_>>>()?;
    let details = DETAILS
        .iter()
        .map(|it| csv.optional(&[it.0]))
        .collect::<Result<Vec<_>>>()?;
    let (price, mut add) = (csv.required(&["priceperunit"])?, machines(add));
    csv.each_row(|row| {
        if filters
            .iter()
            .any(|(column, value)| row.text(*column).is_some_and(|found| found != *value))
        {
            return Ok(());
        }
        add(
            std::array::from_fn(|index| row.text(details[index])),
            row.number(price)?.unwrap_or(0.0),
        )
        .map_err(|problem| row.error(problem))
    })
}

#[derive(Deserialize)]
struct Offer {
    products: BTreeMap<String, Product>,
    terms: Terms,
}

/// Only the details of one that is plain are kept.
#[derive(Deserialize)]
#[serde(from = "Attributes")]
struct Product(Option<Box<[Option<String>; 6]>>);

#[derive(Deserialize)]
struct Attributes {
    attributes: BTreeMap<String, String>,
}

impl From<Attributes> for Product {
    fn from(Attributes { mut attributes }: Attributes) -> Self {
        let is_plain = PLAIN
            .iter()
            .all(|(_, name, value)| attributes.get(*name).is_none_or(|it| it == value));
        Self(is_plain.then(|| DETAILS.map(|(_, name)| attributes.remove(name)).into()))
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Terms {
    on_demand: BTreeMap<String, HourlyPrice>,
}

#[derive(Deserialize)]
#[serde(from = "BTreeMap<String, Term>")]
struct HourlyPrice(f64);

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Term {
    price_dimensions: BTreeMap<String, Dimension>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Dimension {
    unit: String,
    /// By currency.
    price_per_unit: BTreeMap<String, String>,
}

impl From<BTreeMap<String, Term>> for HourlyPrice {
    fn from(terms: BTreeMap<String, Term>) -> Self {
        let hourly = terms
            .values()
            .flat_map(|term| term.price_dimensions.values())
            .filter(|it| it.unit == "Hrs");
        let mut prices = hourly
            .flat_map(|it| it.price_per_unit.values())
            .flat_map(|it| it.parse::<f64>());
        Self(prices.find(|it| it.is_finite()).unwrap_or(0.0))
    }
}

pub(super) fn read_json(
    Input {
        origin,
        head,
        stream,
    }: Input,
    add: impl FnMut(Listing) -> Result<()>,
) -> Result<()> {
    ensure!(
        head.contains("\"products\"") && !head.contains("\"PriceList\""),
        "{origin}: is JSON, but not AWS's offer file for one region; give that, a comparison site's CSV export, \
         or a CSV with the columns name, vcpu, memory_mib and on_demand_usd_hr"
    );
    let offer: Offer = serde_json::from_reader(BufReader::new(stream.take(MAX_JSON_BYTES)))
        .with_context(|| format!("{origin}: is no whole offer file within the limit of 2 GiB"))?;
    let mut add = machines(add);
    for (sku, details) in offer
        .products
        .iter()
        .filter_map(|(sku, it)| Some((sku, it.0.as_ref()?)))
    {
        let price = offer.terms.on_demand.get(sku).map_or(0.0, |it| it.0);
        add(details.each_ref().map(Option::as_deref), price)
            .map_err(|problem| anyhow!("{origin}: {problem}"))?;
    }
    Ok(())
}
