//! Label selectors: parsing them from an object or a string, and comparing them.
//!
//! Both forms compile to kube's [`Selector`], with every key and value checked. Errors are messages
//! for the user.

use std::collections::{BTreeMap, BTreeSet};

use kube::core::{Expression, Selector, SelectorExt};
use plimsoll_core::policy::protection::LabelRequirement;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::labels;

/// A stand-in for every label value that no selector names. It is not a valid value itself.
const ANY_OTHER_VALUE: &str = "?";

// A Kubernetes label selector, as a policy writes it. It is stricter than the client library's
// type, in which a misspelled field would select every node.
#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct LabelSelector {
    /// Labels that must all be there.
    match_labels: BTreeMap<String, String>,
    /// Requirements that must all be met.
    match_expressions: Option<Vec<MatchExpression>>,
}

// An item of `matchExpressions`, as it is written and before it is checked. Unlike a
// `NodeRequirement`, it has no numeric comparisons and takes no unknown fields.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct MatchExpression {
    key: String,
    operator: MatchOperator,
    values: Option<Vec<String>>,
}

#[derive(Clone, Deserialize, JsonSchema)]
enum MatchOperator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
}

impl LabelSelector {
    pub(crate) fn compile(self) -> Result<Selector, String> {
        let mut expressions = Vec::new();
        for (key, value) in self.match_labels {
            expressions.push(validate(Expression::Equal(key, value))?);
        }
        for expression in self.match_expressions.unwrap_or_default() {
            expressions.push(validate(expression.compile()?)?);
        }
        Ok(Selector::from_iter(expressions))
    }
}

impl MatchExpression {
    fn compile(self) -> Result<Expression, String> {
        let key = self.key;
        let values = BTreeSet::from_iter(self.values.unwrap_or_default());

        match self.operator {
            MatchOperator::In | MatchOperator::NotIn if values.is_empty() => Err(format!(
                "the requirement on {key:?} needs values; add at least one"
            )),
            MatchOperator::Exists | MatchOperator::DoesNotExist if !values.is_empty() => Err(
                format!("the requirement on {key:?} takes no values; remove them"),
            ),
            MatchOperator::In => Ok(Expression::In(key, values)),
            MatchOperator::NotIn => Ok(Expression::NotIn(key, values)),
            MatchOperator::Exists => Ok(Expression::Exists(key)),
            MatchOperator::DoesNotExist => Ok(Expression::DoesNotExist(key)),
        }
    }
}

/// Parses the string that `kubectl --selector` takes, such as `pool=general,rack in (1,2)`.
pub(crate) fn parse(text: &str) -> Result<Selector, String> {
    // A comma ends a term, unless it is inside the parentheses of `in` or `notin`.
    let mut in_parentheses = false;
    let ends_term = |character| {
        match character {
            '(' => in_parentheses = true,
            ')' => in_parentheses = false,
            _ => {}
        }
        character == ',' && !in_parentheses
    };

    text.split(ends_term)
        .map(|term| validate(parse_term(term.trim())))
        .collect()
}

/// Parses one term. Text that fits no form ends up in a key or a value, which [`validate`] refuses.
fn parse_term(term: &str) -> Expression {
    if let Some(expression) = parse_set_term(term) {
        return expression;
    }

    if let Some((key, value)) = term.split_once("!=") {
        Expression::NotEqual(trimmed(key), trimmed(value))
    } else if let Some((key, value)) = term.split_once("==").or_else(|| term.split_once('=')) {
        Expression::Equal(trimmed(key), trimmed(value))
    } else if let Some(key) = term.strip_prefix('!') {
        Expression::DoesNotExist(trimmed(key))
    } else {
        Expression::Exists(trimmed(term))
    }
}

/// Parses a term of the form `key in (a,b)` or `key notin (a,b)`.
fn parse_set_term(term: &str) -> Option<Expression> {
    let (key_and_operator, list) = term.strip_suffix(')')?.split_once('(')?;
    let (key, operator) = key_and_operator.trim_end().rsplit_once(' ')?;
    let values = list.split(',').map(trimmed).collect();

    match operator {
        "in" => Some(Expression::In(trimmed(key), values)),
        "notin" => Some(Expression::NotIn(trimmed(key), values)),
        _ => None,
    }
}

fn trimmed(text: &str) -> String {
    text.trim().to_owned()
}

/// Returns the expression if its key and values are valid in a label.
fn validate(expression: Expression) -> Result<Expression, String> {
    labels::check_key(key_of(&expression))?;
    for value in values_of(&expression) {
        labels::check_value(value)?;
    }
    Ok(expression)
}

