//! Random names for scratch cgroups, in the forms that Kubernetes uses.

use std::fs::File;
use std::io::Read;

use anyhow::{Context, Result};

/// The bytes in each dash-separated group of a UUID.
const UUID_GROUP_BYTES: [usize; 5] = [4, 2, 2, 2, 6];
const CONTAINER_ID_BYTES: usize = 32;

pub(crate) fn random_pod_uid() -> Result<String> {
    let mut groups = Vec::new();
    for bytes in UUID_GROUP_BYTES {
        groups.push(random_hex(bytes)?);
    }
    Ok(groups.join("-"))
}

pub(crate) fn random_container_id() -> Result<String> {
    random_hex(CONTAINER_ID_BYTES)
}

/// Returns so many random bytes, as two hexadecimal digits each.
pub(crate) fn random_hex(bytes: usize) -> Result<String> {
    let mut buffer = vec![0; bytes];
    File::open("/dev/urandom")
        .and_then(|mut file| file.read_exact(&mut buffer))
        .context("cannot read /dev/urandom")?;

    Ok(buffer.iter().map(|byte| format!("{byte:02x}")).collect())
}
