//! Tells a decimal comma, as European spreadsheets write it, from a separator of thousands.

use std::borrow::Cow;

/// The character that a file puts before a number's fraction.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum DecimalMark {
    /// The file has commas between its cells, so no comma in a number is a decimal one.
    Point,
    /// Some cell can only be read with a decimal comma.
    Comma,
    /// The file has another separator, and no cell has shown a decimal comma.
    Unknown,
}

impl DecimalMark {
    /// Writes `number` with a decimal point. Returns `None` if it could be read in two ways.
    pub(crate) fn normalize(self, number: &str) -> Option<Cow<'_, str>> {
        let has_comma = number.contains(',');
        match self {
            Self::Comma if could_group_thousands(number, '.') => None,
            Self::Unknown if has_comma && could_group_thousands(number, ',') => None,
            Self::Comma | Self::Unknown if has_comma => Some(number.replace(',', ".").into()),
            Self::Point | Self::Comma | Self::Unknown => Some(number.into()),
        }
    }
}

/// Whether the cell begins with a number such as `0,096` or `12,5`, perhaps after a dollar sign.
pub(super) fn shows_decimal_comma(cell: &str) -> bool {
    let cell = cell.trim().trim_start_matches('$');
    let number = cell.split_whitespace().next().unwrap_or_default();

    let is_digits = |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
    let has_two_parts = number
        .split_once(',')
        .is_some_and(|(whole, fraction)| is_digits(whole) && is_digits(fraction));
    has_two_parts && !could_group_thousands(number, ',')
}

/// Whether `mark` stands where a separator of thousands would, as in `3,072`.
fn could_group_thousands(number: &str, mark: char) -> bool {
    let Some((leading, rest)) = number.split_once(mark) else {
        return false;
    };
    (1..=3).contains(&leading.len()) && !leading.starts_with('0') && rest.len() == 3
}