fn key_of(expression: &Expression) -> &str {
    match expression {
        Expression::In(key, _)
        | Expression::NotIn(key, _)
        | Expression::Equal(key, _)
        | Expression::NotEqual(key, _)
        | Expression::Exists(key)
        | Expression::DoesNotExist(key) => key,
    }
}

fn values_of(expression: &Expression) -> Vec<&str> {
    match expression {
        Expression::In(_, values) | Expression::NotIn(_, values) => {
            values.iter().map(String::as_str).collect()
        }
        Expression::Equal(_, value) | Expression::NotEqual(_, value) => vec![value],
        Expression::Exists(_) | Expression::DoesNotExist(_) => Vec::new(),
    }
}

/// Converts a selector to the core crate's form, which can be serialized and needs no `kube`.
pub(crate) fn to_requirements(selector: Selector) -> Vec<LabelRequirement> {
    let to_requirement = |expression: Expression| LabelRequirement {
        key: key_of(&expression).into(),
        values: values_of(&expression).into_iter().map(Into::into).collect(),
        negated: matches!(
            expression,
            Expression::NotIn(..) | Expression::NotEqual(..) | Expression::DoesNotExist(_)
        ),
    };
    selector.into_iter().map(to_requirement).collect()
}

/// Returns the label keys that a selector tests.
pub(crate) fn keys(selector: &Selector) -> BTreeSet<String> {
    let expressions = selector.clone().into_iter();
    expressions
        .map(|expression| key_of(&expression).to_owned())
        .collect()
}

/// Returns the fewest labels that a selector's positive requirements ask for.
pub(crate) fn example_labels(selector: &Selector) -> BTreeMap<String, String> {
    let required = to_requirements(selector.clone()).into_iter();
    required
        .filter(|requirement| !requirement.negated)
        .map(|requirement| {
            let value = requirement.values.into_iter().next();
            (requirement.key, value.unwrap_or_default())
        })
        .collect()
}

/// Whether some set of labels satisfies both selectors.
pub(crate) fn overlap(first: &Selector, second: &Selector) -> bool {
    let mut by_key = BTreeMap::<String, Vec<Expression>>::new();
    for expression in first.clone().into_iter().chain(second.clone()) {
        let key = key_of(&expression).to_owned();
        by_key.entry(key).or_default().push(expression);
    }

    // Labels are independent of each other, so each key can be decided alone.
    by_key
        .iter()
        .all(|(key, expressions)| is_satisfiable(key, expressions))
}

/// Whether the label `key` can satisfy all of `expressions` at once.
///
/// Few cases need trying: the label has a value that an expression names, has any other value, or
/// is missing.
fn is_satisfiable(key: &str, expressions: &[Expression]) -> bool {
    let all_match = |labels: &BTreeMap<String, String>| {
        expressions
            .iter()
            .all(|expression| expression.matches(labels))
    };

    let named_values = expressions.iter().flat_map(values_of);
    for value in named_values.chain([ANY_OTHER_VALUE]) {
        let labels = BTreeMap::from([(key.to_owned(), value.to_owned())]);
        if all_match(&labels) {
            return true;
        }
    }
    all_match(&BTreeMap::new())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_operator_is_parsed() {
        let selector = parse("a=1, b == 2,c!=3,d in (4, 5),e notin(6),x.io/f,!g").unwrap();

        assert_eq!(
            selector.to_string(),
            "a=1,b=2,c!=3,d in (4,5),e notin (6),x.io/f,!g"
        );
    }

    #[test]
    fn a_malformed_selector_is_refused() {
        let malformed = [
            "a=1,",
            "=1",
            "a: 1",
            "a in (1",
            "a within (1)",
            "a>1",
            "a=b=c",
            "a/b/c",
            "é",
        ];

        for text in malformed {
            assert!(parse(text).is_err(), "{text}");
        }
    }

    #[test]
    fn selectors_overlap_exactly_when_some_labels_satisfy_both() {
        let cases = [
            ("a=1", "a=2", false),
            ("a=1", "b=2", true),
            ("a in (1,2)", "a notin (1)", true),
            ("a in (1,2)", "a!=1,a!=2", false),
            ("a", "!a", false),
            ("a", "a!=1", true),
            ("!a", "a!=1", true),
        ];

        for (first, second, expected) in cases {
            let overlaps = overlap(&parse(first).unwrap(), &parse(second).unwrap());

            assert_eq!(overlaps, expected, "{first} and {second}");
        }
    }

    #[test]
    fn damaged_selectors_cause_no_panic() {
        plimsoll_testing::fuzz::run_text("a=1,b in (2, 3),!x.io/c", |text| {
            parse(text).is_ok_and(|selector| overlap(&selector, &selector))
        });
    }
}
