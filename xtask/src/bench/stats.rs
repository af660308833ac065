//! Summaries of samples.

/// Interpolates between the nearest samples. Absent if there are none.
pub(super) fn quantile(samples: &[f64], share: f64) -> Option<f64> {
    let mut sorted = samples.to_vec();
    sorted.sort_by(f64::total_cmp);
    let rank = sorted.len().checked_sub(1)? as f64 * share;
    let (low, high) = (sorted[rank.floor() as usize], sorted[rank.ceil() as usize]);
    Some(low + (high - low) * rank.fract())
}

/// The least, the median and the greatest.
pub(super) fn spread(samples: &[f64]) -> Option<[f64; 3]> {
    Some([
        quantile(samples, 0.0)?,
        quantile(samples, 0.5)?,
        quantile(samples, 1.0)?,
    ])
}

/// Three significant digits, or all whole ones.
pub(super) fn figure(value: f64) -> String {
    let decimals = if value == 0.0 {
        0.0
    } else {
        2.0 - value.abs().log10().floor()
    };
    format!("{value:.*}", decimals.clamp(0.0, 4.0) as usize)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_median_of_an_even_count_lies_between() {
        assert_eq!(spread(&[9.0, 1.0, 4.0, 2.0]), Some([1.0, 3.0, 9.0]));
        assert_eq!(spread(&[]), None);
    }

    #[test]
    fn figures_keep_three_digits() {
        assert_eq!(
            [0.0, 0.1234, -1.236, 1234.6].map(figure),
            ["0", "0.123", "-1.24", "1235"]
        );
    }
}
