//! Parses numbers that price lists write with a unit, such as `1,952 GiB` or `$0.096 hourly`.

use crate::text::csv_file::DecimalMark;

/// The hours in an average month.
pub(crate) const HOURS_PER_MONTH: f64 = 730.0;

/// No size or price comes near this number.
const MAX_NUMBER: f64 = 1e12;

/// What a number measures, which decides the units that may follow it.
#[derive(Clone, Copy)]
pub(super) enum Measure {
    /// A number of things, followed by any words.
    Count,
    /// A size of memory, which is converted to MiB.
    MemoryMib,
    /// A price for some period, which is converted to the price of an hour.
    HourlyPrice,
}

impl Measure {
    /// Returns `None` unless the text is a number with one of this measure's units.
    pub(super) fn parse(self, text: &str, decimal_mark: DecimalMark) -> Option<f64> {
        let text = text.trim_start_matches('$');
        let is_in_number = |c: char| c.is_ascii_digit() || c == ',' || c == '.';
        let number_end = text.find(|c| !is_in_number(c)).unwrap_or(text.len());
        let (number, words) = text.split_at(number_end);

        let words = words.trim().to_lowercase();
        let (_, factor) = self
            .units()
            .iter()
            .find(|(unit, _)| words.starts_with(unit))?;
        Some(parse_number(number, decimal_mark)? * factor)
    }

    /// A well-formed value, for an error message.
    pub(super) fn example(self) -> &'static str {
        match self {
            Self::Count => "2 vCPUs",
            Self::MemoryMib => "8 GiB",
            Self::HourlyPrice => "$0.096 hourly",
        }
    }

    /// How the words after the number may begin, each with the factor that converts the number.
    fn units(self) -> &'static [(&'static str, f64)] {
        match self {
            Self::Count => &[("", 1.0)],
            Self::MemoryMib => &[
                ("gib", 1024.0),
                ("gb", 1024.0),
                ("tib", 1_048_576.0),
                ("mib", 1.0),
            ],
            Self::HourlyPrice => &[
                ("hourly", 1.0),
                ("secondly", 3600.0),
                ("minutely", 60.0),
                ("daily", 1.0 / 24.0),
                ("weekly", 1.0 / 168.0),
                ("monthly", 1.0 / HOURS_PER_MONTH),
                ("annually", 1.0 / 8760.0),
            ],
        }
    }
}

fn parse_number(number: &str, decimal_mark: DecimalMark) -> Option<f64> {
    // In `1,952.5` the point shows that the comma separates thousands.
    if number.contains(',') && number.contains('.') {
        return parse_grouped(number);
    }
    parse_grouped(&decimal_mark.normalize(number)?)
}

/// Parses a number in which commas separate groups of three digits. Any other comma may be a
/// decimal comma, so such a number is refused.
fn parse_grouped(number: &str) -> Option<f64> {
    let (whole_part, fraction) = number.split_once('.').unwrap_or((number, ""));
    let mut later_groups = whole_part.split(',').skip(1);
    if number.starts_with("0,")
        || later_groups.any(|group| group.len() != 3)
        || fraction.contains(',')
    {
        return None;
    }

    let value: f64 = number.replace(',', "").parse().ok()?;
    (value < MAX_NUMBER).then_some(value)
}
