//! Tests on this machine's kernel, in cgroups of their own. They need root.

mod probes;
mod standalone;
