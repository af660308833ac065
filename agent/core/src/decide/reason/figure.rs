//! Arithmetic that keeps its steps, so that an explanation is the calculation itself.

use std::{fmt, ops};

use crate::model::{PerResource, Resource, Share};

/// A sum that can be both worked out and printed.
#[derive(Clone, Debug)]
pub enum Term {
    /// In millicores or bytes, and perhaps a word on what it is.
    Amount(Resource, f64, &'static str),
    Share(Share),
    Factor(f64),
    Pair(Box<(Term, char, Term)>),
}

macro_rules! operators {
    ($($name:ident $method:ident $sign:literal)*) => {$(
        impl ops::$name for Term {
            type Output = Self;
            fn $method(self, other: Self) -> Self {
                Self::Pair(Box::new((self, $sign, other)))
            }
        }
    )*};
}
operators!(Add add '+' Sub sub '−' Mul mul '×' Div div '/');

impl Term {
    pub fn value(&self) -> f64 {
        match self {
            Self::Amount(_, value, _) | Self::Share(Share(value)) | Self::Factor(value) => *value,
            Self::Pair(pair) => match (pair.0.value(), pair.1, pair.2.value()) {
                (a, '+', b) => a + b,
                (a, '−', b) => a - b,
                (a, '×', b) => a * b,
                (a, _, b) => a / b,
            },
        }
    }

    /// Leaves out a zero.
    pub fn plus(self, other: Self) -> Self {
        if other.value() == 0.0 {
            self
        } else {
            self + other
        }
    }

    /// Leaves out a zero.
    pub fn less(self, other: Self) -> Self {
        if other.value() == 0.0 {
            self
        } else {
            self - other
        }
    }

    /// How tightly it binds.
    fn rank(&self) -> u8 {
        let Self::Pair(pair) = self else { return 2 };
        matches!(pair.1, '×' | '/').into()
    }
}

impl fmt::Display for Term {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let side = |term: &Self, bare| {
            if bare {
                term.to_string()
            } else {
                format!("({term})")
            }
        };
        match self {
            Self::Amount(unit, value, label) => {
                let sign = if *value <= -1.0 { "-" } else { "" };
                f.write_str(format!("{sign}{} {label}", unit.format_amount(value.abs())).trim_end())
            }
            Self::Share(share) => share.fmt(f),
            Self::Factor(factor) => write!(f, "{factor:.3}"),
            Self::Pair(pair) => {
                let ((a, sign, b), rank) = (&**pair, self.rank());
                write!(
                    f,
                    "{} {sign} {}",
                    side(a, a.rank() >= rank),
                    side(b, b.rank() > rank)
                )
            }
        }
    }
}

/// A value, and each step that had a say in it.
#[derive(Clone, Debug)]
pub struct Figure {
    /// Absent for a ratio.
    unit: Option<Resource>,
    steps: Vec<(&'static str, Term)>,
    /// The step that gave the value, and how.
    bound: (usize, &'static str),
    pub value: f64,
}

impl Figure {
    pub fn new(unit: impl Into<Option<Resource>>, step: &'static str, term: Term) -> Self {
        let (unit, value) = (unit.into(), term.value());
        Self {
            unit,
            value,
            steps: vec![(step, term)],
            bound: (0, "set"),
        }
    }

    pub fn at_most(self, step: &'static str, term: impl Into<Term>) -> Self {
        self.bound_by(step, term.into(), f64::min)
    }

    pub fn at_least(self, step: &'static str, term: impl Into<Term>) -> Self {
        self.bound_by(step, term.into(), f64::max)
    }

    /// Gives it another value. A difference that only rounding makes is no step.
    pub fn held_at(self, step: &'static str, value: f64) -> Self {
        match (self.value - value).abs() < self.unit.map_or(1e-9, |_| 1.0) {
            true => Self { value, ..self },
            false => self.bound_by(step, value.into(), |_, value| value),
        }
    }

    fn bound_by(mut self, step: &'static str, term: Term, pick: fn(f64, f64) -> f64) -> Self {
        let value = pick(self.value, term.value());
        if value != self.value {
            let how = if value < self.value {
                "held down"
            } else {
                "held up"
            };
            (self.value, self.bound) = (value, (self.steps.len(), how));
        }
        self.steps.push((step, term));
        self
    }

    fn show(&self, value: f64) -> String {
        self.unit.map_or(format!("{value:.2}"), |unit| {
            Term::Amount(unit, value, "").to_string()
        })
    }
}

impl From<f64> for Term {
    fn from(value: f64) -> Self {
        Self::Factor(value)
    }
}

/// As in "100m, held down by the latency guard; budget: 2000m × 80% − 737m online = 863m".
impl fmt::Display for Figure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (mut steps, (bound, how)) = (self.steps.clone(), self.bound);
        let sum = |term: &Term| {
            matches!(term, Term::Pair(_)).then(|| format!(": {term} = {}", self.show(term.value())))
        };
        let (step, term) = steps.remove(bound);
        let (value, terms) = (self.show(self.value), sum(&term).unwrap_or_default());
        write!(f, "{value}, {how} by the {step}{terms}")?;
        steps.iter().try_for_each(|(step, term)| {
            write!(
                f,
                "; {step}{}",
                sum(term).unwrap_or(format!(": {}", self.show(term.value())))
            )
        })
    }
}

/// Figures, each with what it is of.
#[derive(Clone, Debug, Default)]
pub(crate) struct Figures(pub Vec<(Resource, &'static str, Figure)>);

impl Figures {
    pub(crate) fn add(
        &mut self,
        what: &'static str,
        PerResource { cpu, memory }: PerResource<Figure>,
    ) {
        self.0
            .extend([(Resource::Cpu, what, cpu), (Resource::Memory, what, memory)]);
        self.0.sort_by_key(|each| each.0);
    }

    pub(crate) fn lines(&self) -> Vec<String> {
        self.0
            .iter()
            .map(|(each, what, figure)| format!("{each} {what} {figure}"))
            .collect()
    }
}
