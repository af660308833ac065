//! Reads AWS's offer file for EC2 in one region, as CSV or JSON.
//!
//! The file has an entry for every way of paying for every product. Only the hourly on-demand
//! prices of *plain* instances are taken: Linux on shared hardware, without other software.

use std::{
    collections::BTreeMap,
    io::{BufReader, Read},
};

use anyhow::{Context, Result, anyhow, ensure};
use serde::Deserialize;

use super::{
    listing::{CatalogBuilder, Listing},
    units::Measure,
};
use crate::text::{CsvFile, DataFile, csv_file::DecimalMark};

const MAX_JSON_BYTES: u64 = 2 << 30;
const HOURLY_UNIT: &str = "Hrs";

/// An attribute that a plain instance either lacks, or has with one value.
struct PlainAttribute {
    csv_name: &'static str,
    json_name: &'static str,
    value: &'static str,
}

const fn plain(
    csv_name: &'static str,
    json_name: &'static str,
    value: &'static str,
) -> PlainAttribute {
    PlainAttribute {
        csv_name,
        json_name,
        value,
    }
}

const PLAIN_ATTRIBUTES: [PlainAttribute; 6] = [
    plain("operating_system", "operatingSystem", "Linux"),
    plain("tenancy", "tenancy", "Shared"),
    plain("pre_installed_s/w", "preInstalledSw", "NA"),
    plain("capacitystatus", "capacitystatus", "Used"),
    plain("marketoption", "marketoption", "OnDemand"),
    plain("location_type", "locationType", "AWS Region"),
];

/// The attributes of a product from which a listing is made. Other products than instances lack
/// most.
struct ProductDetails {
    instance_type: Option<String>,
    vcpu: Option<String>,
    memory: Option<String>,
    processor: Option<String>,
    gpu: Option<String>,
    location: Option<String>,
}

impl ProductDetails {
    /// Returns `None` for a product that is not an instance, or has no price.
    fn to_listing(&self, hourly_price: f64) -> Option<Listing<'_>> {
        if hourly_price <= 0.0 {
            return None;
        }
        let gpu_count = self.gpu.as_deref().and_then(|text| text.parse().ok());

        Some(Listing {
            name: self.instance_type.as_deref()?,
            cores: self.vcpu.as_deref()?.parse().ok()?,
            memory_mib: Measure::MemoryMib.parse(self.memory.as_deref()?, DecimalMark::Point)?,
            on_demand_price: Some(hourly_price),
            arch: self.processor.as_deref(),
            gpu_count: gpu_count.unwrap_or(0),
            ..Listing::default()
        })
    }
}

/// Adds the products that are instances to a catalogue, and checks that all are in one region.
struct InstanceCollector<'a> {
    catalog: &'a mut CatalogBuilder,
    has_instances: bool,
    /// The location of the instances so far.
    region: Option<String>,
}

impl<'a> InstanceCollector<'a> {
    fn new(catalog: &'a mut CatalogBuilder) -> Self {
        Self {
            catalog,
            has_instances: false,
            region: None,
        }
    }

    fn add(&mut self, product: &ProductDetails, hourly_price: f64) -> Result<()> {
        let Some(listing) = product.to_listing(hourly_price) else {
            return Ok(());
        };

        if !self.has_instances {
            self.has_instances = true;
            self.region = product.location.clone();
        }
        ensure!(
            product.location == self.region,
            "this offer file has several regions; give the one for yours"
        );
        self.catalog.add(&listing)
    }
}

pub(super) fn read_csv(mut csv: CsvFile, catalog: &mut CatalogBuilder) -> Result<()> {
    // Each filter is a column, and the value that a row must have there unless the cell is empty.
    let mut filters = Vec::new();
    for attribute in PLAIN_ATTRIBUTES {
        filters.push((csv.optional(&[attribute.csv_name])?, attribute.value));
    }
    filters.push((csv.optional(&["termtype"])?, "OnDemand"));
    filters.push((csv.optional(&["unit"])?, HOURLY_UNIT));

    let instance_type = csv.optional(&["instance_type"])?;
    let vcpu = csv.optional(&["vcpu"])?;
    let memory = csv.optional(&["memory"])?;
    let processor = csv.optional(&["physical_processor"])?;
    let gpu = csv.optional(&["gpu"])?;
    let location = csv.optional(&["location"])?;
    let price = csv.required(&["priceperunit"])?;

    let mut instances = InstanceCollector::new(catalog);
    csv.each_row(|row| {
        for &(column, wanted) in &filters {
            if row.text(column).is_some_and(|value| value != wanted) {
                return Ok(());
            }
        }

        let text = |column| row.text(column).map(String::from);
        let product = ProductDetails {
            instance_type: text(instance_type),
            vcpu: text(vcpu),
            memory: text(memory),
            processor: text(processor),
            gpu: text(gpu),
            location: text(location),
        };
        let hourly_price = row.number(price)?.unwrap_or(0.0);
        instances
            .add(&product, hourly_price)
            .map_err(|problem| row.error(problem))
    })
}

