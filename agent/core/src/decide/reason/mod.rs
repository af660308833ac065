//! Why a figure or an action is what it is.

mod figure;
pub mod note;

pub use figure::{Figure, Figures, Term};
pub use note::{Action, Note, Topic};
