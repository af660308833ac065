//! Checks an explanation as a reader with a calculator would, from its text alone.

use anyhow::{Context, Result, ensure};

/// What a rounded number may stand for.
#[derive(Clone, Copy, Debug)]
struct Range(f64, f64);

impl Range {
    fn parse(word: &str) -> Option<Self> {
        let digits = word.trim_end_matches(['m', 'M', 'i', '%']);
        let value: f64 = digits.parse().ok()?;
        let decimals = digits
            .split_once('.')
            .map_or(0, |(_, fraction)| fraction.len());
        let error = 0.1_f64.powi(decimals as i32);
        Some(if word.ends_with('%') {
            Self(value / 100.0, value / 100.0)
        } else {
            Self(value - error, value + error)
        })
    }

    fn with(self, sign: &str, other: Self) -> Self {
        let ends = [
            (self.0, other.0),
            (self.0, other.1),
            (self.1, other.0),
            (self.1, other.1),
        ];
        let ends = ends.map(|(a, b)| match sign {
            "+" => a + b,
            "−" => a - b,
            "×" => a * b,
            _ => a / b,
        });
        Self(
            ends.into_iter().fold(f64::INFINITY, f64::min),
            ends.into_iter().fold(f64::NEG_INFINITY, f64::max),
        )
    }

    fn meets(self, other: Self) -> bool {
        self.0 <= other.1 && other.0 <= self.1
    }
}

const SIGNS: [[&str; 2]; 2] = [["+", "−"], ["×", "/"]];

fn evaluate(words: &mut &[&str], level: usize) -> Option<Range> {
    let Some(signs) = SIGNS.get(level) else {
        let word = words.split_off_first()?;
        return Range::parse(word)
            .or_else(|| evaluate(words, 0).filter(|_| words.split_off_first() == Some(&")")));
    };
    let mut value = evaluate(words, level + 1)?;
    while words.first().is_some_and(|word| signs.contains(word)) {
        value = value.with(words.split_off_first()?, evaluate(words, level + 1)?);
    }
    Some(value)
}

/// The result of a step that shows a sum.
fn step(text: &str) -> Result<Option<Range>> {
    let Some((sum, stated)) = text
        .split_once(": ")
        .and_then(|(_, sum)| sum.split_once(" = "))
    else {
        return Ok(None);
    };
    let spaced = sum.replace('(', " ( ").replace(')', " ) ");
    let is_label = |word: &str| word.starts_with(|c: char| c.is_ascii_alphabetic());
    let words: Vec<_> = spaced
        .split_whitespace()
        .filter(|word| !is_label(word))
        .collect();
    let both = evaluate(&mut &words[..], 0).zip(Range::parse(stated));
    let (found, stated) = both.with_context(|| format!("`{text}` is no sum"))?;
    ensure!(
        found.meets(stated),
        "`{text}` comes to {:.2}",
        found.0.midpoint(found.1)
    );
    Ok(Some(stated))
}

/// Checks one figure, and returns its value in millicores or MiB. Other text has none.
pub(crate) fn figure(text: &str) -> Result<Option<f64>> {
    let Some((before, steps)) = [", set by the ", ", held down by the ", ", held up by the "]
        .into_iter()
        .find_map(|how| text.split_once(how))
    else {
        return Ok(None);
    };
    let value = before
        .rsplit(' ')
        .next()
        .and_then(Range::parse)
        .with_context(|| format!("`{text}` has no figure"))?;
    for (index, each) in steps.split("; ").enumerate() {
        let binding = step(each)?.filter(|_| index == 0);
        ensure!(
            binding.is_none_or(|it| it.meets(value)),
            "`{text}` names a step that gives another figure"
        );
    }
    Ok(Some(value.0.midpoint(value.1)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wrong_sum_and_a_step_that_did_not_bind_are_both_found() {
        let check = |value, result| {
            figure(&format!(
                "{value}, set by the budget: (2100m − 100m) × 80% − 737m online = {result}"
            ))
            .ok()
        };
        assert_eq!(
            [
                check("863m", "863m"),
                check("100m", "100m"),
                check("100m", "863m")
            ],
            [Some(Some(863.0)), None, None]
        );
    }
}
