//! SHA-256 digests, for container images, cache keys and the checksum of the eBPF sources.

use sha2::{Digest, Sha256};

/// Returns the digest of `data` in lowercase hexadecimal.
pub(crate) fn sha256(data: impl AsRef<[u8]>) -> String {
    format!("{:x}", Sha256::digest(data))
}
