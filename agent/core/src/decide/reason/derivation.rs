//! A computed value together with the steps that led to it.
//!
//! A quota, a ratio or a size begins as an expression, and then passes bounds such as a floor or the
//! latency guard. The agent acts on the resulting value, and `plimsoll explain` prints the steps.

use std::fmt;

use super::Expression;
use crate::model::{PerResource, Resource};

/// A value, and each step that had a say in it.
#[derive(Clone, Debug)]
pub struct Derivation {
    pub value: f64,
    /// The resource that the value is an amount of, or `None` for a ratio.
    unit: Option<Resource>,
    steps: Vec<Step>,
    /// The index of the last step that changed the value.
    deciding_step: usize,
    effect: Effect,
}

#[derive(Clone, Debug)]
struct Step {
    name: &'static str,
    expression: Expression,
}

/// What the deciding step did to the value.
#[derive(Clone, Copy, Debug)]
enum Effect {
    Set,
    Lowered,
    Raised,
}

impl Derivation {
    /// What stands between the steps in the text of a derivation, which `/status` serves.
    pub const STEP_SEPARATOR: &str = "; ";

    /// Begins a derivation with the value of `expression`.
    pub fn new(
        unit: impl Into<Option<Resource>>,
        step: &'static str,
        expression: Expression,
    ) -> Self {
        Self {
            value: expression.value(),
            unit: unit.into(),
            steps: vec![Step {
                name: step,
                expression,
            }],
            deciding_step: 0,
            effect: Effect::Set,
        }
    }

    /// Applies an upper bound. The step is recorded even if it does not bind.
    #[must_use]
    pub fn at_most(self, step: &'static str, bound: impl Into<Expression>) -> Self {
        let bound = bound.into();
        let value = self.value.min(bound.value());
        self.with_step(step, bound, value)
    }

    /// Applies a lower bound. The step is recorded even if it does not bind.
    #[must_use]
    pub fn at_least(self, step: &'static str, bound: impl Into<Expression>) -> Self {
        let bound = bound.into();
        let value = self.value.max(bound.value());
        self.with_step(step, bound, value)
    }

    /// Replaces the value. The step is recorded only if the difference is more than rounding.
    #[must_use]
    pub fn held_at(self, step: &'static str, value: f64) -> Self {
        let rounding = if self.unit.is_some() { 1.0 } else { 1e-9 };
        if (self.value - value).abs() < rounding {
            return Self { value, ..self };
        }
        self.with_step(step, value.into(), value)
    }

    fn with_step(mut self, name: &'static str, expression: Expression, value: f64) -> Self {
        if value != self.value {
            self.effect = if value < self.value {
                Effect::Lowered
            } else {
                Effect::Raised
            };
            self.deciding_step = self.steps.len();
            self.value = value;
        }

        self.steps.push(Step { name, expression });
        self
    }

    /// Prints a value in this derivation's unit.
    fn show(&self, value: f64) -> String {
        match self.unit {
            Some(resource) => Expression::amount(resource, value).to_string(),
            None => format!("{value:.2}"),
        }
    }
}

/// Prints the deciding step first, and then the others in their order, as in
/// "100m, limited by the latency guard; budget: 2000m × 80% − 737m online = 863m".
impl fmt::Display for Derivation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let value = self.show(self.value);
        let effect = match self.effect {
            Effect::Set => "set",
            Effect::Lowered => "limited",
            Effect::Raised => "kept from falling",
        };
        let Step { name, expression } = &self.steps[self.deciding_step];
        write!(f, "{value}, {effect} by the {name}")?;
        if let Expression::Operation(_) = expression {
            write!(f, ": {expression} = {}", self.show(expression.value()))?;
        }

        for (index, Step { name, expression }) in self.steps.iter().enumerate() {
            if index == self.deciding_step {
                continue;
            }
            let result = self.show(expression.value());
            f.write_str(Self::STEP_SEPARATOR)?;
            if let Expression::Operation(_) = expression {
                write!(f, "{name}: {expression} = {result}")?;
            } else {
                write!(f, "{name}: {result}")?;
            }
        }
        Ok(())
    }
}

/// Several derivations, each under a heading such as "cpu ratio". Those of CPU come first.
#[derive(Clone, Debug, Default)]
pub(crate) struct Derivations {
    entries: Vec<NamedDerivation>,
}

#[derive(Clone, Debug)]
struct NamedDerivation {
    resource: Resource,
    name: &'static str,
    derivation: Derivation,
}

impl Derivations {
    pub(crate) fn push(&mut self, resource: Resource, name: &'static str, derivation: Derivation) {
        self.entries.push(NamedDerivation {
            resource,
            name,
            derivation,
        });
        self.entries.sort_by_key(|entry| entry.resource);
    }

    /// Adds one derivation for each resource.
    pub(crate) fn add(&mut self, name: &'static str, derivations: PerResource<Derivation>) {
        self.push(Resource::Cpu, name, derivations.cpu);
        self.push(Resource::Memory, name, derivations.memory);
    }

    /// Each derivation's result alone, as in "cpu 600m".
    pub(crate) fn values(&self) -> Vec<String> {
        let mut values = Vec::new();
        for entry in &self.entries {
            let value = entry.derivation.show(entry.derivation.value);
            values.push(format!("{} {value}", entry.resource));
        }
        values
    }

    /// One line of text for each derivation.
    pub(crate) fn lines(&self) -> Vec<String> {
        self.entries
            .iter()
            .map(|entry| format!("{} {} {}", entry.resource, entry.name, entry.derivation))
            .collect()
    }
}
