//! Arithmetic that can be both evaluated and printed, so that an explanation is the calculation
//! itself and cannot drift from it.

use std::{fmt, ops};

use crate::model::{Resource, Share};

/// An arithmetic expression. The operators `+`, `-`, `*` and `/` combine two of them.
#[derive(Clone, Debug)]
pub enum Expression {
    /// Millicores or bytes. The label, which may be empty, is printed after the amount.
    Amount {
        resource: Resource,
        value: f64,
        label: &'static str,
    },
    /// A share, which is printed as a percentage.
    Share(Share),
    /// A plain number.
    Factor(f64),
    Operation(Box<Operation>),
}

/// Two expressions and the operator between them.
#[derive(Clone, Debug)]
pub struct Operation {
    left: Expression,
    operator: Operator,
    right: Expression,
}

#[derive(Clone, Copy, Debug)]
enum Operator {
    Add,
    Subtract,
    Multiply,
    Divide,
}

/// How tightly an expression binds, which decides where parentheses are needed.
#[derive(PartialEq, PartialOrd)]
enum Precedence {
    Sum,
    Product,
    Value,
}

impl Expression {
    pub fn amount(resource: Resource, value: f64) -> Self {
        Self::labelled(resource, value, "")
    }

    /// An amount with a few words on what it is, as in "737m online".
    pub fn labelled(resource: Resource, value: f64, label: &'static str) -> Self {
        Self::Amount {
            resource,
            value,
            label,
        }
    }

    pub fn value(&self) -> f64 {
        match self {
            Self::Amount { value, .. } | Self::Share(Share(value)) | Self::Factor(value) => *value,
            Self::Operation(operation) => {
                let left = operation.left.value();
                let right = operation.right.value();
                match operation.operator {
                    Operator::Add => left + right,
                    Operator::Subtract => left - right,
                    Operator::Multiply => left * right,
                    Operator::Divide => left / right,
                }
            }
        }
    }

    /// Adds `other` unless it is zero, which would only clutter the explanation.
    #[must_use]
    pub fn plus(self, other: Self) -> Self {
        if other.value() == 0.0 {
            self
        } else {
            self + other
        }
    }

    /// Subtracts `other` unless it is zero, which would only clutter the explanation.
    #[must_use]
    pub fn less(self, other: Self) -> Self {
        if other.value() == 0.0 {
            self
        } else {
            self - other
        }
    }

    fn combine(self, operator: Operator, right: Self) -> Self {
        Self::Operation(Box::new(Operation {
            left: self,
            operator,
            right,
        }))
    }

    fn precedence(&self) -> Precedence {
        let Self::Operation(operation) = self else {
            return Precedence::Value;
        };
        match operation.operator {
            Operator::Add | Operator::Subtract => Precedence::Sum,
            Operator::Multiply | Operator::Divide => Precedence::Product,
        }
    }
}

impl From<f64> for Expression {
    fn from(value: f64) -> Self {
        Self::Factor(value)
    }
}

impl ops::Add for Expression {
    type Output = Self;

    fn add(self, right: Self) -> Self {
        self.combine(Operator::Add, right)
    }
}

impl ops::Sub for Expression {
    type Output = Self;

    fn sub(self, right: Self) -> Self {
        self.combine(Operator::Subtract, right)
    }
}

impl ops::Mul for Expression {
    type Output = Self;

    fn mul(self, right: Self) -> Self {
        self.combine(Operator::Multiply, right)
    }
}

impl ops::Div for Expression {
    type Output = Self;

    fn div(self, right: Self) -> Self {
        self.combine(Operator::Divide, right)
    }
}

impl fmt::Display for Expression {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Amount {
                resource,
                value,
                label,
            } => {
                // An amount that rounds to zero gets no sign.
                if *value <= -1.0 {
                    f.write_str("-")?;
                }
                f.write_str(&resource.format_amount(value.abs()))?;
                if !label.is_empty() {
                    write!(f, " {label}")?;
                }
                Ok(())
            }
            Self::Share(share) => share.fmt(f),
            Self::Factor(factor) => write!(f, "{factor:.3}"),
            Self::Operation(operation) => {
                let Operation {
                    left,
                    operator,
                    right,
                } = operation.as_ref();

                // Operators associate to the left, so on the right an equal precedence needs
                // parentheses too.
                if left.precedence() < self.precedence() {
                    write!(f, "({left})")?;
                } else {
                    write!(f, "{left}")?;
                }
                if right.precedence() <= self.precedence() {
                    write!(f, " {operator} ({right})")
                } else {
                    write!(f, " {operator} {right}")
                }
            }
        }
    }
}

impl fmt::Display for Operator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Add => "+",
            Self::Subtract => "−",
            Self::Multiply => "×",
            Self::Divide => "/",
        })
    }
}
