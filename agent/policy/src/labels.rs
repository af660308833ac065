//! Kubernetes' syntax for label keys, label values and the names of namespaces.

const MAX_NAME_LENGTH: usize = 63;
const MAX_DOMAIN_LENGTH: usize = 253;

/// Checks a label key. The error is a message for the user.
pub(crate) fn check_key(key: &str) -> Result<(), String> {
    if is_qualified_name(key) {
        return Ok(());
    }
    Err(format!(
        "invalid label key {key:?}; write one like example.com/pool"
    ))
}

/// Checks a label value, which may be empty. The error is a message for the user.
pub(crate) fn check_value(value: &str) -> Result<(), String> {
    if value.is_empty() || is_name(value) {
        return Ok(());
    }
    Err(format!(
        "invalid label value {value:?}; use up to 63 letters, digits, '-', '_' and '.'"
    ))
}

/// Whether `key` is a name with an optional domain, such as `pool` or `example.com/pool`.
pub(crate) fn is_qualified_name(key: &str) -> bool {
    match key.split_once('/') {
        Some((domain, name)) => is_domain(domain) && is_name(name),
        None => is_name(key),
    }
}

/// Whether `text` is one part of a domain name, as the name of a namespace must be.
pub(crate) fn is_dns_label(text: &str) -> bool {
    let is_forbidden = |c: char| c == '_' || c == '.' || c.is_ascii_uppercase();
    is_name(text) && !text.contains(is_forbidden)
}

fn is_domain(text: &str) -> bool {
    text.len() <= MAX_DOMAIN_LENGTH && text.split('.').all(is_dns_label)
}

/// Whether `text` is a label value that is not empty, or the part of a key after the slash.
fn is_name(text: &str) -> bool {
    let is_alphanumeric = |c: char| c.is_ascii_alphanumeric();
    let is_allowed = |c: char| is_alphanumeric(c) || matches!(c, '-' | '_' | '.');

    text.len() <= MAX_NAME_LENGTH
        && text.starts_with(is_alphanumeric)
        && text.ends_with(is_alphanumeric)
        && text.chars().all(is_allowed)
}
