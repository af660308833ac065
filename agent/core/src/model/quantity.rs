//! A parser for Kubernetes quantities, such as `250m`, `1.5Gi` and `1e3`.
//!
//! The parser uses only integers, so that its results are exact. Like Kubernetes, it rounds up.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::api::resource::Quantity;

use super::{Bytes, Millicores, Resource, Resources};

/// The binary suffixes, each with its power of two.
const BINARY_SUFFIXES: [(&str, u32); 6] = [
    ("Ki", 10),
    ("Mi", 20),
    ("Gi", 30),
    ("Ti", 40),
    ("Pi", 50),
    ("Ei", 60),
];

/// The decimal suffixes, each with its power of ten.
const DECIMAL_SUFFIXES: [(&str, i32); 10] = [
    ("n", -9),
    ("u", -6),
    ("m", -3),
    ("", 0),
    ("k", 3),
    ("M", 6),
    ("G", 9),
    ("T", 12),
    ("P", 15),
    ("E", 18),
];

/// The power of ten that turns cores into millicores.
const MILLI_EXPONENT: i32 = 3;

/// A Kubernetes resource list, such as a container's requests or a Node's capacity.
pub(super) type Quantities = BTreeMap<String, Quantity>;

/// The error for a text that is no quantity, is negative, or is too large.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a non-negative quantity; write it like 250m, 2 or 1.5Gi")]
pub struct InvalidQuantity(String);

/// Parses a CPU quantity.
pub fn cpu(text: &str) -> Result<Millicores, InvalidQuantity> {
    parse_scaled(text, MILLI_EXPONENT)
        .map(Millicores)
        .ok_or_else(|| InvalidQuantity(text.into()))
}

/// Parses a memory quantity.
pub fn memory(text: &str) -> Result<Bytes, InvalidQuantity> {
    count(text).map(Bytes)
}

/// Parses a quantity of whole things, such as pods or an extended resource.
pub fn count(text: &str) -> Result<u64, InvalidQuantity> {
    parse_scaled(text, 0).ok_or_else(|| InvalidQuantity(text.into()))
}

/// Returns the unparsed quantity that a resource list has under `name`.
pub fn quantity_text<'a>(list: Option<&'a Quantities>, name: &str) -> Option<&'a String> {
    let Quantity(text) = list?.get(name)?;
    Some(text)
}

/// Returns the CPU in a resource list, if the list has a valid quantity for it.
pub(super) fn cpu_in(list: Option<&Quantities>) -> Option<Millicores> {
    cpu(quantity_text(list, "cpu")?).ok()
}

/// Returns the memory in a resource list, if the list has a valid quantity for it.
pub(super) fn memory_in(list: Option<&Quantities>) -> Option<Bytes> {
    memory(quantity_text(list, "memory")?).ok()
}

/// Returns the CPU and memory in a resource list. A missing or invalid quantity counts as zero.
pub(super) fn resources_in(list: Option<&Quantities>) -> Resources {
    Resources {
        cpu: cpu_in(list).unwrap_or_default(),
        memory: memory_in(list).unwrap_or_default(),
    }
}

/// Parses the text that `lookup` gives for each resource. Both must be present and valid.
pub(super) fn parse_resources<'a>(
    lookup: impl Fn(Resource) -> Option<&'a String>,
) -> Option<Resources> {
    Some(Resources {
        cpu: cpu(lookup(Resource::Cpu)?).ok()?,
        memory: memory(lookup(Resource::Memory)?).ok()?,
    })
}

/// Returns the quantity times 10 to the power of `scale`, rounded up.
fn parse_scaled(text: &str, scale: i32) -> Option<u64> {
    let text = text.strip_prefix('+').unwrap_or(text);
    let suffix_start = text
        .find(|character: char| !character.is_ascii_digit() && character != '.')
        .unwrap_or(text.len());
    let (number, suffix) = text.split_at(suffix_start);
    let multiplier = Multiplier::from_suffix(suffix)?;

    // Read "1.25" as 125, and make up for the decimal point in the exponent.
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits: u128 = format!("{whole}{fraction}").parse().ok()?;
    let decimals = i32::try_from(fraction.len()).ok()?;

    let mantissa = digits.checked_mul(1 << multiplier.power_of_two)?;
    let exponent = multiplier
        .power_of_ten
        .checked_add(scale)?
        .checked_sub(decimals)?;

    let factor = 10u128.checked_pow(exponent.unsigned_abs())?;
    let value = if exponent < 0 {
        mantissa.div_ceil(factor)
    } else {
        mantissa.checked_mul(factor)?
    };
    value.try_into().ok()
}

/// The factor that a quantity's suffix stands for.
struct Multiplier {
    power_of_two: u32,
    power_of_ten: i32,
}

impl Multiplier {
    fn from_suffix(suffix: &str) -> Option<Self> {
        if let Some(&(_, power_of_two)) = BINARY_SUFFIXES.iter().find(|(name, _)| *name == suffix) {
            return Some(Self {
                power_of_two,
                power_of_ten: 0,
            });
        }

        let power_of_ten = match DECIMAL_SUFFIXES.iter().find(|(name, _)| *name == suffix) {
            Some(&(_, power)) => power,
            // What remains is scientific notation, as in `1e3`.
            None => suffix.strip_prefix(['e', 'E'])?.parse().ok()?,
        };
        Some(Self {
            power_of_two: 0,
            power_of_ten,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_is_parsed_exactly() {
        let cpu_cases = [
            ("2", 2000),
            ("250m", 250),
            ("1.5", 1500),
            (".1", 100),
            ("1e-3", 1),
            ("100u", 1),
        ];
        for (text, millicores) in cpu_cases {
            assert_eq!(cpu(text), Ok(Millicores(millicores)), "{text}");
        }

        let memory_cases = [("1.5Gi", 3 << 29), ("1k", 1000), ("1E3", 1000), ("200m", 1)];
        for (text, bytes) in memory_cases {
            assert_eq!(memory(text), Ok(Bytes(bytes)), "{text}");
        }
    }

    #[test]
    fn malformed_and_oversized_quantities_are_refused() {
        let malformed = ["", "-1", "1K", "1.2.3", "Mi", "NaN", "1é"];
        let oversized = ["1e99", "1e2147483647", "99Ei"];

        for text in malformed.into_iter().chain(oversized) {
            assert!(memory(text).is_err(), "{text}");
        }
    }
}
