//! Statistics over samples, and the format in which the results show numbers.

/// Returns a quantile, where `share` is from 0 to 1, or `None` if there are no samples.
///
/// The result is interpolated linearly between the two nearest samples.
pub(super) fn quantile(samples: &[f64], share: f64) -> Option<f64> {
    let last_index = samples.len().checked_sub(1)?;
    let mut sorted = samples.to_vec();
    sorted.sort_by(f64::total_cmp);

    let rank = last_index as f64 * share;
    let below = sorted[rank.floor() as usize];
    let above = sorted[rank.ceil() as usize];
    Some(below + (above - below) * rank.fract())
}

pub(super) fn median(samples: &[f64]) -> Option<f64> {
    quantile(samples, 0.5)
}

/// The range and the median of some samples.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Spread {
    pub min: f64,
    pub median: f64,
    pub max: f64,
}

impl Spread {
    /// Returns `None` if there are no samples.
    pub(super) fn of(samples: &[f64]) -> Option<Self> {
        Some(Self {
            min: quantile(samples, 0.0)?,
            median: median(samples)?,
            max: quantile(samples, 1.0)?,
        })
    }
}

/// Returns how much longer each operation takes at `slowed_rate` than at `normal_rate`.
pub(super) fn slowdown_percent(normal_rate: f64, slowed_rate: f64) -> f64 {
    (normal_rate / slowed_rate - 1.0) * 100.0
}

/// Formats a number with three significant digits, but with all its whole digits and with at most
/// four decimals.
pub(super) fn format_number(value: f64) -> String {
    let decimals = if value == 0.0 {
        0
    } else {
        let magnitude = value.abs().log10().floor();
        (2.0 - magnitude).clamp(0.0, 4.0) as usize
    };

    format!("{value:.decimals$}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_median_of_an_even_count_lies_between_the_middle_samples() {
        let expected = Spread {
            min: 1.0,
            median: 3.0,
            max: 9.0,
        };

        assert_eq!(Spread::of(&[9.0, 1.0, 4.0, 2.0]), Some(expected));
    }

    #[test]
    fn no_samples_have_no_spread() {
        assert_eq!(Spread::of(&[]), None);
    }

    #[test]
    fn numbers_keep_three_significant_digits() {
        assert_eq!(format_number(0.0), "0");
        assert_eq!(format_number(0.1234), "0.123");
        assert_eq!(format_number(-1.236), "-1.24");
        assert_eq!(format_number(1234.6), "1235");
    }
}
