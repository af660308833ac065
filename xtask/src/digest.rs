//! SHA-256, in the hexadecimal form that images and stamps use.

use sha2::{Digest, Sha256};

pub(crate) fn sha256(data: impl AsRef<[u8]>) -> String {
    format!("{:x}", Sha256::digest(data))
}
