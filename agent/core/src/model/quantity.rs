//! Kubernetes quantities, such as `250m`, `1.5Gi` and `1e3`.

use super::{Bytes, Millicores};

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a non-negative quantity; write it like 250m, 2 or 1.5Gi")]
pub struct BadQuantity(String);

/// Reads a CPU quantity, rounding up as Kubernetes does.
pub fn cpu(text: &str) -> Result<Millicores, BadQuantity> {
    scaled(text, 3)
        .map(Millicores)
        .ok_or_else(|| BadQuantity(text.into()))
}

/// Reads a memory quantity, rounding up as Kubernetes does.
pub fn memory(text: &str) -> Result<Bytes, BadQuantity> {
    count(text).map(Bytes)
}

/// Reads a quantity of whole things, such as pods or an extended resource.
pub fn count(text: &str) -> Result<u64, BadQuantity> {
    scaled(text, 0).ok_or_else(|| BadQuantity(text.into()))
}

/// The quantity times 10 to the power of `shift`, exact and rounded up.
fn scaled(text: &str, shift: i32) -> Option<u64> {
    let text = text.strip_prefix('+').unwrap_or(text);
    let end = text
        .find(|c: char| !c.is_ascii_digit() && c != '.')
        .unwrap_or(text.len());
    let (number, suffix) = text.split_at(end);
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits: u128 = format!("{whole}{fraction}").parse().ok()?;
    let (twos, tens) = powers(suffix)?;
    let digits = digits.checked_mul(1 << twos)?;
    let tens = tens
        .checked_add(shift)?
        .checked_sub(i32::try_from(fraction.len()).ok()?)?;
    let power = 10u128.checked_pow(tens.unsigned_abs())?;
    let value = if tens < 0 {
        digits.div_ceil(power)
    } else {
        digits.checked_mul(power)?
    };
    value.try_into().ok()
}

/// The powers of two and of ten that a suffix stands for.
fn powers(suffix: &str) -> Option<(usize, i32)> {
    const BINARY: [&str; 6] = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
    const DECIMAL: [&str; 10] = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];
    if let Some(step) = BINARY.iter().position(|known| *known == suffix) {
        Some((10 * (step + 1), 0))
    } else if let Some(step) = DECIMAL.iter().position(|known| *known == suffix) {
        Some((0, 3 * step as i32 - 9))
    } else {
        Some((0, suffix.strip_prefix(['e', 'E'])?.parse().ok()?))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_every_form_exactly() {
        for (text, millis) in [
            ("2", 2000),
            ("250m", 250),
            ("1.5", 1500),
            (".1", 100),
            ("1e-3", 1),
            ("100u", 1),
        ] {
            assert_eq!(cpu(text), Ok(Millicores(millis)), "{text}");
        }
        for (text, bytes) in [("1.5Gi", 3 << 29), ("1k", 1000), ("1E3", 1000), ("200m", 1)] {
            assert_eq!(memory(text), Ok(Bytes(bytes)), "{text}");
        }
    }

    #[test]
    fn refuses_what_is_no_quantity_or_too_large() {
        for text in [
            "",
            "-1",
            "1K",
            "1.2.3",
            "Mi",
            "NaN",
            "1e99",
            "1e2147483647",
            "99Ei",
            "1é",
        ] {
            assert!(memory(text).is_err(), "{text}");
        }
    }
}