pub(super) fn read_json(input: DataFile, catalog: &mut CatalogBuilder) -> Result<()> {
    let origin = input.origin;
    ensure!(
        input.head.contains("\"products\"") && !input.head.contains("\"PriceList\""),
        "{origin}: is JSON, but not AWS's offer file for one region; give that, \
         a comparison site's CSV export, \
         or a CSV with the columns name, vcpu, memory_mib and on_demand_usd_hr"
    );

    let reader = BufReader::new(input.stream.take(MAX_JSON_BYTES));
    let file: OfferFile = serde_json::from_reader(reader)
        .with_context(|| format!("{origin}: is not a complete offer file of at most 2 GiB"))?;

    let mut instances = InstanceCollector::new(catalog);
    for (sku, PlainProduct(details)) in &file.products {
        let Some(details) = details else {
            continue;
        };
        let hourly_price = file.terms.on_demand.get(sku).map_or(0.0, |price| price.0);
        instances
            .add(details, hourly_price)
            .map_err(|problem| anyhow!("{origin}: {problem}"))?;
    }
    Ok(())
}

/// The parts of the JSON file that are needed. The file is very large, so each product and each
/// price is reduced as soon as it has been parsed.
#[derive(Deserialize)]
#[serde(expecting = "a map")]
struct OfferFile {
    /// The products, by SKU.
    products: BTreeMap<String, PlainProduct>,
    terms: OfferTerms,
}

/// The details of a product if it is plain, and nothing otherwise.
#[derive(Deserialize)]
#[serde(from = "OfferProduct")]
struct PlainProduct(Option<Box<ProductDetails>>);

/// A product as the file writes it.
#[derive(Deserialize)]
#[serde(expecting = "a map")]
struct OfferProduct {
    attributes: BTreeMap<String, String>,
}

impl From<OfferProduct> for PlainProduct {
    fn from(product: OfferProduct) -> Self {
        let mut attributes = product.attributes;
        let is_plain = PLAIN_ATTRIBUTES.iter().all(|plain| {
            let value = attributes.get(plain.json_name);
            value.is_none_or(|value| value == plain.value)
        });
        if !is_plain {
            return Self(None);
        }

        Self(Some(Box::new(ProductDetails {
            instance_type: attributes.remove("instanceType"),
            vcpu: attributes.remove("vcpu"),
            memory: attributes.remove("memory"),
            processor: attributes.remove("physicalProcessor"),
            gpu: attributes.remove("gpu"),
            location: attributes.remove("location"),
        })))
    }
}

/// The ways of paying, of which only on demand is read.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase", expecting = "a map")]
struct OfferTerms {
    /// The price of each product, by SKU.
    on_demand: BTreeMap<String, HourlyPrice>,
}

/// The first hourly price among a product's terms, or zero if it has none.
#[derive(Deserialize)]
#[serde(from = "BTreeMap<String, OfferTerm>")]
struct HourlyPrice(f64);

/// A term, which is one way of paying for a product, as the file writes it.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase", expecting = "a map")]
struct OfferTerm {
    price_dimensions: BTreeMap<String, PriceDimension>,
}

/// A single charge within a term.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase", expecting = "a map")]
struct PriceDimension {
    unit: String,
    /// The price, by currency.
    price_per_unit: BTreeMap<String, String>,
}

impl From<BTreeMap<String, OfferTerm>> for HourlyPrice {
    fn from(terms: BTreeMap<String, OfferTerm>) -> Self {
        let hourly_dimensions = terms
            .values()
            .flat_map(|term| term.price_dimensions.values())
            .filter(|dimension| dimension.unit == HOURLY_UNIT);
        let mut prices = hourly_dimensions
            .flat_map(|dimension| dimension.price_per_unit.values())
            .filter_map(|text| text.parse::<f64>().ok());

        Self(prices.find(|price| price.is_finite()).unwrap_or(0.0))
    }
}
