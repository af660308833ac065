//! Tests, on a real node, of the features that act on single pods: CPU burst, reclaiming the page
//! cache, conversion to batch resources, the eviction of starving pods, and `plimsoll why`.

mod burst;
mod cache;
mod conversion;
mod waits;
