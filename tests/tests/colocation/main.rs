//! Colocation in the lab: the idle class, batch resources and Volcano's configuration.

mod batch;
mod idle_class;
