//! x
pub fn main() {}
