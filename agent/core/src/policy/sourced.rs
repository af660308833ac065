//! A rule's settings, together with where they come from and whether they are enforced.
//!
//! A rule that only *observes* is a dry run: the agent reports what it would do, and changes
//! nothing.

use serde::{Deserialize, Serialize};

use super::Source;

/// The settings of a rule, and the object or flag that they come from.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sourced<T> {
    pub source: Source,
    /// Report what the rule would do, and change nothing.
    pub observe: bool,
    pub rule: T,
}

/// A [`Sourced`] without its settings, so that rules of different types can be listed together.
#[derive(Clone, Copy, Debug)]
pub struct RuleOrigin<'a> {
    pub source: &'a Source,
    pub observe: bool,
}

impl<T> Sourced<T> {
    /// Wraps a rule that no policy asked for. Such a rule is always enforced.
    pub(super) fn by_default(rule: T) -> Self {
        Self {
            source: Source::Default,
            observe: false,
            rule,
        }
    }

    pub fn origin(&self) -> RuleOrigin<'_> {
        RuleOrigin {
            source: &self.source,
            observe: self.observe,
        }
    }

    /// Wraps another rule that comes from the same source, in the same mode.
    pub fn with_rule<R>(&self, rule: R) -> Sourced<R> {
        Sourced {
            source: self.source.clone(),
            observe: self.observe,
            rule,
        }
    }

    /// Returns a copy that only observes.
    pub(super) fn to_observing(&self) -> Self
    where
        T: Clone,
    {
        Self {
            observe: true,
            ..self.clone()
        }
    }
}

/// Returns a rule's settings, unless the rule is off or only observes.
pub fn enforced_rule<T>(rule: &Option<Sourced<T>>) -> Option<&T> {
    match rule {
        Some(sourced) if !sourced.observe => Some(&sourced.rule),
        _ => None,
    }
}
