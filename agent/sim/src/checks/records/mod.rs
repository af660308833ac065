//! What the checks remember of a world's past.

mod eviction_log;
mod kept_guards;
mod last_seen;
mod load_history;

pub(super) use self::{
    eviction_log::EvictionLog,
    kept_guards::KeptGuards,
    last_seen::LastSeen,
    load_history::{LoadHistory, PeakLoad, TrueCpuLoad},
};
