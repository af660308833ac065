//! What Kubernetes allows in a label.

pub(crate) fn check_key(key: &str) -> Result<(), String> {
    let problem = || format!("{key:?} is no label key; write one like example.com/pool");
    is_qualified_name(key).then_some(()).ok_or_else(problem)
}

pub(crate) fn check_value(value: &str) -> Result<(), String> {
    let problem =
        || format!("{value:?} is no label value; use up to 63 letters, digits, '-', '_' and '.'");
    (value.is_empty() || is_name(value))
        .then_some(())
        .ok_or_else(problem)
}

pub(crate) fn is_namespace(text: &str) -> bool {
    is_name(text) && !text.contains(|c: char| "_.".contains(c) || c.is_ascii_uppercase())
}

fn is_name(text: &str) -> bool {
    let at_ends = |c: char| c.is_ascii_alphanumeric();
    text.len() <= 63
        && text.starts_with(at_ends)
        && text.ends_with(at_ends)
        && text.chars().all(|c| at_ends(c) || "-_.".contains(c))
}

pub(crate) fn is_qualified_name(key: &str) -> bool {
    let is_domain = |domain: &str| {
        domain.len() <= 253
            && !domain.contains(|c: char| c == '_' || c.is_ascii_uppercase())
            && domain.split('.').all(is_name)
    };
    key.split_once('/').map_or_else(
        || is_name(key),
        |(domain, name)| is_domain(domain) && is_name(name),
    )
}
