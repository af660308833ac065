//! Why a figure or an action is what it is.

mod figure;
pub mod note;

pub(crate) use figure::{Figure, Figures, Term};
pub(crate) use note::{Action, Note, Topic};
