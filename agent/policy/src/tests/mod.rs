//! Tests through the crate's public interface: objects go in, and rules and reports come out.

mod balance;
mod colocation;
mod eviction;
mod eviction_selection;
mod files;
mod fixtures;
mod last_good;
mod node_overcommit;
mod overcommit;
mod protection;
mod stop_line;
mod volcano;
