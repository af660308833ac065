//! Label selectors, as an object and as a string, and whether two can match the same node.

use std::collections::{BTreeMap, BTreeSet};

use kube::core::{Expression, Selector, SelectorExt};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{labels, protection::LabelRequirement};

// Stricter than the client library's type, where a misspelt field would select every node.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct LabelSelector {
    /// Labels that must all be there.
    match_labels: BTreeMap<String, String>,
    /// Requirements that must all be met.
    match_expressions: Option<Vec<Requirement>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Requirement {
    key: String,
    operator: Operator,
    values: Option<Vec<String>>,
}

#[derive(Deserialize, JsonSchema)]
enum Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
}

impl LabelSelector {
    pub(crate) fn compile(self) -> Result<Selector, String> {
        let labels = self
            .match_labels
            .into_iter()
            .map(|(k, v)| Ok(Expression::Equal(k, v)));
        let requirements = self
            .match_expressions
            .into_iter()
            .flatten()
            .map(Requirement::compile);
        labels
            .chain(requirements)
            .map(|expression| checked(expression?))
            .collect()
    }
}

impl Requirement {
    fn compile(self) -> Result<Expression, String> {
        let Self {
            key,
            operator,
            values,
        } = self;
        let values: BTreeSet<_> = values.into_iter().flatten().collect();
        match (operator, values.is_empty()) {
            (Operator::In, false) => Ok(Expression::In(key, values)),
            (Operator::NotIn, false) => Ok(Expression::NotIn(key, values)),
            (Operator::Exists, true) => Ok(Expression::Exists(key)),
            (Operator::DoesNotExist, true) => Ok(Expression::DoesNotExist(key)),
            (_, true) => Err(format!(
                "the requirement on {key:?} needs values; add at least one"
            )),
            (_, false) => Err(format!(
                "the requirement on {key:?} takes no values; remove them"
            )),
        }
    }
}

/// Reads the form that `kubectl --selector` takes.
pub(super) fn parse(text: &str) -> Result<Selector, String> {
    let mut in_set = false;
    let terms = text.split(|c| {
        in_set = c == '(' || (in_set && c != ')');
        c == ',' && !in_set
    });
    terms.map(|text| checked(term(text.trim()))).collect()
}

/// Whatever fits no form ends up in a key or value, where [`checked`] refuses it.
fn term(text: &str) -> Expression {
    let own = |part: &str| part.trim().to_owned();
    if let Some((head, values)) = text.strip_suffix(')').and_then(|set| set.split_once('(')) {
        let values = values.split(',').map(own).collect();
        match head.trim_end().rsplit_once(' ') {
            Some((key, "in")) => return Expression::In(own(key), values),
            Some((key, "notin")) => return Expression::NotIn(own(key), values),
            _ => {}
        }
    }
    if let Some((key, value)) = text.split_once("!=") {
        Expression::NotEqual(own(key), own(value))
    } else if let Some((key, value)) = text.split_once("==").or_else(|| text.split_once('=')) {
        Expression::Equal(own(key), own(value))
    } else if let Some(key) = text.strip_prefix('!') {
        Expression::DoesNotExist(own(key))
    } else {
        Expression::Exists(own(text))
    }
}

fn checked(expression: Expression) -> Result<Expression, String> {
    let (key, values) = parts(&expression);
    labels::check_key(key)?;
    values.into_iter().try_for_each(labels::check_value)?;
    Ok(expression)
}

fn parts(expression: &Expression) -> (&str, Vec<&str>) {
    match expression {
        Expression::In(key, values) | Expression::NotIn(key, values) => {
            (key, values.iter().map(String::as_str).collect())
        }
        Expression::Equal(key, value) | Expression::NotEqual(key, value) => (key, vec![value]),
        Expression::Exists(key) | Expression::DoesNotExist(key) => (key, Vec::new()),
    }
}

pub(super) fn label_tests(selector: Selector) -> Vec<LabelRequirement> {
    let test = |expression: Expression| {
        use Expression::{DoesNotExist, NotEqual, NotIn};
        let negated = matches!(expression, NotIn(..) | NotEqual(..) | DoesNotExist(_));
        let (key, values) = parts(&expression);
        LabelRequirement {
            key: key.into(),
            values: values.into_iter().map(Into::into).collect(),
            negated,
        }
    };
    selector.into_iter().map(test).collect()
}

pub(super) fn keys(selector: &Selector) -> BTreeSet<String> {
    selector
        .clone()
        .into_iter()
        .map(|expression| parts(&expression).0.to_owned())
        .collect()
}

/// Whether some set of labels satisfies both.
pub(super) fn overlap(one: &Selector, other: &Selector) -> bool {
    let mut by_key = BTreeMap::<String, Vec<Expression>>::new();
    for expression in one.clone().into_iter().chain(other.clone()) {
        by_key
            .entry(parts(&expression).0.to_owned())
            .or_default()
            .push(expression);
    }
    // A label is absent, has a value that a selector names, or has any other: "?" stands for those.
    by_key.iter().all(|(key, expressions)| {
        let values = expressions
            .iter()
            .flat_map(|expression| parts(expression).1)
            .chain(["?"]);
        let mut cases = values
            .map(|value| BTreeMap::from([(key.clone(), value.to_owned())]))
            .chain([BTreeMap::new()]);
        cases.any(|labels| {
            expressions
                .iter()
                .all(|expression| expression.matches(&labels))
        })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_every_operator() {
        let selector = parse("a=1, b == 2,c!=3,d in (4, 5),e notin(6),x.io/f,!g").unwrap();
        assert_eq!(
            selector.to_string(),
            "a=1,b=2,c!=3,d in (4,5),e notin (6),x.io/f,!g"
        );
    }

    #[test]
    fn refuses_what_is_no_selector() {
        for text in [
            "a=1,",
            "=1",
            "a: 1",
            "a in (1",
            "a within (1)",
            "a>1",
            "a=b=c",
            "a/b/c",
            "é",
        ] {
            assert!(parse(text).is_err(), "{text}");
        }
    }

    #[test]
    fn finds_overlap_exactly() {
        for (one, other, expected) in [
            ("a=1", "a=2", false),
            ("a=1", "b=2", true),
            ("a in (1,2)", "a notin (1)", true),
            ("a in (1,2)", "a!=1,a!=2", false),
            ("a", "!a", false),
            ("a", "a!=1", true),
            ("!a", "a!=1", true),
        ] {
            let found = overlap(&parse(one).unwrap(), &parse(other).unwrap());
            assert_eq!(found, expected, "{one} and {other}");
        }
    }

    #[test]
    fn survives_fuzzing() {
        plimsoll_testing::fuzz::run_text("a=1,b in (2, 3),!x.io/c", |text| {
            parse(text).is_ok_and(|it| overlap(&it, &it))
        });
    }
}
