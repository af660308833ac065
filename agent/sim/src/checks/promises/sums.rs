//! Works an explanation out again from its printed text, as a user with a calculator would.
//!
//! It parses text on purpose: sharing no code with the agent makes it an independent oracle.
//!
//! An explanation reads "863m, set by the budget: 2000m × 80% − 737m online = 863m; ...". Its steps
//! are separated by semicolons, and the first is the one that decided the value.

use anyhow::{Context, Result, ensure};

/// The phrases that stand between a value and its steps.
const CONNECTIVES: [&str; 3] = [
    ", set by the ",
    ", limited by the ",
    ", kept from falling by the ",
];
/// The operators, from the lowest precedence to the highest.
const OPERATORS: [[&str; 2]; 2] = [["+", "−"], ["×", "/"]];

/// The values for which a rounded number may stand.
#[derive(Clone, Copy, Debug)]
struct Interval {
    low: f64,
    high: f64,
}

impl Interval {
    /// Parses a number with its unit. A percentage is exact, and any other number may be off by one
    /// in its last digit.
    fn parse(word: &str) -> Option<Self> {
        let digits = word.trim_end_matches(['m', 'M', 'i', '%']);
        let value: f64 = digits.parse().ok()?;
        if word.ends_with('%') {
            return Some(Self::around(value / 100.0, 0.0));
        }

        let decimals = digits
            .split_once('.')
            .map_or(0, |(_, fraction)| fraction.len());
        Some(Self::around(value, 0.1_f64.powi(decimals as i32)))
    }

    fn around(value: f64, error: f64) -> Self {
        Self {
            low: value - error,
            high: value + error,
        }
    }

    fn apply(self, operator: &str, other: Self) -> Self {
        let mut result = Self {
            low: f64::INFINITY,
            high: f64::NEG_INFINITY,
        };
        for left in [self.low, self.high] {
            for right in [other.low, other.high] {
                let value = match operator {
                    "+" => left + right,
                    "−" => left - right,
                    "×" => left * right,
                    _ => left / right,
                };
                result.low = result.low.min(value);
                result.high = result.high.max(value);
            }
        }
        result
    }

    fn overlaps(self, other: Self) -> bool {
        self.low <= other.high && other.low <= self.high
    }

    fn midpoint(self) -> f64 {
        self.low.midpoint(self.high)
    }
}

/// Consumes and evaluates an expression whose operators have at least this `precedence`.
fn evaluate(tokens: &mut &[&str], precedence: usize) -> Option<Interval> {
    let Some(operators) = OPERATORS.get(precedence) else {
        return evaluate_operand(tokens);
    };

    let mut value = evaluate(tokens, precedence + 1)?;
    while tokens
        .first()
        .is_some_and(|token| operators.contains(token))
    {
        let operator = tokens.split_off_first()?;
        let operand = evaluate(tokens, precedence + 1)?;
        value = value.apply(operator, operand);
    }
    Some(value)
}

/// Consumes and evaluates a number, or an expression in parentheses.
fn evaluate_operand(tokens: &mut &[&str]) -> Option<Interval> {
    let first = *tokens.split_off_first()?;
    if first != "(" {
        return Interval::parse(first);
    }

    let value = evaluate(tokens, 0)?;
    let closing = *tokens.split_off_first()?;
    (closing == ")").then_some(value)
}

/// Checks a step of the form "name: sum = result", and returns its result. Other steps have none.
fn check_step(step: &str) -> Result<Option<Interval>> {
    let Some((_name, equation)) = step.split_once(": ") else {
        return Ok(None);
    };
    let Some((sum, stated)) = equation.split_once(" = ") else {
        return Ok(None);
    };

    let spaced = sum.replace('(', " ( ").replace(')', " ) ");
    let is_label = |word: &str| word.starts_with(|first: char| first.is_ascii_alphabetic());
    let tokens: Vec<_> = spaced
        .split_whitespace()
        .filter(|word| !is_label(word))
        .collect();

    let malformed = || format!("`{step}` is not a sum");
    let computed = evaluate(&mut tokens.as_slice(), 0).with_context(malformed)?;
    let stated = Interval::parse(stated).with_context(malformed)?;
    ensure!(
        computed.overlaps(stated),
        "`{step}` comes to {:.2}",
        computed.midpoint()
    );
    Ok(Some(stated))
}

/// Checks the derivation of one value, and returns that value in millicores or MiB. Text that
/// derives nothing has no value.
pub(super) fn check_derivation(text: &str) -> Result<Option<f64>> {
    let parts = CONNECTIVES
        .iter()
        .find_map(|connective| text.split_once(connective));
    let Some((heading, steps)) = parts else {
        return Ok(None);
    };
    let last_word = heading.rsplit(' ').next();
    let value = last_word
        .and_then(Interval::parse)
        .with_context(|| format!("`{text}` has no figure"))?;

    for (index, step) in steps.split("; ").enumerate() {
        let result = check_step(step)?;
        if index == 0
            && let Some(result) = result
        {
            ensure!(
                result.overlaps(value),
                "`{text}` names a step that gives another figure"
            );
        }
    }
    Ok(Some(value.midpoint()))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Checks an explanation whose sum really comes to 863m.
    fn check(value: &str, result: &str) -> Result<Option<f64>> {
        check_derivation(&format!(
            "{value}, set by the budget: (2100m − 100m) × 80% − 737m online = {result}"
        ))
    }

    #[test]
    fn a_right_derivation_gives_its_value() {
        assert_eq!(check("863m", "863m").unwrap(), Some(863.0));
    }

    #[test]
    fn a_wrong_sum_is_found() {
        assert!(check("100m", "100m").is_err());
    }

    #[test]
    fn a_first_step_that_gives_another_value_is_found() {
        assert!(check("100m", "863m").is_err());
    }
}
