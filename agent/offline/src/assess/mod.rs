//! What Plimsoll would save: a pool's history, lived again on fewer nodes under the real Governor.
//!
//! All of it is pure. The command line brings the objects and the readings.

pub mod census;
mod loads;
pub mod page;
mod policies;
pub mod pool;
pub mod prices;
pub mod report;
mod search;
#[cfg(test)]
mod tests;
mod trial;
