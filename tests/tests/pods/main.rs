//! What is done for single pods, in the lab: burst, cache, conversion, starvation and `why`.

mod burst;
mod cache;
mod conversion;
mod waits;
